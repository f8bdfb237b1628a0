"""Measures how a build's time grows from 2 ranks to 64."""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from process import PREHEAT, positive, spawn
from scale_bench import Graph, children_seconds

HEAD_SIZE = 16
GOAL = 2
# The model's layers and heads, and the flags for 2 ranks and for 64. Each model has 96 MiB of weights.
WAYS = {
    "data": (4, 64, "--mesh data=2", "--mesh data=64"),
    "tensor": (4, 64, "--mesh model=2 --sharding auto", "--mesh model=64 --sharding auto"),
    "pipeline": (64, 16, "--stages 2 --micro-batches 4", "--stages 64 --micro-batches 4"),
    "mixed": (
        64,
        16,
        "--stages 2 --micro-batches 4",
        "--mesh data=4,model=4 --sharding auto --stages 4 --micro-batches 4",
    ),
}
NOTES = """\
Times are seconds of a whole `preheat build` from an empty store, the slicing and writing of the weights included. CPU
is user and system time, with that of child processes."""


def transformer(layers: int, head_count: int) -> onnx.ModelProto:
    hidden = head_count * HEAD_SIZE
    g = Graph()

    def linear(x: str, depth: int, width: int) -> str:
        return g.op("Add", g.op("MatMul", x, g.weight(depth, width)), g.weight(width))

    def heads(x: str, *order: int) -> str:
        return g.op(
            "Transpose", g.op("Reshape", linear(x, hidden, hidden), g.integers([0, 0, head_count, -1])), perm=order
        )

    def add_and_norm(x: str, y: str) -> str:
        return g.op("LayerNormalization", g.op("Add", x, y), g.weight(hidden), g.weight(hidden))

    x = g.input("batch", "seq", hidden)
    for _ in range(layers):
        scores = g.op("Softmax", g.op("MatMul", heads(x, 0, 2, 1, 3), heads(x, 0, 2, 3, 1)))
        mixed = g.op("Transpose", g.op("MatMul", scores, heads(x, 0, 2, 1, 3)), perm=(0, 2, 1, 3))
        x = add_and_norm(x, linear(g.op("Reshape", mixed, g.integers([0, 0, -1])), hidden, hidden))
        x = add_and_norm(x, linear(g.op("Gelu", linear(x, hidden, hidden)), hidden, hidden))
    output = helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph(g.nodes, "transformer", g.inputs, [output], g.initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


def time_build(path: Path, target: str, flags: str) -> tuple[float, float]:
    """On the clock, and of CPU."""
    store, dims = path.with_name("store"), ["--dim", "batch=1..256", "--dim", "seq=1..128"]
    start = children_seconds()
    finished = spawn(PREHEAT, "build", path, "--cache", store, "--json", "--target", target, *dims, *flags.split())
    shutil.rmtree(store)
    return finished.milliseconds / 1000, children_seconds() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS), help="to spread the model")
    parser.add_argument("--targets", nargs="+", default=["cpu", "cuda:sm_90"], help="to build for; none needs a GPU")
    parser.add_argument("--rounds", type=positive, default=3, help="samples of each time, which is their median")
    options = parser.parse_args()
    print(f"{'':22}{'clock':^25}{'CPU':^25}\n{'Ranks':22}" + f"{2:9}{64:9}  ratio" * 2, flush=True)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=PREHEAT.parents[1]) as folder:
        path = Path(folder) / "model.onnx"
        for way in options.ways:
            layers, heads, *sides = WAYS[way]
            onnx.save(transformer(layers, heads), path)
            for target in options.targets:
                rounds = [[time_build(path, target, flags) for flags in sides] for _ in range(options.rounds)]
                pairs = np.median(rounds, axis=0).T
                figures = "".join(f"{few:9.2f}{many:9.2f}{many / few:7.2f}" for few, many in pairs)
                verdict = "met" if all(many <= GOAL * few for few, many in pairs) else "MISSED"
                print(f"{way:10}{target:12}{figures}   at most {GOAL}: {verdict}", flush=True)
    print(NOTES)


if __name__ == "__main__":
    main()

"""Measures how a build's time grows from 2 ranks to 64."""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

import onnx
from onnx import helper

from process import PREHEAT, positive, spawn
from scale_bench import Graph

HEADS, HEAD_SIZE = 64, 4
WIDTH = HEADS * HEAD_SIZE
GOAL = 2
# The flags for 2 ranks, and for 64.
WAYS = {
    "data": ("--mesh data=2", "--mesh data=64"),
    "tensor": ("--mesh model=2 --sharding auto", "--mesh model=64 --sharding auto"),
    "pipeline": ("--stages 2 --micro-batches 4", "--stages 64 --micro-batches 4"),
    "mixed": ("--stages 2 --micro-batches 4", "--mesh data=4,model=4 --sharding auto --stages 4 --micro-batches 4"),
}
NOTES = """\
Times are seconds of a whole `preheat build` from an empty store, the weights' slicing and writing included."""


def transformer(layers: int) -> onnx.ModelProto:
    g = Graph()

    def linear(x: str, depth: int, width: int) -> str:
        return g.op("Add", g.op("MatMul", x, g.weight(depth, width)), g.weight(width))

    def heads(x: str, *order: int) -> str:
        return g.op("Transpose", g.op("Reshape", linear(x, WIDTH, WIDTH), g.integers([0, 0, HEADS, -1])), perm=order)

    def add_and_norm(x: str, y: str) -> str:
        return g.op("LayerNormalization", g.op("Add", x, y), g.weight(WIDTH), g.weight(WIDTH))

    x = g.input("batch", "seq", WIDTH)
    for _ in range(layers):
        scores = g.op("Softmax", g.op("MatMul", heads(x, 0, 2, 1, 3), heads(x, 0, 2, 3, 1)))
        mixed = g.op("Transpose", g.op("MatMul", scores, heads(x, 0, 2, 1, 3)), perm=(0, 2, 1, 3))
        x = add_and_norm(x, linear(g.op("Reshape", mixed, g.integers([0, 0, -1])), WIDTH, WIDTH))
        x = add_and_norm(x, linear(g.op("Gelu", linear(x, WIDTH, WIDTH)), WIDTH, WIDTH))
    output = helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph(g.nodes, "transformer", g.inputs, [output], g.initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


def time_build(path: Path, target: str, flags: str) -> float:
    store, dims = path.with_name("store"), ["--dim", "batch=1..256", "--dim", "seq=1..128"]
    finished = spawn(PREHEAT, "build", path, "--cache", store, "--json", "--target", target, *dims, *flags.split())
    shutil.rmtree(store)
    return finished.milliseconds / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS), help="to spread the model")
    parser.add_argument("--targets", nargs="+", default=["cpu", "cuda:sm_90"], help="to build for; none needs a GPU")
    parser.add_argument("--layers", type=positive, default=64, help="of the transformer")
    parser.add_argument("--rounds", type=positive, default=3, help="samples of each time, which is their median")
    options = parser.parse_args()
    print(f"{'Ranks':22}{2:9}{64:9}  ratio", flush=True)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=PREHEAT.parents[1]) as folder:
        path = Path(folder) / "model.onnx"
        onnx.save(transformer(options.layers), path)
        for way in options.ways:
            for target in options.targets:
                rounds = [[time_build(path, target, flags) for flags in WAYS[way]] for _ in range(options.rounds)]
                few, many = (statistics.median(times) for times in zip(*rounds, strict=True))
                verdict = "met" if many <= GOAL * few else "MISSED"
                print(
                    f"{way:10}{target:12}{few:9.2f}{many:9.2f}{many / few:7.2f}   at most {GOAL}: {verdict}", flush=True
                )
    print(NOTES)


if __name__ == "__main__":
    main()

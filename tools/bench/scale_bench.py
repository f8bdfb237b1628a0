"""Measures how a build's time grows with the number of nodes, for graphs of several shapes."""

import argparse
import math
import random
import resource
import shutil
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from process import PREHEAT, positive, spawn

WIDTH = 32
HEADS = 4
NOTES = """\
Times are seconds of CPU, user and system, of a whole `preheat build` and its child processes. Cold is from an empty
store. Warm has the kernels in the cache and nothing else, so that their fixed cost hides no growth."""


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.random = np.random.default_rng(0)

    def input(self, *shape: int | str) -> str:
        self.inputs.append(helper.make_tensor_value_info(f"x{len(self.inputs)}", onnx.TensorProto.FLOAT, shape))
        return str(self.inputs[-1].name)

    def weight(self, *shape: int) -> str:
        name = f"w{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(self.random.random(shape, dtype=np.float32), name))
        return name

    def op(self, op_type: str, *operands: str, **attributes: Any) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, operands, [name], **attributes))
        return name

    def integers(self, value: int | list[int]) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.array(value, dtype=np.int64)))

    def linear(self, x: str) -> str:
        return self.op("Add", self.op("MatMul", x, self.weight(WIDTH, WIDTH)), self.weight(WIDTH))


def chain(g: Graph, nodes: int) -> str:
    x, y = g.input(8, WIDTH), g.input(8, WIDTH)
    while len(g.nodes) < nodes:
        x = g.op("Tanh", g.op("Mul", g.op("Relu", g.op("Add", x, y)), y))
    return x


def mlp(g: Graph, nodes: int) -> str:
    x = g.input(8, WIDTH)
    while len(g.nodes) < nodes:
        x = g.op("Relu", g.linear(x))
    return x


def transformer(g: Graph, nodes: int) -> str:
    def reshape_tail(x: str, *tail: int) -> str:
        sizes = [g.op("Gather", g.op("Shape", x), g.integers(axis)) for axis in (0, 1)]
        parts = [g.op("Unsqueeze", size, g.integers([0])) for size in sizes] + [g.integers([size]) for size in tail]
        return g.op("Reshape", x, g.op("Concat", *parts, axis=0))

    def heads(x: str, *order: int) -> str:
        return g.op("Transpose", reshape_tail(g.linear(x), HEADS, WIDTH // HEADS), perm=order)

    def add_and_norm(x: str, y: str) -> str:
        return g.op("LayerNormalization", g.op("Add", x, y), g.weight(WIDTH), g.weight(WIDTH))

    x = g.input(2, "seq", WIDTH)
    while len(g.nodes) < nodes:
        scores = g.op("Softmax", g.op("MatMul", heads(x, 0, 2, 1, 3), heads(x, 0, 2, 3, 1)))
        mixed = g.op("Transpose", g.op("MatMul", scores, heads(x, 0, 2, 1, 3)), perm=(0, 2, 1, 3))
        x = add_and_norm(x, g.linear(reshape_tail(mixed, WIDTH)))
        x = add_and_norm(x, g.linear(g.op("Gelu", g.linear(x))))
    return x


def resnet(g: Graph, nodes: int) -> str:
    def conv(x: str) -> str:
        x = g.op("Conv", x, g.weight(16, 16, 3, 3), pads=[1] * 4)
        return g.op("BatchNormalization", x, *(g.weight(16) for _ in range(4)))

    x = g.input(1, 16, 14, 14)
    while len(g.nodes) < nodes:
        x = g.op("Relu", g.op("Add", x, conv(g.op("Relu", conv(x)))))
    return x


def branches(g: Graph, nodes: int) -> list[str]:
    x = g.input(8, WIDTH)
    return [g.op("Relu", g.linear(x)) for _ in range(nodes // 3)]


def fan_concat(g: Graph, nodes: int) -> str:
    return g.op("Concat", *branches(g, nodes), axis=1)


def fan_sum(g: Graph, nodes: int) -> str:
    return g.op("Sum", *branches(g, nodes))


def random_dag(g: Graph, nodes: int) -> str:
    """Each node reads the one before it or its neighbours, and one from anywhere earlier."""
    choices = random.Random(0)
    values = [g.input(WIDTH, WIDTH)]
    unread = dict.fromkeys(values)
    while len(g.nodes) + len(unread) < nodes:
        operands = choices.choice(values[-4:]), choices.choice(values)
        values.append(g.op("MatMul", *operands))
        if choices.random() < 0.5:
            values[-1] = g.op(choices.choice(["Relu", "Softmax"]), values[-1])
        for operand in operands:
            unread.pop(operand, None)
        unread[values[-1]] = None
    total, *rest = unread
    for value in rest:
        total = g.op("MatMul", total, value)
    return total


def many_readers(g: Graph, nodes: int) -> str:
    x = g.input(WIDTH, WIDTH)
    shared = g.op("Softmax", x)
    while len(g.nodes) < nodes:
        x = g.op("Add", g.op("MatMul", x, shared), shared)
    return x


def shuffles(g: Graph, nodes: int) -> str:
    """Reshapes and transposes that never cancel."""
    x = g.input(6, 35)
    shapes = [g.integers(shape) for shape in ([10, 21], [14, 15], [6, 35])]
    while len(g.nodes) < nodes:
        for shape in shapes:
            x = g.op("Transpose", g.op("Reshape", x, shape))
    return x


SHAPES: dict[str, Callable[[Graph, int], str]] = {
    make.__name__: make
    for make in (chain, mlp, transformer, resnet, fan_concat, fan_sum, random_dag, many_readers, shuffles)
}


def make_model(shape: str, nodes: int) -> onnx.ModelProto:
    g = Graph()
    output = helper.make_tensor_value_info(SHAPES[shape](g, nodes), onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph(g.nodes, shape, g.inputs, [output], g.initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_builds(model: onnx.ModelProto, target: str, folder: Path, rounds: int) -> tuple[float, float]:
    """The cold time, and the median of the warm ones."""
    path, store = folder / "model.onnx", folder / "store"
    dims = ["--dim", "seq=1..128"] if model.graph.name == "transformer" else []
    times = []
    for turn in range(1 + rounds):
        model.model_version = turn  # another model to the store, with the same kernels
        onnx.save(model, path)
        start = children_seconds()
        spawn(PREHEAT, "build", path, "--cache", store, "--json", "--target", target, *dims)
        times.append(children_seconds() - start)
    shutil.rmtree(store)
    return times[0], statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES), help="of the graphs")
    parser.add_argument("--targets", nargs="+", default=["cpu", "cuda:sm_90"], help="to build for; none needs a GPU")
    parser.add_argument("--nodes", nargs=2, type=positive, default=[2_000, 20_000], help="in the two graphs")
    parser.add_argument("--rounds", type=positive, default=3, help="samples of each warm time, which is their median")
    options = parser.parse_args()
    few, many = options.nodes
    goal = many * math.log(many) / (few * math.log(max(few, 2)))
    print(f"{'':26}{'cold':^25}{'warm':^25}\n{'Nodes':26}" + f"{few:9}{many:9}  ratio" * 2, flush=True)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=PREHEAT.parents[1]) as folder:
        for shape in options.shapes:
            models = [make_model(shape, nodes) for nodes in options.nodes]
            for target in options.targets:
                times = [time_builds(model, target, Path(folder), options.rounds) for model in models]
                pairs = list(zip(*times, strict=True))
                figures = "".join(f"{small:9.2f}{large:9.2f}{large / small:7.1f}" for small, large in pairs)
                verdict = "met" if all(large <= goal * small for small, large in pairs) else "MISSED"
                print(f"{shape:14}{target:12}{figures}   n log n {goal:.1f}: {verdict}", flush=True)
    print(NOTES)


if __name__ == "__main__":
    main()

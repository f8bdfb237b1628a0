"""Seeded models of nested If, Loop and Scan around operators whose sizes depend on the data."""

import random

import numpy as np
import onnx
from onnx import TensorProto, helper

from support.graphs import Model

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL


def subgraph(m, write, *input_types):
    """`write` adds nodes to `m` and returns their outputs; they move into a graph with inputs of these types."""
    first = len(m.nodes)
    names = [f"in_{m.random.integers(1 << 40)}" for _ in input_types]
    outputs = [m.Identity(value) for value in write(*names)]
    nodes = m.nodes[first:]
    m.nodes[first:] = [helper.make_node("Constant", [], [f"gap_{first + i}"], value_int=0) for i in range(len(nodes))]
    nodes = [node for node in nodes if not node.output[0].startswith("gap_")]
    inputs = [
        helper.make_tensor_value_info(name, kind, None if kind == FLOAT else [])
        for name, kind in zip(names, input_types, strict=True)
    ]
    return helper.make_graph(
        nodes, f"graph_{len(m.nodes)}", inputs, [onnx.ValueInfoProto(name=name) for name in outputs]
    )


def branch(m, condition, then, otherwise, outputs=1):
    return m.If(condition, then_branch=subgraph(m, then), else_branch=subgraph(m, otherwise), outputs=outputs)


class Writer:
    """Every value is f32[rows, 4], with any number of rows, so that any step may follow any other."""

    def __init__(self, seed):
        self.m, self.random = Model(18, seed), random.Random(seed)

    def rows(self, x):
        return self.m.Gather(self.m.Shape(x), 0)

    def summary(self, x):
        return self.m.Sin(self.m.ReduceSum(x, [0]))

    def condition(self, values):
        m, x = self.m, self.random.choice(values)
        if self.random.random() < 0.4:
            return self.random.choice([m.Greater, m.Less, m.Equal])(self.rows(x), self.random.randint(1, 4))
        return m.Greater(m.Sin(m.ReduceSum(x, keepdims=0)), -0.2)

    def plain(self, values):
        m, x, y = self.m, self.random.choice(values), self.random.choice(values)
        is_high = lambda: m.Greater(m.Gather(x, 1, axis=1), 0.1)  # noqa: E731

        def convolve():
            image = m.Unsqueeze(m.Transpose(m.Concat(x, self.summary(y), axis=0)), [0])
            return m.Transpose(m.Squeeze(m.Conv(image, m.weight(4, 4, 3), m.weight(4), pads=[1, 1]), [0]))

        steps = [
            lambda: m.Tanh(x),
            lambda: m.MatMul(x, m.weight(4, 4)),
            lambda: m.Add(m.Mul(x, m.weight(4)), m.weight(4)),
            lambda: m.Add(x, self.summary(y)),
            lambda: m.Softmax(x),
            lambda: m.Concat(x, y, axis=0),
            lambda: m.Slice(x, [1], [4], [0]),
            lambda: m.Slice(x, [-1], [-100], [0], [-2]),
            lambda: m.Compress(x, is_high(), axis=0),
            lambda: m.Gather(x, m.Squeeze(m.NonZero(is_high()), [0])),
            lambda: m.CumSum(x, 1),
            lambda: m.TopK(m.Pad(x, [0, 0, 1, 0]), [4], outputs=2)[0],
            lambda: m.Pad(x, [1, 0, 0, 0], 0.5),
            lambda: m.Add(m.ConstantOfShape(m.Shape(x)), m.Cast(self.rows(y), to=FLOAT)),
            lambda: m.Identity(m.weight(2, 4)),
            lambda: x,
            convolve,
        ]
        return self.random.choice(steps)()

    def branch(self, values, depth):
        side = lambda: [self.block(values, depth)]  # noqa: E731
        return branch(self.m, self.condition(values), side, side)

    def guarded(self, values, depth):
        """The convolution is defined only where its branch is taken."""
        m, x = self.m, self.random.choice(values)

        def then():
            image = m.Conv(m.Unsqueeze(m.Transpose(x), [0]), m.weight(4, 4, 3))
            return [self.block([m.Transpose(m.Squeeze(image, [0]))], depth)]

        return branch(m, m.Greater(self.rows(x), 2), then, lambda: [self.block(values, depth)])

    def loop(self, values, depth):
        m = self.m

        def body(i, go, x):
            after = self.block([*values[-1:], x], depth)
            go = self.condition([after]) if self.random.random() < 0.5 else go
            return [go, after, m.Squeeze(m.Add(self.summary(after), m.Cast(i, to=FLOAT)), [0])]

        count = m.Min(self.rows(self.random.choice(values)), 3) if self.random.random() < 0.5 else 2
        start = self.condition(values) if self.random.random() < 0.3 else np.array(True)
        body = subgraph(m, body, INT64, BOOL, FLOAT)
        body.output[2].CopyFrom(helper.make_tensor_value_info(body.output[2].name, FLOAT, [4]))
        last, stack = m.Loop(count, start, self.random.choice(values), body=body, outputs=2)
        return self.random.choice([last, m.Concat(last, stack, axis=0)])

    def scan(self, values, depth):
        m = self.m

        def body(state, row):
            after = self.summary(self.block([state, m.Unsqueeze(row, [0])], depth))
            return [m.Add(after, state), m.Squeeze(after, [0])]

        body = subgraph(m, body, FLOAT, FLOAT)
        for output, shape in zip(body.output, [[1, 4], [4]], strict=True):
            output.CopyFrom(helper.make_tensor_value_info(output.name, FLOAT, shape))
        # ONNX Runtime scans no empty tensor.
        steps = m.Slice(m.Concat(self.random.choice(values), m.weight(1, 4), axis=0), [0], [3], [0])
        last, stack = m.Scan(
            self.summary(self.random.choice(values)),
            steps,
            body=body,
            num_scan_inputs=1,
            scan_input_directions=[self.random.randint(0, 1)],
            outputs=2,
        )
        return m.Add(stack, last)

    def block(self, values, depth, steps=2):
        values = list(values)
        for _ in range(self.random.randint(1, steps)):
            if depth > 0 and self.random.random() < 0.45:
                nest = self.random.choice([self.branch, self.branch, self.guarded, self.loop, self.loop, self.scan])
                values.append(nest(values[-2:], depth - 1))
            else:
                values.append(self.plain(values[-2:]))
        return values[-1]


def random_model(seed):
    writer = Writer(seed)
    m = writer.m
    values = [m.input("x", [m.dim("n", 0, 5), 4]), m.input("y", [m.dim("k", 1, 3), 4])]
    for _ in range(2):
        values.append(m.Identity(writer.block(values, 2, steps=3)))
    m.keep(*values[2:])
    return m

"""Seeded random forms of the operators whose sizes are hardest to get right, at every size of a ranged dim."""

import random

import numpy as np
import pytest
from onnx import TensorProto
from operator_cases import INT64_MAX, INT64_MIN

from support.graphs import Model
from support.oracle import Oracle, assert_matches

SEEDS = range(3)


def check_at_every_size(interpreter, path, model):
    oracle = Oracle(model.save(path))
    [(name, (least, greatest))] = model.dims.items()
    for size in range(least, greatest + 1):
        inputs = model.feeds(**{name: size})
        assert_matches(interpreter.run(path, inputs, model.dims), oracle(inputs))


@pytest.mark.parametrize("seed", SEEDS)
def test_slices(interpreter, path, seed):
    draw, m = random.Random(seed), Model(18)
    x = m.input("x", [m.dim("n", 0, 7)])

    def position(sentinels):
        if draw.random() < 0.3:
            return m.Add(m.Mul(m.Shape(x), draw.choice([-1, 1, 2])), draw.randint(-6, 4))
        return [draw.choice([*range(-9, 10), *sentinels])]

    for _ in range(80):
        step = draw.choice([1, 1, 2, 3, -1, -2, 100, -100])
        # Going backwards, ONNX Runtime departs from the specification for an end of INT64_MAX.
        end = position([INT64_MIN] * 3 + [INT64_MAX] * (3 if step > 0 else 0))
        m.keep(m.Slice(x, position([INT64_MIN, INT64_MAX]), end, [0], [step]))
    check_at_every_size(interpreter, path, m)


@pytest.mark.parametrize("seed", SEEDS)
def test_arithmetic_on_sizes(interpreter, path, seed):
    draw, m = random.Random(seed), Model(18)
    values = [m.Shape(m.input("x", [m.dim("n", 0, 9)]))]

    def operand():
        return draw.choice(values) if draw.random() < 0.7 else [draw.randint(-7, 7)]

    def through_floats():
        real = m.Cast(draw.choice(values), to=TensorProto.FLOAT)
        real = m.node(draw.choice(["Mul", "Div", "Sub"]), real, draw.choice([0.5, -1.5, 3.0, 0.3, 7.0]))
        return m.Cast(m.node(draw.choice(["Floor", "Ceil", "Identity"]), real), to=TensorProto.INT64)

    steps = [
        lambda: m.node(draw.choice(["Add", "Sub", "Min", "Max"]), draw.choice(values), operand()),
        lambda: m.node(draw.choice(["Mul", "Div", "Mod"]), draw.choice(values), [draw.choice([-3, -2, 2, 3])]),
        lambda: m.Mod(draw.choice(values), [draw.choice([-3, 4])], fmod=1),
        lambda: m.node(draw.choice(["Abs", "Neg", "Sign"]), draw.choice(values)),
        lambda: m.Where(m.node(draw.choice(["Less", "Equal"]), operand(), operand()), operand(), operand()),
        lambda: m.node(draw.choice(["ReduceSum", "ReduceMax"]), m.Concat(operand(), operand(), axis=0)),
        through_floats,
    ]
    for _ in range(120):
        values.append(draw.choice(steps)())
    m.keep(*values)
    check_at_every_size(interpreter, path, m)


@pytest.mark.parametrize("seed", SEEDS)
def test_pools(interpreter, path, seed):
    draw, m = random.Random(seed), Model(19)
    x = m.input("x", [1, 2, m.dim("n", 7, 13)])
    for _ in range(40):
        kernel = draw.randint(1, 4)
        window = {"kernel_shape": [kernel], "strides": [draw.randint(1, 4)], "dilations": [draw.randint(1, 2)]}
        window |= {"pads": [draw.randrange(kernel), draw.randrange(kernel)], "ceil_mode": draw.randint(0, 1)}
        m.keep(m.MaxPool(x, **window), m.AveragePool(x, **window, count_include_pad=draw.randint(0, 1)))
    check_at_every_size(interpreter, path, m)


@pytest.mark.parametrize("seed", SEEDS)
def test_pads(interpreter, path, seed):
    draw, m = random.Random(seed), Model(19)
    x = m.input("x", [2, m.dim("n", 6, 9)])
    for _ in range(30):
        mode = draw.choice(["constant", "reflect", "edge", "wrap"])
        least = 0 if mode == "wrap" else -1
        m.keep(m.Pad(x, [draw.randint(least, 3), draw.randint(least, 3)], None, [-1], mode=mode))
    check_at_every_size(interpreter, path, m)


@pytest.mark.parametrize("seed", SEEDS)
def test_resizes(interpreter, path, seed):
    draw, m = random.Random(seed), Model(19)
    x = m.input("x", [1, 1, m.dim("n", 2, 7), 10])
    for _ in range(40):
        rule = draw.choice(["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"])
        method = {
            "mode": draw.choice(["nearest", "linear", "cubic"]),
            "nearest_mode": draw.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
            "coordinate_transformation_mode": rule,
        }
        if draw.random() < 0.5:
            m.keep(m.Resize(x, None, None, [1, 1, draw.randint(1, 12), draw.randint(1, 25)], **method))
        else:
            # Each of these changes the size. Where none does, ONNX Runtime copies, against the specification.
            scales = np.float32([1, 1, draw.choice([0.5, 1.75, 2, 3]), draw.choice([0.3, 0.7, 1, 1.7, 4])])
            m.keep(m.Resize(x, None, scales, **method))
    check_at_every_size(interpreter, path, m)

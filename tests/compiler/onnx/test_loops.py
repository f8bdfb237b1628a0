"""Loops that run as child plans, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from random_control import BOOL, FLOAT, INT64, branch, subgraph

from support.graphs import Model
from support.oracle import Oracle, assert_matches

TRUE = np.array(True)
ENDLESS = 2**63 - 1


def rows_of(m, x):
    return m.Gather(m.Shape(x), 0)


def until_it_converges(m):
    """The carried values swap, so each must be read before the other is written."""
    x, w = m.input("x", [m.dim("n", 1, 6), 4]), m.weight(4, 4, low=-0.2, high=0.2)

    def step(i, go, a, b, count):
        after = m.MatMul(m.Add(a, m.Transpose(m.Transpose(b))), w)
        return [m.Greater(m.ReduceMax(m.Abs(after), keepdims=0), 0.01), b, after, m.Add(count, 1)]

    m.keep(
        *m.Loop(None, TRUE, x, m.Neg(m.Sin(x)), 0, body=subgraph(m, step, INT64, BOOL, FLOAT, FLOAT, INT64), outputs=3)
    )


def counted_by_data(m):
    x, count = m.input("x", [3]), m.input("count", [], np.int64, low=-2, high=30)
    body = subgraph(m, lambda i, go, a, b: [go, b, m.Cos(a), m.Mul(a, m.Cast(i, to=FLOAT))], INT64, BOOL, FLOAT, FLOAT)
    body.output[3].type.tensor_type.elem_type = FLOAT
    body.output[3].type.tensor_type.shape.dim.add().dim_value = 3
    m.keep(*m.Loop(count, m.input("go", [], bool), x, m.Neg(x), body=body, outputs=3))


def decoding(m):
    """Greedy search: the text and a cache grow by a row for each trip, until one token ends it."""
    table, prompt = m.weight(7, 4), m.input("prompt", [m.dim("n", 1, 4)], np.int64, low=0, high=7)

    def step(i, go, text, cache):
        cache = m.Concat(cache, m.Gather(table, m.Slice(text, [-1], [ENDLESS])), axis=0)
        scores = m.MatMul(m.Sin(m.Mul(m.ReduceSum(m.Softmax(cache), [0]), 9.0)), m.weight(4, 7))
        token = m.ArgMax(scores, axis=1, keepdims=0)
        return [m.Squeeze(m.Greater(token, 0), [0]), m.Concat(text, token, axis=0), cache]

    body = subgraph(m, step, INT64, BOOL, INT64, FLOAT)
    body.input[2].type.tensor_type.ClearField("shape")
    m.keep(*m.Loop(20, TRUE, prompt, m.Gather(table, prompt), body=body, outputs=2))


def shrinking(m):
    def step(i, go, rest):
        rest = m.Compress(rest, m.Less(rest, m.ReduceMean(rest)), axis=0)
        return [m.Greater(m.Size(rest), 1), rest, m.Size(rest)]

    body = subgraph(m, step, INT64, BOOL, FLOAT)
    m.keep(*m.Loop(ENDLESS, TRUE, m.input("x", [m.dim("n", 1, 60)]), body=body, outputs=2))


def collecting(m):
    x = m.input("x", [m.dim("n", 1, 30), 4])

    def step(i, go, found):
        row = m.Gather(x, i)
        return [go, m.Concat(found, m.Compress(row, m.Greater(row, 0.0), axis=0), axis=0)]

    m.keep(m.Loop(rows_of(m, x), TRUE, np.zeros(0, np.float32), body=subgraph(m, step, INT64, BOOL, FLOAT)))


def triangular(m):
    """The inner loop is in a branch, makes no trip at first, and stacks."""
    x = m.input("x", [m.dim("n", 1, 11), 4])
    shared = m.MatMul(x, m.weight(4, 4))

    def outer(i, go, total):
        def inner():
            body = subgraph(m, lambda j, more: [more, m.Mul(m.Gather(shared, j), total)], INT64, BOOL)
            return [m.Tanh(m.ReduceSum(m.Loop(m.Add(i, 1), TRUE, body=body), [0], keepdims=0))]

        after = branch(m, m.Greater(m.ReduceSum(m.Gather(x, i), keepdims=0), -1.0), inner, lambda: [m.Neg(total)])
        prefix = m.ReduceSum(m.Slice(x, [0], m.Unsqueeze(i, [0]), [0]), [0], keepdims=0)
        return [go, m.Add(after, prefix), after]

    m.keep(*m.Loop(rows_of(m, x), TRUE, m.input("start", [4]), body=subgraph(m, outer, INT64, BOOL, FLOAT), outputs=2))


def settling(m):
    """One size leaves 1 in the first trip, another in the second, and a third becomes 1."""
    x, zero = m.input("x", [m.dim("n", 0, 5000), 4]), np.zeros(1, np.float32)

    def step(i, go, total, before, scale):
        row = m.Gather(x, i)
        after = m.Add(total, row)
        go = m.Less(m.ReduceSum(row, keepdims=0), 3.0)
        return [go, after, total, m.ReduceSum(m.Mul(scale, row)), m.Add(after, before)]

    body = subgraph(m, step, INT64, BOOL, FLOAT, FLOAT, FLOAT)
    body.output[4].CopyFrom(helper.make_tensor_value_info(body.output[4].name, FLOAT, [4]))
    m.keep(*m.Loop(rows_of(m, x), TRUE, zero, zero, m.input("start", [4]), body=body, outputs=4))


def summing_from_a_scalar(m):
    x = m.input("x", [m.dim("n", 1, 12), 4])

    def step(i, go, total):
        total = m.Add(total, m.Abs(x))
        return [m.Less(m.ReduceSum(total, keepdims=0), 60.0), total, total]

    m.keep(*m.Loop(None, TRUE, 0.0, body=subgraph(m, step, INT64, BOOL, FLOAT), outputs=2))


def sharing_constants(m):
    """What follows a loop that makes no trip needs the constants that its body has too."""
    x, y = m.input("x", [m.dim("n", 0, 12), 4]), m.input("y", [4, 4])

    def threes():
        return m.ConstantOfShape([4, 4], value=numpy_helper.from_array(np.float32([3])))

    def scattered(data):
        return m.ScatterElements(data, np.full((1, 4), 2), m.Slice(y, [0], [1]))

    body = subgraph(m, lambda i, go, a: [go, scattered(m.Sin(m.Add(a, threes())))], INT64, BOOL, FLOAT)
    last = m.Loop(rows_of(m, x), TRUE, y, body=body)
    m.keep(last, threes(), scattered(m.Neg(last)), m.MatMul(last, threes()))


FAMILIES = [until_it_converges, counted_by_data, decoding, shrinking, collecting, triangular]


@pytest.mark.parametrize("family", [*FAMILIES, settling, summing_from_a_scalar, sharing_constants])
def test_matches_onnx_runtime(preheat, interpreter, path, family, target):
    m = Model(18)
    family(m)
    oracle = Oracle(m.save(path))
    preheat.call("build", path, "--target", target, *m.dim_flags(), "--tag", "model")
    variant = preheat.json("inspect", "model")["variants"][0]
    assert variant["loops"] and len(variant["launches"]) < 30
    for i, sizes in enumerate(m.sizes(5) if m.dims else [{}] * 8):
        inputs = m.feeds(**sizes)
        expected = oracle(inputs)
        assert_matches(interpreter.run(path, inputs, m.dims), expected)
        flags = ["--target", target, "--repeat", 1, *["--no-graph"] * (i % 2)]
        assert_matches(preheat.run("model", inputs, *flags), expected)
    assert preheat.json("verify")["ok"]


def counting_down(stacks):
    m = Model(18)

    def step(i, go, left):
        return [m.Greater(m.ReduceSum(left, keepdims=0), 1.0), m.Sub(left, 1.0), *[left] * stacks]

    results = m.Loop(None, TRUE, m.input("x", [1]), body=subgraph(m, step, INT64, BOOL, FLOAT), outputs=1 + stacks)
    m.output(results[-1] if stacks else results, "y")
    return m


def test_a_loop_that_needs_no_memory_for_its_trips_has_no_limit(preheat, path):
    assert preheat.run(counting_down(0).save(path), {"x": np.float32([100_000.5])})["y"].tolist() == [-0.5]


def test_a_loop_that_outgrows_its_stack_is_refused_until_it_has_room(preheat, path):
    counting_down(1).save(path)
    assert len(preheat.run(path, {"x": np.float32([4096])})["y"]) == 4096
    message = preheat.try_run(path, {"x": np.float32([4097])}, status=2).stderr
    assert "more than the 4096 that the program has room for; build it with --max-trips" in message
    assert preheat.run(path, {"x": np.float32([4097])}, "--max-trips", 5000)["y"][:, 0].tolist() == [
        *range(4097, 0, -1)
    ]


def test_few_known_trips_are_inlined(preheat, path):
    m = Model(18)
    m.keep(m.Loop(3, TRUE, m.input("x", [4]), body=subgraph(m, lambda i, go, x: [go, m.Sin(x)], INT64, BOOL, FLOAT)))
    preheat.call("build", m.save(path), "--tag", "model")
    variant = preheat.json("inspect", "model")["variants"][0]
    assert not variant["loops"] and len(variant["launches"]) == 1


def test_a_loop_whose_value_keeps_changing_rank_is_unrolled(preheat, path):
    m = Model(18)
    x = m.input("x", [9, 3])
    body = subgraph(m, lambda i, go, total: [go, m.Add(m.Unsqueeze(total, [0]), m.Gather(x, i))], INT64, BOOL, FLOAT)
    m.keep(m.Loop(9, TRUE, 0.0, body=body))
    inputs = m.feeds()
    assert_matches(preheat.run(m.save(path), inputs), Oracle(path)(inputs))


def test_growth_without_a_bound_is_checked_where_unrolling_fails(preheat, path):
    m = Model(18)
    x = m.input("x", [m.dim("n", 0, 70)])

    def step(i, go, text):
        return [go, branch(m, m.Less(m.Size(text), 40), lambda: [m.Concat(text, text, axis=0)], lambda: [m.Neg(text)])]

    m.keep(m.Loop(rows_of(m, x), TRUE, x, body=subgraph(m, step, INT64, BOOL, FLOAT)))
    oracle = Oracle(m.save(path))
    for inputs in (m.feeds(n=0), m.feeds(n=3), m.feeds(n=70)):
        assert_matches(preheat.run(path, inputs, *m.dim_flags()), oracle(inputs))


def test_a_long_scan_with_its_weights_in_a_file_of_its_body(preheat, path):
    m = Model(18)
    x = m.input("x", [m.dim("n", 1, 100_000), 2])
    body = subgraph(m, lambda h, row: [m.Tanh(m.Add(m.MatMul(h, m.weight(2, 2)), row))] * 2, FLOAT, FLOAT)
    body.initializer.append(m.initializers.pop())
    m.keep(*m.Scan(m.input("start", [2]), x, body=body, num_scan_inputs=1, outputs=2))
    oracle, inputs = Oracle(m.save(path, external_data="weights.bin")), m.feeds(n=5000)
    assert (path.parent / "weights.bin").stat().st_size == 16
    assert_matches(preheat.run(path, inputs, *m.dim_flags()), oracle(inputs))

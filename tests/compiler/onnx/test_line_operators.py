"""Running totals, sorting and scatters, on lines short enough for one GPU thread and long enough for a block."""

import numpy as np
import pytest
from onnx import TensorProto

from support.graphs import Model, onnx_type
from support.oracle import Oracle, assert_matches


def running_totals(m):
    long = m.input("long", [2, m.dim("n", 1, 5000)])
    short = m.input("short", [m.dim("rows", 0, 5), 7, 3], np.int32, low=-9, high=9)
    m.keep(m.CumSum(long, 1), m.CumSum(long, -1, exclusive=1, reverse=1), m.CumSum(long, 0, reverse=1))
    m.keep(m.CumSum(m.Transpose(short), 1, exclusive=1), m.CumSum(short, 0))


def top_k(m):
    long = m.input("long", [2, m.dim("n", 3, 700)])
    ties = m.input("ties", [9, m.dim("columns", 1, 4)], np.int64, low=0, high=3)
    everything = m.Shape(long, start=1)
    m.keep(*m.TopK(long, [3], outputs=2), *m.TopK(m.Round(long), everything, largest=0, outputs=2))
    m.keep(*m.TopK(ties, [9], axis=0, outputs=2), *m.TopK(ties, [4], axis=0, largest=0, outputs=2))


def scatters(m):
    data = m.input("data", [300, 2, 3])
    count = m.dim("count", 0, 40)
    rows, updates = m.input("rows", [count, 1, 3], np.int64, low=-8, high=8), m.input("updates", [count, 1, 3])
    m.keep(*(m.ScatterElements(data, rows, updates, reduction=how) for how in ("none", "add", "max")))
    pairs, slices = m.input("pairs", [4, 2], np.int64, low=-2, high=2), m.input("slices", [4, 3])
    m.keep(m.ScatterND(data, pairs, slices, reduction="mul"), m.ScatterND(m.weight(2, 2, 3), pairs, slices))
    flags = m.input("flags", [2, 5], bool)
    m.keep(m.ScatterElements(flags, [[4, 0], [1, -1]], np.array([[True, False], [False, True]]), axis=1))
    halves = m.Cast(data, to=TensorProto.FLOAT16)
    m.keep(m.ScatterND(halves, [[5, 1]], np.ones([1, 3], np.float16)))
    pooled = m.input("pooled", [1, 2, 1, 2])
    m.keep(m.MaxUnpool(pooled, [[[[1, 6]], [[12, 11]]]], kernel_shape=[2, 2], strides=[2, 2]))


def cache_updates(m):
    cache, update = m.input("cache", [3, 2, 6, 4]), m.input("update", [3, 2, m.dim("new", 1, 3), 4])
    starts = m.input("starts", [3], np.int64, low=0, high=4)
    m.keep(m.TensorScatter(cache, update, starts), m.TensorScatter(cache, update))
    m.keep(m.TensorScatter(cache, update, m.Add(starts, 4), mode="circular"))


@pytest.mark.parametrize("family", [running_totals, top_k, scatters, cache_updates])
def test_matches_onnx_runtime(preheat, interpreter, path, family, target):
    model = Model(24)
    family(model)
    oracle = Oracle(model.save(path))
    preheat.call("build", path, "--target", target, *model.dim_flags())
    for sizes in model.sizes(4):
        inputs = model.feeds(**sizes)
        expected = oracle(inputs)
        assert_matches(interpreter.run(path, inputs, model.dims), expected)
        assert_matches(preheat.run(path, inputs, "--target", target, "--require-hit"), expected)


def test_indices_out_of_range_are_clamped_by_gathers_and_dropped_by_scatters(preheat, path, target):
    m = Model(24)
    data, wild = m.input("data", [2, 2]), m.input("wild", [4, 2], np.int64)
    m.output(m.GatherND(data, wild), "gathered")
    m.output(m.ScatterND(data, wild, [5.0, 6.0, 7.0, 8.0]), "by_tuple")
    m.output(m.ScatterElements(data, wild, np.full([4, 2], 9, np.float32)), "by_element")
    inputs = {
        "data": np.float32([[1, 2], [3, 4]]),
        "wild": np.int64([[0, 2], [-(2**63), 2**63 - 1], [2**32, -3], [0, -1]]),
    }
    outputs = preheat.run(m.save(path), inputs, "--target", target)
    assert outputs["gathered"].tolist() == [2, 2, 3, 2]
    assert outputs["by_tuple"].tolist() == [[1, 8], [3, 4]]
    assert outputs["by_element"].tolist() == [[9, 2], [3, 9]]


@pytest.mark.parametrize("length", [6, 300])
def test_nan_sorts_as_the_greatest(preheat, path, target, length):
    m = Model(24)
    m.output(m.TopK(m.input("x", [length]), [length], largest=0, outputs=2)[1], "order")
    x = np.resize(np.float32([np.nan, np.inf, 0, -np.inf, np.nan, 1]), length)
    assert (
        preheat.run(m.save(path), {"x": x}, "--target", target)["order"].tolist() == np.argsort(x, stable=True).tolist()
    )


def test_bit_casts(preheat, path, target):
    m = Model(26)
    pairs = [("f4", "i4"), ("u4", "f4"), ("f8", "u8"), ("i8", "f8"), ("f2", "i2"), ("u2", "f2"), ("i1", "u1")]
    inputs = {source: np.array([0, 1, 100, -7]).astype(min(source, to)).view(source) for source, to in pairs}
    for source, to in pairs:
        m.output(m.BitCast(m.input(source, [4], source), to=onnx_type(to)), f"from_{source}")
    outputs = preheat.run(m.save(path), inputs, "--target", target)
    assert_matches(outputs, {f"from_{source}": inputs[source].view(to) for source, to in pairs})

"""Sizes as exporters compute them: from the dims in ways that have no exact formula, and from the data."""

import numpy as np
import pytest
from onnx import TensorProto

from support.graphs import Model
from support.interpreter import RefusedError
from support.oracle import Oracle, assert_matches


def size(m, x, axis):
    return m.Gather(m.Shape(x), axis)


def real(m, x):
    return m.Cast(x, to=TensorProto.FLOAT)


def whole(m, x):
    return m.Cast(x, to=TensorProto.INT64)


def vector(m, *scalars):
    return m.Concat(*(m.Unsqueeze(x, [0]) for x in scalars), axis=0)


def padded_to_windows(m):
    x = m.input("x", [1, 2, m.dim("h", 4, 40), m.dim("w", 4, 40)])
    patches = m.AveragePool(x, kernel_shape=[4, 4], strides=[4, 4])
    below, right = (m.Mod(m.Sub(3, m.Mod(size(m, patches, axis), 3)), 3) for axis in (2, 3))
    padded = m.Pad(patches, vector(m, 0, 0, 0, 0, 0, 0, below, right))
    rows, columns = (m.Div(size(m, padded, axis), 3) for axis in (2, 3))
    windows = m.Transpose(m.Reshape(padded, vector(m, 2, rows, 3, columns, 3)), perm=[1, 3, 2, 4, 0])
    m.keep(m.Reshape(windows, [-1, 9, 2]))


def halved_three_times(m):
    x = m.input("x", [m.dim("n", 1, 800)])
    for _ in range(3):
        x = m.Slice(m.Pad(x, vector(m, 0, m.Mod(size(m, x, 0), 2))), [1], [2**62], [0], [2])
    m.keep(x, m.NonZero(x))


def element_of_a_long_tensor(m):
    positions = real(m, m.Range(3, m.Add(size(m, m.input("x", [m.dim("n", 2, 500)]), 0), 3), 1))
    m.keep(m.Range(whole(m, m.Sub(m.Gather(positions, -1), m.Gather(positions, 1))), -1, -1))


def range_from_data(m):
    start = m.input("start", [], np.int64, low=-9, high=9)
    m.keep(m.Range(start, m.Add(start, size(m, m.input("x", [m.dim("n", 0, 9)]), 0)), 2))


def fractional_scales(m):
    x = m.input("x", [1, 2, m.dim("h", 4, 30), m.dim("w", 4, 30)])
    m.keep(m.Resize(x, None, [1, 1, 0.7, 1.3], mode="linear"))
    m.keep(m.Resize(x, None, [1, 1, 0.5, 0.5], mode="linear", coordinate_transformation_mode="align_corners"))


def scales_from_sizes(m):
    x = m.input("x", [1, 2, m.dim("h", 4, 11), 5])
    m.keep(m.Resize(x, None, vector(m, 1.0, 1.0, m.Div(12.0, real(m, size(m, x, 2))), 2.0), mode="linear"))


def shorter_side_to_a_size(m):
    x = m.input("x", [1, 1, m.dim("h", 4, 200), m.dim("w", 4, 200)])
    sides = real(m, m.Shape(x, start=2))
    scale = m.Min(m.Div(20.0, m.ReduceMin(sides)), m.Div(30.0, m.ReduceMax(sides)))
    sizes = m.Max(whole(m, m.Floor(m.Mul(sides, scale))), 1)
    m.keep(m.Resize(x, None, None, m.Concat([1, 1], sizes, axis=0)))


def square_root(m):
    tokens = m.Reshape(m.input("x", [m.dim("side", 1, 12), "side"]), [-1])
    m.keep(m.Reshape(tokens, vector(m, whole(m, m.Pow(real(m, size(m, tokens, 0)), 0.5)), -1)))


def assignment_through_a_mask(m):
    x = m.input("x", [m.dim("n", 1, 9), 3])
    mask = m.Greater(x, 1.0)
    count = m.ReduceSum(whole(m, m.Reshape(mask, [-1])))
    m.keep(m.ScatterND(x, m.Transpose(m.NonZero(mask)), m.Expand(7.0, count)))


def slices_by_data(m):
    x = m.input("x", [2, m.dim("n", 1, 9)])
    start, end = (m.input(name, [1], np.int64, low=-12, high=12) for name in ("start", "end"))
    m.keep(m.Slice(x, start, end, [1]), m.Slice(x, [-1], end, [1], [-2]), m.Slice(x, [0], m.Mul(end, 2**59), [1]))
    m.keep(*m.TopK(x, m.Min(m.Abs(start), m.Shape(x, start=1)), outputs=2))


def clipped_length(m):
    lengths = m.input("lengths", [m.dim("n", 1, 4)], np.int64, low=0, high=9)
    m.keep(m.Range(0, m.ReduceSum(m.Clip(lengths, 0, 6), keepdims=0), 1))


def reshape_of_no_rows(m):
    x = m.input("x", [m.dim("n", 0, 3), 4])
    m.keep(m.Reshape(m.Tile(x, [1, 2]), vector(m, m.Mul(size(m, x, 0), 2), 4)))


def first_row_if_any(m):
    x = m.input("x", [m.dim("n", 0, 5), 3])
    first = m.Slice(x, [0], [1], [0])
    m.keep(m.Sub(x, first), m.Where(m.Less(first, 0.0), first, x), m.Expand(first, m.Shape(x)))


EXACT = [reshape_of_no_rows, first_row_if_any, padded_to_windows, element_of_a_long_tensor, range_from_data]
MEASURED = [
    halved_three_times,
    fractional_scales,
    scales_from_sizes,
    shorter_side_to_a_size,
    square_root,
    assignment_through_a_mask,
    slices_by_data,
    clipped_length,
]


def made(family):
    model = Model(18)
    family(model)
    return model


def measured_dims(interpreter, path, family):
    model = made(family)
    lines = interpreter.graph(model.save(path), model.dims).splitlines()
    return [line for line in lines if line.startswith("dim count")]


@pytest.mark.parametrize("family", EXACT + MEASURED)
def test_interpreted(interpreter, path, family):
    model = made(family)
    oracle = Oracle(model.save(path))
    for sizes in model.sizes(20):
        inputs = model.feeds(**sizes)
        assert_matches(interpreter.run(path, inputs, model.dims), oracle(inputs))


@pytest.mark.parametrize("family", EXACT + MEASURED)
def test_compiled(preheat, path, family, target):
    model = made(family)
    oracle = Oracle(model.save(path))
    preheat.call("build", path, "--target", target, *model.dim_flags())
    for sizes in model.sizes(3):
        inputs = model.feeds(**sizes)
        assert_matches(preheat.run(path, inputs, "--target", target, "--require-hit"), oracle(inputs))


@pytest.mark.parametrize("family", EXACT)
def test_what_has_a_formula_is_not_measured(interpreter, path, family):
    assert measured_dims(interpreter, path, family) == []


def test_one_count_is_measured_once(interpreter, path):
    assert len(measured_dims(interpreter, path, assignment_through_a_mask)) == 1


def test_a_bound_follows_the_dims_together(interpreter, path):
    """The sides are at most 30. Apart, the greatest side and the greatest scale would allow 1,000."""
    spans = [int(line.split("..")[1].split()[0]) for line in measured_dims(interpreter, path, shorter_side_to_a_size)]
    assert len(spans) == 2
    assert max(spans) <= 45


def test_halving_an_axis_that_was_made_even_halves_its_bound(interpreter, path):
    [count] = measured_dims(interpreter, path, halved_three_times)
    assert " 0..100 " in count


def test_a_size_without_a_bound_is_refused(interpreter, path):
    m = Model(18)
    m.keep(m.Range(0, m.ReduceMax(m.input("lengths", [3], np.int64), keepdims=0), 1))
    with pytest.raises(RefusedError, match="--bind lengths="):
        interpreter.graph(m.save(path))


def test_top_k_of_more_than_there_are_is_refused(preheat, path):
    m = Model(18)
    m.keep(*m.TopK(m.input("x", [4]), m.input("k", [1], np.int64), outputs=2))
    for k in (5, 2**40, -1):
        assert "TopK" in preheat.try_run(m.save(path), m.feeds() | {"k": np.int64([k])}, status=2).stderr


def test_a_row_that_may_be_missing_broadcasts_where_it_is_there(interpreter, path):
    m = Model(18)
    m.keep(m.Add(m.Slice(m.input("x", [m.dim("n", 1, 5), 3]), [1], [2], [0]), m.weight(4, 3)))
    inputs = m.feeds(n=2)
    assert_matches(interpreter.run(m.save(path), inputs, m.dims), Oracle(path)(inputs))
    with pytest.raises(RefusedError, match="an axis that broadcasts"):
        interpreter.run(path, m.feeds(n=1), m.dims)


def test_squeeze_without_axes_keeps_every_count_but_one(preheat, path):
    m = Model(18)
    m.keep(m.Squeeze(m.NonZero(m.input("x", [3]))))
    oracle = Oracle(m.save(path))
    for x in ([0, 0, 0], [1, 0, 1]):
        assert_matches(preheat.run(path, {"x": np.float32(x)}), oracle({"x": np.float32(x)}))
    assert "Squeeze without axes" in preheat.try_run(path, {"x": np.float32([0, 1, 0])}, status=2).stderr

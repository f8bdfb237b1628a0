"""Subgraphs, functions, sizes that depend on the data, and sparse tensors, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from random_control import BOOL, FLOAT, INT64, branch, random_model, subgraph

from support.graphs import Model
from support.oracle import Oracle, assert_matches


def is_positive(m, x):
    return m.Greater(m.ReduceSum(x, keepdims=0), 0.0)


def branches(m):
    x, y = m.input("x", [m.dim("n", 1, 6), 4]), m.input("y", [3, 4])
    w = m.weight(4, 4)
    inner = lambda: [branch(m, is_positive(m, y), lambda: [m.Softmax(x)], lambda: [m.Concat(x, y, axis=0)]), y]  # noqa: E731
    both = branch(m, is_positive(m, x), lambda: [m.Relu(m.MatMul(x, w)), m.Neg(y)], inner, outputs=2)
    m.keep(*both, m.MatMul(both[0], w))
    # The sum needs n to be 3, but only in the calls that take its branch.
    has_three_rows = m.Equal(m.Gather(m.Shape(x), 0), 3)
    m.keep(branch(m, has_three_rows, lambda: [m.Add(x, y)], lambda: [m.Mul(x, x)]))
    m.keep(branch(m, m.Equal(m.Size(y), 12), lambda: [m.Flatten(y, axis=0)], lambda: [m.Abs(y)]))


def loops(m):
    x, rows = m.input("x", [4]), m.input("rows", [m.dim("n", 1, 5), 4])

    def count_up(i, go, total):
        after = m.Add(total, m.Gather(rows, i))
        return [go, after, m.Tanh(after)]

    counted = subgraph(m, count_up, INT64, BOOL, FLOAT)
    m.keep(*m.Loop(m.Gather(m.Shape(rows), 0), np.array(True), x, body=counted, outputs=2))

    def double(i, go, value):
        return [m.Less(m.ReduceMax(m.Abs(value), keepdims=0), 5.0), m.Add(value, value), value]

    m.keep(*m.Loop(4, np.array(True), x, body=subgraph(m, double, INT64, BOOL, FLOAT), outputs=2))

    def nested(i, go, value):
        inner = subgraph(m, lambda j, more, v: [more, m.Mul(m.Sin(v), x)], INT64, BOOL, FLOAT)
        return [go, m.Loop(i, np.array(True), m.Add(value, 1.0), body=inner)]

    m.keep(m.Loop(3, is_positive(m, x), x, body=subgraph(m, nested, INT64, BOOL, FLOAT)))


def scans(m):
    state, steps = m.input("state", [2, 3]), m.input("steps", [2, m.dim("n", 1, 5), 3])
    w = m.weight(3, 3)

    def step(h, forward, backward):
        after = m.Tanh(m.Add(m.MatMul(h, w), m.Sub(forward, backward)))
        return [after, after, m.ReduceSum(after, [1], keepdims=0)]

    options = {"scan_input_axes": [1, -2], "scan_input_directions": [0, 1], "scan_output_axes": [1, 0]}
    body = subgraph(m, step, FLOAT, FLOAT, FLOAT)
    m.keep(
        *m.Scan(state, steps, steps, body=body, num_scan_inputs=2, scan_output_directions=[0, 1], outputs=3, **options)
    )


def selections(m):
    x = m.input("x", [m.dim("n", 1, 100), 3])
    found = m.Transpose(m.NonZero(m.Greater(x, 1.0)))
    picked = m.GatherND(x, found)
    m.keep(found, m.Exp(picked), m.ConstantOfShape(m.Shape(picked)), m.NonZero(m.Greater(picked, 1.5)))
    rows = m.Compress(x, m.Greater(m.ReduceSum(x, [1], keepdims=0), 0.0), axis=0)
    m.keep(m.Softmax(m.MatMul(rows, m.weight(3, 5))), m.Compress(x, np.array([False, True])))


def uniques(m):
    few = m.input("few", [m.dim("n", 1, 150), 2], np.int64, low=-2, high=3)
    m.keep(*m.Unique(few, outputs=4), *m.Unique(few, axis=0, sorted=0, outputs=4))


def suppression(m):
    boxes = m.input("boxes", [2, m.dim("n", 1, 300), 4], low=0.5, high=4)
    scores = m.input("scores", [2, 2, "n"], low=0, high=1)
    m.keep(m.NonMaxSuppression(boxes, scores, [20], [0.3], [0.25]))
    m.keep(m.NonMaxSuppression(boxes, scores, [1000], [0.5], center_point_box=1))


@pytest.mark.parametrize("family", [branches, loops, scans, selections, uniques, suppression])
def test_matches_onnx_runtime(preheat, interpreter, path, family, target):
    model = Model(18)
    family(model)
    oracle = Oracle(model.save(path))
    preheat.call("build", path, "--target", target, *model.dim_flags())
    for sizes in [*model.sizes(3), *[{"n": 3}] * 5]:
        inputs = model.feeds(**sizes)
        expected = oracle(inputs)
        assert_matches(interpreter.run(path, inputs, model.dims), expected)
        assert_matches(preheat.run(path, inputs, "--target", target, "--require-hit", "--repeat", 1), expected)
    assert preheat.json("verify")["ok"]


def test_a_requirement_on_a_measured_size_is_checked_before_it_is_relied_on(preheat, path, target):
    m = Model(18)
    x = m.input("x", [4])
    m.output(m.Add(m.Compress(x, m.Greater(x, 0.0)), m.input("y", [m.dim("n", 2, 900)])), "sum")
    m.save(path)
    options = ("--target", target, *m.dim_flags())
    x = np.float32([1, -1, 2, 3])
    assert preheat.run(path, {"x": x, "y": np.float32([1, 1, 1])}, *options)["sum"].tolist() == [2, 3, 4]
    with pytest.raises(AssertionError, match=r"exit 2\n.*count of Compress_1=3.*Add_2"):
        preheat.run(path, {"x": x, "y": np.ones(900, np.float32)}, *options)


def test_a_loop_of_no_trips_gives_its_start_and_an_empty_stack(preheat, path):
    m = Model(18)
    body = subgraph(m, lambda i, go, value: [go, m.Neg(value), value], INT64, BOOL, FLOAT)
    last, stack = m.Loop(0, np.array(True), m.input("x", [2]), body=body, outputs=2)
    m.keep(last, stack)
    outputs = preheat.run(m.save(path), {"x": np.float32([1, 2])})
    assert outputs[last].tolist() == [1, 2] and outputs[stack].shape == (0, 2)


def test_a_counted_loop_whose_body_can_stop_it_is_refused(preheat, path):
    m = Model(18)
    body = subgraph(m, lambda i, go, value: [m.Less(i, 1), m.Neg(value)], INT64, BOOL, FLOAT)
    m.keep(m.Loop(4, None, m.input("x", [2]), body=body))
    assert "give it a condition input" in preheat.refusal("build", m.save(path))


def growing(m):
    rows = m.input("rows", [m.dim("n", 1, 40), 4])

    def append(i, go, seen):
        return [m.Less(m.ReduceSum(seen, keepdims=0), 9.0), m.Concat(seen, m.Gather(rows, m.Unsqueeze(i, [0])), axis=0)]

    body = subgraph(m, append, INT64, BOOL, FLOAT)
    m.keep(m.Loop(m.Gather(m.Shape(rows), 0), np.array(True), m.input("start", [1, 4]), body=body))


def bounded_by_its_condition(m):
    x = m.input("x", [m.dim("n", 1, 9), 4])
    count = m.Gather(m.Shape(x), 0)

    def step(i, go, done, value):
        return [m.Less(m.Add(done, 1), count), m.Add(done, 1), m.Sin(value)]

    m.keep(*m.Loop(2**63 - 1, np.array(True), 0, x, body=subgraph(m, step, INT64, BOOL, INT64, FLOAT), outputs=2))


def stacking_measured_sizes(m):
    x = m.input("x", [m.dim("n", 1, 3), 4], low=1, high=2)
    body = subgraph(m, lambda i, go: [go, m.NonZero(m.Gather(x, i))], INT64, BOOL)
    m.keep(m.Loop(m.Gather(m.Shape(x), 0), np.array(True), body=body))


def choosing_a_shape(m):
    x = m.input("x", [m.dim("n", 1, 3), 4])
    turned = lambda: [m.Concat([4], m.Shape(x, end=1), axis=0)]  # noqa: E731
    m.keep(m.Reshape(x, branch(m, is_positive(m, x), lambda: [m.Shape(x)], turned)))


@pytest.mark.parametrize("family", [growing, bounded_by_its_condition, stacking_measured_sizes, choosing_a_shape])
def test_sizes_pass_through_trips_and_branches(interpreter, path, family):
    model = Model(18)
    family(model)
    oracle = Oracle(model.save(path))
    for sizes in model.sizes(6):
        inputs = model.feeds(**sizes)
        assert_matches(interpreter.run(path, inputs, model.dims), oracle(inputs))


@pytest.mark.parametrize("seed", range(3))
def test_random_nests(preheat, path, seed):
    model = random_model(seed)
    oracle = Oracle(model.save(path))
    for sizes in model.sizes(4):
        inputs = model.feeds(**sizes)
        assert_matches(preheat.run(path, inputs, *model.dim_flags()), oracle(inputs))


def test_a_changed_subgraph_misses_and_is_named(preheat, tmp_path):
    def save(operator):
        m = Model(18)
        x = m.input("x", [2])
        m.keep(branch(m, is_positive(m, x), lambda: [m.node(operator, x, name="inner")], lambda: [x]))
        return m.save(tmp_path / "model.onnx")

    preheat.call("build", save("Abs"))
    preheat.call("run", save("Neg"), "--random-inputs", "--require-hit", status=3)
    assert "node inner" in preheat.json("explain", save("Neg"))["model_changes"]["structure"][0]["name"]


FUNCTIONS = """
<ir_version: 10, opset_import: ["" : 18, "mine" : 1]>
main (float[2, 3] x) => (float[2, 3] y, float[2, 3] z) {
  y = mine.Twice<slope = 0.5>(x)
  z = mine.Twice(x)
}
<domain: "mine", opset_import: ["" : 18, "mine" : 1]>
Twice <slope: float = 0.25> (a) => (c) {
  b = mine.Leak<alpha: float = @slope>(a)
  c = mine.CALLEE<alpha: float = @slope>(b)
}
<domain: "mine", opset_import: ["" : 18]>
Leak <alpha> (a) => (c) {
  w = Constant<value = float[3] {1, 2, 3}>()
  b = LeakyRelu<alpha: float = @alpha>(a)
  c = Mul(b, w)
}
"""


def test_functions_with_attributes_and_defaults(preheat, path):
    onnx.save(onnx.parser.parse_model(FUNCTIONS.replace("CALLEE", "Leak")), path)
    inputs = {"x": np.linspace(-2, 1, 6, dtype=np.float32).reshape(2, 3)}
    assert_matches(preheat.run(path, inputs), Oracle(path)(inputs))

    onnx.save(onnx.parser.parse_model(FUNCTIONS.replace("CALLEE", "Twice")), path)
    assert "does a function call itself?" in preheat.refusal("build", path)


def test_a_subgraph_that_takes_its_callers_values_into_a_function_is_refused(preheat, path):
    text = """
    <ir_version: 10, opset_import: ["" : 18, "mine" : 1]>
    main (float[2] x, bool flag) => (float[2] y) {
      a = Neg(x)
      y = mine.Either<side = reads_a () => (float[2] b) { b = Identity(a) }>(x, flag)
    }
    <domain: "mine", opset_import: ["" : 18]>
    Either <side> (a, flag) => (c) { c = If<then_branch: graph = @side, else_branch: graph = @side>(flag) }
    """
    onnx.save(onnx.parser.parse_model(text), path)
    assert "a subgraph that reads the caller's values" in preheat.refusal("build", path)


@pytest.mark.parametrize("indices", [[1, 5, 6], [[0, 1], [1, 2], [2, 0]], [1, 5, 9]])
def test_a_sparse_initializer_equals_its_dense_twin(preheat, path, indices):
    m = Model(18)
    m.output(m.MatMul(m.input("x", [2, 3]), "w"), "y")
    sparse, dense = m.proto(), m.proto()
    values = numpy_helper.from_array(np.float32([1.5, -2, 3]), "w")
    sparse.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [3, 3])
    )
    dense.graph.initializer.append(numpy_helper.from_array(np.float32([[0, 1.5, 0], [0, 0, -2], [3, 0, 0]]), "w"))
    inputs = m.feeds()
    onnx.save(dense, path)
    expected = preheat.run(path, inputs)["y"]
    onnx.save(sparse, path)
    if indices[-1] == 9:
        assert "indices of the sparse tensor 'w'" in preheat.refusal("build", path)
    else:
        assert preheat.run(path, inputs)["y"].tobytes() == expected.tobytes()

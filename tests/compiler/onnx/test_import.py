"""What the importer makes of a file, whatever its operators."""

import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from support.cli import ROOT
from support.graphs import Model
from support.interpreter import RefusedError
from support.oracle import Oracle, assert_matches


def primitives(graph_text):
    return re.findall(r"^%\d+ = (\w+)", graph_text, re.MULTILINE)


def dense_layer():
    m = Model()
    bias = m.Constant(value=numpy_helper.from_array(np.float32([1, 2, 3])))
    m.output(m.Relu(m.Add(m.MatMul(m.input("x", [2, 4]), m.weight(4, 3)), bias)), "y")
    return m


def test_shape_arithmetic_leaves_no_nodes(interpreter, path):
    m = Model()
    x = m.input("x", [m.dim("batch", 1, 8), m.dim("seq", 1, 64), 12])
    rows = m.ReduceProd(m.Slice(m.Shape(x), [0], [2]))
    m.keep(m.Reshape(x, m.Concat(m.Where(m.Equal(rows, -1), 1, rows), [-1], axis=0)))
    graph = interpreter.graph(m.save(path), m.dims)
    assert primitives(graph) == ["input", "view"]
    assert "[batch*seq, 12]" in graph
    assert "check" not in graph


@pytest.mark.parametrize("storage", ["raw", "floats", "external"])
def test_weights_stay_in_their_file(interpreter, path, storage):
    m = dense_layer()
    if storage == "floats":
        values = numpy_helper.to_array(m.initializers[0])
        m.initializers[0] = helper.make_tensor(m.initializers[0].name, TensorProto.FLOAT, values.shape, values.ravel())
    m.save(path, external_data="weights.bin" if storage == "external" else None)
    graph = interpreter.graph(path)
    assert primitives(graph).count("weight") == 2
    assert "copied weights: 0" in graph
    inputs = m.feeds()
    assert_matches(interpreter.run(path, inputs), Oracle(path)(inputs))


def test_graph_does_not_depend_on_weight_values(interpreter, path):
    def graph_with(value):
        m = Model()
        x = m.Mul(m.input("x", [2, 3]), [value])
        m.keep(m.Pad(x, [0, 1, 0, 1], [value]), m.Where(m.Less([value], 0.5), x, [value] * 3))
        return interpreter.graph(m.save(path))

    assert graph_with(0.0) == graph_with(1.0)


@pytest.mark.parametrize(
    "dtype", ["float16", "float64", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "bool"]
)
def test_typed_tensor_fields(interpreter, path, dtype):
    values = np.array([0, 1, -100, 77]).astype(dtype)
    m = Model()
    m.initializers.append(helper.make_tensor("c", helper.np_dtype_to_tensor_dtype(values.dtype), [4], values))
    m.output("c", "y")
    assert_matches(interpreter.run(m.save(path), {}), {"y": values})


def test_unsorted_nodes_in_a_long_chain(interpreter, path):
    m = Model()
    x = m.input("x", [3], np.int64)
    one = m.constant(1)
    for _ in range(20000):
        x = m.Add(x, one)
    m.output(x, "y")
    m.nodes.reverse()
    assert_matches(interpreter.run(m.save(path), {"x": np.arange(3)}), {"y": np.arange(3) + 20000})


def test_parts_of_a_newer_format_are_skipped(interpreter, path):
    m = dense_layer()
    inputs = m.feeds()
    expected = Oracle(m.save(path))(inputs)
    m.nodes[0].metadata_props.add(key="namespace", value="layer")
    m.initializers.append(TensorProto(name="unused", data_type=TensorProto.INT4, dims=[2], raw_data=b"\x12"))
    assert_matches(interpreter.run(m.save(path), inputs), expected)


def test_dims_that_must_be_equal_are_checked_at_each_call(interpreter, path):
    m = Model()
    m.keep(m.Add(m.input("a", [m.dim("n", 1, 4)]), m.input("b", [m.dim("k", 1, 4)]), name="sum"))
    inputs = m.feeds(n=3, k=3)
    assert_matches(interpreter.run(m.save(path), inputs, m.dims), Oracle(path)(inputs))
    with pytest.raises(RefusedError, match=r"node 'sum'.*must be equal: n and k"):
        interpreter.run(path, m.feeds(n=3, k=1), m.dims)


def test_sizes_that_would_change_an_operators_meaning_are_refused(interpreter, path):
    m = Model()
    x = m.input("x", [m.dim("n", 0, 4), m.dim("k", 1, 4), 1])
    m.keep(m.Squeeze(m.Transpose(x), name="drop"), m.Reshape(x, m.Gather(m.Shape(x), [1, 0]), name="swap"))
    inputs = m.feeds(n=2, k=3)
    assert_matches(interpreter.run(m.save(path), inputs, m.dims), Oracle(path)(inputs))
    with pytest.raises(RefusedError, match="node 'drop'"):
        interpreter.run(path, m.feeds(n=2, k=1), m.dims)
    del m.outputs[0], m.nodes[1]
    with pytest.raises(RefusedError, match="node 'swap'"):
        interpreter.run(m.save(path), m.feeds(n=0, k=3), m.dims)


def test_bound_input_decides_a_shape(interpreter, path):
    m = Model()
    m.output(m.Reshape(m.input("x", [6]), m.input("shape", [2], np.int64)), "y")
    x = np.arange(6, dtype=np.float32)
    outputs = interpreter.run(m.save(path), {"x": x}, bindings={"shape": np.array([3, -1])})
    assert_matches(outputs, {"y": x.reshape(3, 2)})


def test_operators_newer_than_onnx_runtime(interpreter, path):
    m = Model(29)
    x = m.input("x", [2, 3, 4], low=-0.9, high=3)
    m.output(m.Log1p(x), "log1p")
    m.output(m.Expm1(x), "expm1")
    m.output(m.SwiGLU(x, m.Neg(x), alpha=2.0), "swiglu")
    m.output(m.GeGLU(x, m.Neg(x), approximate="tanh"), "geglu")
    m.output(m.Mod(x, -0.75), "mod")
    m.output(m.Gemm(x, np.ones((3, 2), np.float32), transA=1), "gemm")
    m.output(m.CumProd(x, 1), "cumprod")
    v = m.feeds()["x"]
    gelu = 0.5 * v * (1 + np.tanh((2 / np.pi) ** 0.5 * (v + 0.044715 * v**3)))
    expected = {
        "log1p": np.log1p(v),
        "expm1": np.expm1(v),
        "swiglu": -v * v / (1 + np.exp(-2 * v)),
        "geglu": -v * gelu,
        "mod": v % -0.75,
        "gemm": v.swapaxes(1, 2) @ np.ones((3, 2), np.float32),
        "cumprod": np.cumprod(v, 1),
    }
    assert_matches(interpreter.run(m.save(path), {"x": v}), expected)


def test_documented_operators_are_the_supported_ones(interpreter, path):
    section = (ROOT / "docs/onnx.md").read_text().split("## Results by operator")[1]
    documented = set(re.findall(r"^\| (\w+) \| \d+ \| [1-9]", section, re.MULTILINE))
    documented |= set(re.findall(r"\w+", section.split("no case of their own:")[1].split(".")[0]))
    candidates = documented | {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ""}
    m = Model()
    for name in sorted(candidates):
        m.node(name)
    with pytest.raises(RefusedError) as refusal:
        interpreter.graph(m.save(path))
    assert candidates - set(re.findall(r"^  (\w+):", str(refusal.value), re.MULTILINE)) == documented

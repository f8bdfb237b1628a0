"""Bad and unsupported models get exit status 2 and a message with the cause and the fix."""

import io
import random
import zipfile

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import TensorProto
from operator_cases import FAMILIES
from specialist_cases import SPECIALIST_FAMILIES

from support.graphs import Model
from support.interpreter import RefusedError


def small_model():
    m = Model()
    m.output(m.Relu(m.MatMul(m.input("x", [2, 4]), m.weight(4, 300))), "y")
    return m


def zip_archive():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as contents:
        contents.writestr("archive/data.pkl", "")
    return archive.getvalue()


def assert_says(message, *phrases):
    for phrase in phrases:
        assert phrase in message


@pytest.mark.parametrize(
    ("contents", "phrases"),
    [
        (b"", ["empty"]),
        (b"<!DOCTYPE html>\n<html></html>\n", ["torch.onnx.export"]),
        (zip_archive(), ["zip", "torch.onnx.export"]),
        (safetensors.numpy.save({"w": np.zeros(3)}), ["safetensors", "torch.onnx.export"]),
        (small_model().proto().SerializeToString()[:-1000], ["truncated", "again"]),
    ],
    ids=["empty", "html", "zip", "safetensors", "truncated"],
)
def test_not_a_model(preheat, path, contents, phrases):
    path.write_bytes(contents)
    assert_says(preheat.refusal("build", path), "model.onnx", "not an ONNX model", *phrases)


def test_lfs_pointer(preheat, path):
    path.write_bytes(b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n")
    assert_says(preheat.refusal("build", path), "model.onnx", "Git LFS pointer", "git lfs pull")


def test_every_open_size_is_listed(preheat, path):
    m = Model()
    m.keep(m.input("ids", ["batch", "seq"]), m.input("image", [None, 3, "side length"]), m.input("any", None))
    message = preheat.refusal("build", m.save(path), "--dim", "seq=1..8")
    assert_says(message, "--dim batch=MIN..MAX --dim 'side length=MIN..MAX'", "--shape 'image=SIZEx3xside length'")
    assert_says(message, "--shape any=")
    assert "--dim seq" not in message


def test_shape_flag_names_axes(preheat, path):
    m = Model()
    m.output(m.Neg(m.input("x", [None, None])), "y")
    x = np.ones((2, 3), np.float32)
    outputs = preheat.run(m.save(path), {"x": x}, "--shape", "x=rowsx3", "--dim", "rows=1..4")
    np.testing.assert_array_equal(outputs["y"], -x)


def test_misspelt_dim(preheat, path):
    m = Model()
    m.keep(m.input("x", ["batch"]))
    assert_says(preheat.refusal("build", m.save(path), "--dim", "bacth=1..4"), "'bacth'", "'batch'")


def test_every_unsupported_operator_is_listed(preheat, path):
    m = Model()
    x = m.input("x", [4])
    m.keep(
        m.Bernoulli(x, name="first"),
        m.Bernoulli(x, name="second\x1b[2J"),
        m.Relu(x, name="third", domain="com.example"),
    )
    message = preheat.refusal("build", m.save(path))
    assert_says(message, "Bernoulli: 'first', 'second\\x1b[2J'", "com.example.Relu: 'third'")


def test_missing_or_short_data_file(preheat, path):
    small_model().save(path, external_data="weights.bin")
    data = path.with_name("weights.bin")
    data.write_bytes(data.read_bytes()[:-4])
    assert_says(preheat.refusal("build", path), "weights.bin", "truncated")
    data.unlink()
    assert_says(preheat.refusal("build", path), "weights.bin")


@pytest.mark.parametrize(
    ("key", "value", "phrase"),
    [
        ("location", "../weights.bin", "within the model's folder"),
        ("location", "/weights.bin", "within the model's folder"),
        ("offset", "-8", "offset or length"),
        ("offset", str(2**64 - 8), "has only 4800"),
        ("length", "16", "its shape needs 4800"),
    ],
)
def test_bad_external_data_record(interpreter, path, key, value, phrase):
    proto = onnx.load(small_model().save(path, external_data="weights.bin"), load_external_data=False)
    next(entry for entry in proto.graph.initializer[0].external_data if entry.key == key).value = value
    path.write_bytes(proto.SerializeToString())
    with pytest.raises(RefusedError, match=phrase):
        interpreter.graph(path)


@pytest.mark.parametrize(
    ("make", "phrases"),
    [
        (lambda m, x: m.Relu(x, slope=2.0, name="n"), ["attribute 'slope' is not supported"]),
        (lambda m, x: m.Relu(x, x, name="n"), ["input 1 ('x') is not supported"]),
        (lambda m, x: m.Relu(x, outputs=2, name="n")[1], ["output 1"]),
        (lambda m, x: m.Resize(x, None, None, [1, 2, 2], mode="area", name="n"), ["mode='area'"]),
        (lambda m, x: m.Dropout(x, 0.5, True, name="n"), ["at random"]),
        (lambda m, x: m.RNN(x, m.weight(1, 3, 5), m.weight(1, 3, 3), name="n"), ["its W", "5 and 4"]),
        (lambda m, x: m.Det(m.weight(65, 65), name="n"), ["longer than 64"]),
        (lambda m, x: m.Cast(x, to=TensorProto.FLOAT8E5M2, name="n"), ["float8e5m2"]),
        (lambda m, x: m.Reshape(x, m.input("shape", [2], np.int64), name="n"), ["--bind shape=FILE.npy"]),
        (lambda m, x: m.Reshape(x, [5, -1], name="n"), ["must be equal"]),
        (lambda m, x: m.Reshape(x, [-1, -2], allowzero=1, name="n"), ["no size below -1"]),
        (lambda m, x: m.MatMul(x, m.weight(3, 3), name="n"), ["4 and 3"]),
        (lambda m, x: m.Softmax(x, axis=3, name="n"), ["axis 3", "rank 3"]),
        (lambda m, x: m.Gather(x, [0, 4], axis=2, name="n"), ["an index must be at most 3"]),
        (lambda m, x: m.Add(x, "ghost", name="n"), ["nothing defines 'ghost'"]),
        (lambda m, x: m.Add(x, "Add_0_0", name="n"), ["depends on itself"]),
    ],
)
def test_node_is_named(interpreter, path, make, phrases):
    m = Model(19)
    m.keep(make(m, m.input("x", [1, 2, 4])))
    with pytest.raises(RefusedError) as refusal:
        interpreter.graph(m.save(path))
    assert_says(str(refusal.value), "model.onnx", "node 'n'", *phrases)


@pytest.mark.parametrize("opset", [0, 1000])
def test_opset_out_of_range(interpreter, path, opset):
    m = small_model()
    m.opset = opset
    with pytest.raises(RefusedError, match=f"opset {opset}"):
        interpreter.graph(m.save(path))


@pytest.mark.parametrize("seed", range(4))
def test_mangled_nodes_import_or_are_refused(interpreter, path, seed):
    """Any other end, a crash or an internal error, fails an assertion in the interpreter's driver."""
    draw = random.Random(seed)
    numbers = [-(2**63), -5, -2, -1, 0, 1, 2, 3, 7, 2**31, 2**63 - 1]
    refused = 0
    for _ in range(100):
        m = Model(draw.choice([7, 13, 21]))
        draw.choice(FAMILIES + SPECIALIST_FAMILIES)(m)
        m.input("unfed", [])
        node = draw.choice(m.nodes)
        lists = [attribute.ints for attribute in node.attribute if attribute.ints] + [node.input]
        values = [value.name for value in [*m.inputs, *m.initializers]]
        change = draw.randrange(4)
        if change == 0 and node.attribute:
            attribute = draw.choice(node.attribute)
            attribute.i = draw.choice(numbers)
            attribute.ints[:] = [draw.choice(numbers) for _ in attribute.ints]
        elif change == 1:
            del draw.choice(lists)[-1:]
        elif node.input:
            other = m.constant(draw.choices(numbers, k=draw.randint(1, 6))) if change == 2 else draw.choice(values)
            node.input[draw.randrange(len(node.input))] = other
        try:
            interpreter.graph(m.save(path), m.dims)
        except RefusedError:
            refused += 1
    assert 0 < refused < 100

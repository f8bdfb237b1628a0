"""The limits in docs/limits.md: past each one a model is refused cheaply, and below them costs stay in proportion."""

import resource
import subprocess

import numpy as np
import pytest

from support.cli import BINARY
from support.graphs import Model


def ints(*values):
    return np.array(values, np.int64)


def build_within(preheat, path, *flags, seconds, status=0):
    """Builds with little memory, and with a limit on processor time, which a busy machine does not use up."""

    def restrict():
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))

    command = [BINARY, "build", path, "--target", "cpu", *flags]
    result = subprocess.run(command, env=preheat.environment([]), capture_output=True, text=True, preexec_fn=restrict)
    assert result.returncode == status, result.stderr
    return result.stderr


def field(number, payload):
    """A protobuf field, for files that the onnx package cannot write."""
    length = bytes(len(payload) >> shift & 0x7F | (0x80 if shift < 28 else 0) for shift in range(0, 35, 7))
    return bytes([number << 3 | 2]) + length + payload


def save_graph(path, graph):
    path.write_bytes(b"\x08\x0a" + field(7, graph) + field(8, b"\x10\x11"))
    return path


def nested_ifs(depth):
    graph = b""
    for _ in range(depth):
        graph = field(1, field(4, b"If") + field(5, field(1, b"then_branch") + field(6, graph)))
    return graph


def test_too_many_nodes(preheat, tmp_path):
    # Parsed, these would take several GB.
    path = save_graph(tmp_path / "model.onnx", b"\x0a\x00" * 20_000_000)
    assert "has 20000000 nodes, and the limit is 1000000; split" in build_within(preheat, path, seconds=10, status=2)


@pytest.mark.parametrize(
    ("depth", "message"), [(30, "it has no outputs"), (31, "the limit is 30"), (5000, "the limit is 30")]
)
def test_nested_subgraphs(preheat, tmp_path, depth, message):
    path = save_graph(tmp_path / "model.onnx", nested_ifs(depth))
    assert message in build_within(preheat, path, seconds=5, status=2)


def gathered(m, table):
    return m.Gather(table, m.input("at", [4], np.int64, 0, 4))


def padded_many_dims(m):
    x = m.input("x", [m.dim(f"d{i}", 1, 2) for i in range(24)])
    return m.Reshape(m.Pad(x, ints(*[1] * 48)), ints(-1))


def squared_again_and_again(m):
    x = m.input("x", [m.dim("n", 0, 1)])
    for _ in range(60):
        x = m.Reshape(m.Mul(m.Unsqueeze(x, ints(1)), x), ints(-1))
    return x


def three_large_values_at_once(m):
    x = m.input("x", [m.dim("n", 1, 2**18), 2])
    square = m.MatMul(x, m.Transpose(x))
    powers = [square]
    for _ in range(5):
        powers.append(m.MatMul(powers[-1], square))
    for power in powers:
        x = m.MatMul(m.Transpose(power), m.MatMul(powers[-1], x))
    return x


TOO_LARGE = {
    "input-rank": (lambda m: m.Relu(m.input("x", [1] * 65)), "input 'x' has rank 65, and the limit is 64; merge"),
    "reshape-rank": (lambda m: m.Reshape(m.input("x", [1]), ints(*[1] * 200)), "rank 200, and the limit is 64"),
    "expand": (lambda m: m.Expand(m.input("x", [4]), ints(2**40, 4)), "4398046511104 elements, and the limit is 1 TiB"),
    "constant-of-shape": (lambda m: m.ConstantOfShape(ints(2**20, 2**20)), "the limit is 1 TiB; narrow"),
    "range": (lambda m: m.Range(0, 2**50, 1), "the limit is 1 TiB"),
    "overflow": (lambda m: m.ConstantOfShape(ints(2**40, 2**40)), "overflows 64 bits"),
    "folded-tile": (
        lambda m: gathered(m, m.Tile(m.weight(4), ints(2**30))),
        "folded to 4294967296 elements, and the limit is 268435456 more than the model's own 4; expand it less",
    ),
    "folded-matrix": (
        lambda m: m.MatMul(m.input("x", [1, 2**17]), m.Expand(m.weight(1, 1), ints(2**17, 2**17))),
        "the limit is 268435456",
    ),
    "formula-width": (padded_many_dims, "the limit is 4096; give some dims one size"),
    "formula-degree": (squared_again_and_again, "the limit is 4096"),
    "arena": (three_large_values_at_once, "bytes, and the limit is 1 TiB; give its dims smaller ranges"),
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_too_large(preheat, tmp_path, case):
    make, message = TOO_LARGE[case]
    model = Model()
    model.keep(make(model))
    path = model.save(tmp_path / "model.onnx")
    assert message in build_within(preheat, path, *model.dim_flags(), seconds=5, status=2)


# Each gives its result and the values that it must have, for x = X.
X = np.array([-3, -1, 2, 5], np.float32)


def chain(m, x):
    for _ in range(50_000):
        x = m.Abs(m.Neg(x))
    return x, np.abs(X)


def long_concat(m, x):
    addends = np.arange(20_000, dtype=np.float32).reshape(-1, 4)
    return m.Concat(*(m.Add(x, addend) for addend in addends), axis=0), (X + addends).ravel()


def chain_of_weights(m, x):
    w = m.constant(np.zeros(4, np.float32))
    for _ in range(10_000):
        w = m.Add(w, 1.0)
        x = m.Max(x, w)
    return x, np.full(4, 10_000)


def highest_rank(m, x):
    return m.Reshape(m.Transpose(m.Reshape(x, ints(2, *[1] * 62, 2))), ints(4)), X[[0, 2, 1, 3]]


def shuffles(m, x):
    """Their indices never cancel, and must be stored before they reach the limit on one formula."""
    counts = np.arange(210, dtype=np.float32).reshape(6, 35)
    x, expected = m.Add(m.ReduceMax(x), counts), X.max() + counts
    for shape in [(10, 21), (6, 35)] * 6:
        x, expected = m.Reshape(m.Transpose(x), ints(*shape)), expected.T.reshape(shape)
    return x, expected


@pytest.mark.parametrize("make", [chain, long_concat, chain_of_weights, highest_rank, shuffles])
def test_large_graphs_build_in_proportion(preheat, tmp_path, make):
    model = Model()
    result, expected = make(model, model.input("x", [4]))
    model.output(result, "y")
    path = model.save(tmp_path / "model.onnx")
    build_within(preheat, path, seconds=30)
    assert np.array_equal(preheat.run(path, {"x": X}, "--target", "cpu", "--require-hit")["y"], expected)


def test_shuffles_of_a_large_tensor_are_stored_before_their_indices_overflow(preheat, tmp_path):
    model = Model()
    x = model.input("x", [600, 3500])
    values = expected = np.arange(600 * 3500, dtype=np.float32).reshape(600, 3500)
    for shape in [(1000, 2100), (1400, 1500), (600, 3500)] * 4:
        x, expected = model.Transpose(model.Reshape(x, ints(*shape))), expected.reshape(shape).T
    model.output(x, "y")
    path = model.save(tmp_path / "model.onnx")
    assert np.array_equal(preheat.run(path, {"x": values}, "--target", "cpu")["y"], expected)


def test_huge_values_that_are_only_sampled_are_never_made(preheat, tmp_path):
    model = Model()
    x, weights = model.input("x", [4]), np.arange(4, dtype=np.float32)
    model.output(model.Slice(model.Range(0, 2**36, 1), ints(2**35), ints(2**35 + 2)), "range")
    model.output(model.Add(x, model.Slice(model.Tile(weights, ints(2**34)), ints(5), ints(9))), "tile")
    path = model.save(tmp_path / "model.onnx")
    build_within(preheat, path, seconds=5)
    outputs = preheat.run(path, {"x": np.zeros(4, np.float32)}, "--target", "cpu", "--require-hit")
    assert outputs["range"].tolist() == [2**35, 2**35 + 1]
    assert outputs["tile"].tolist() == [1, 2, 3, 0]


def test_a_constant_that_doubles_is_left_to_run_time(preheat, tmp_path):
    model = Model()
    table = model.weight(4)
    for _ in range(32):
        table = model.Concat(table, table, axis=0)
    model.keep(gathered(model, table))
    build_within(preheat, model.save(tmp_path / "model.onnx"), seconds=20)
    assert sum(path.stat().st_size for path in preheat.store.glob("*/blobs/**/*")) < 1 << 22

"""Attention as exporters spell it becomes one kernel, and what only resembles it keeps its meaning."""

from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto

from support.graphs import Model
from support.oracle import Oracle, assert_matches


def heads(m, name, length, count, size, dtype=np.float32):
    x = m.input(name, ["batch", length, count * size], dtype)
    return m.Transpose(m.Reshape(x, [0, 0, count, size]), perm=[0, 2, 1, 3])


def operands(m, size=24, value_size=40, dtype=np.float32):
    m.dim("batch", 1, 2), m.dim("seq", 1, 140), m.dim("keys", 1, 150)
    queries, keys = heads(m, "q", "seq", 2, size, dtype), heads(m, "k", "keys", 2, size, dtype)
    return queries, m.Transpose(keys, perm=[0, 1, 3, 2]), heads(m, "v", "keys", 2, value_size, dtype)


def padded(m):
    q, k, v = operands(m, 64, 80)
    mask = m.Where(m.input("mask", ["batch", 1, 1, "keys"], bool), 0.0, -1e4)
    result = m.MatMul(m.Softmax(m.Add(m.Div(m.MatMul(q, k), 7.0), mask)), v)
    m.keep(m.Tanh(m.Reshape(m.Transpose(result, perm=[0, 2, 1, 3]), [0, 0, -1])))


def rows_that_see_nothing(m, clears=True):
    q, k, v = operands(m, 5, 3)
    visible = m.And(m.input("mask", ["seq", "keys"], bool), m.input("rows", ["seq", 1], bool))
    weights = m.Softmax(m.Where(visible, m.MatMul(m.Mul(q, 0.6), m.Mul(k, 0.6)), -np.inf))
    m.keep(m.MatMul(m.Where(m.IsNaN(weights), 0.0, weights) if clears else weights, v))


def rows_of_nan(m):
    rows_that_see_nothing(m, clears=False)


def shared_keys(m):
    q = m.input("q", [m.dim("batch", 1, 2), 6, m.dim("seq", 1, 50), 16])
    k, v = (m.input(name, ["batch", 2, m.dim("keys", 1, 70), 16]) for name in "kv")

    def repeated(x):
        return m.Reshape(m.Expand(m.Unsqueeze(x, [2]), [1, 1, 3, 1, 1]), [0, 6, -1, 16])

    scores = m.Add(m.MatMul(q, m.Transpose(repeated(k), perm=[0, 1, 3, 2])), m.input("bias", [6, "seq", "keys"]))
    m.keep(m.MatMul(m.Softmax(scores), repeated(v)))


def causal_operator(m):
    q = m.input("q", [m.dim("batch", 1, 2), 4, m.dim("seq", 1, 70), 8])
    m.keep(m.Attention(q, *(m.input(name, ["batch", 2, "seq", 8]) for name in "kv"), is_causal=1, softcap=3.0))


def halves(m):
    q, k, v = operands(m, dtype=np.float16)
    weights = m.Softmax(m.Cast(m.MatMul(q, k), to=TensorProto.FLOAT))
    m.keep(m.MatMul(m.Cast(weights, to=TensorProto.FLOAT16), v))


def many_heads(m):
    """A GPU takes tall blocks of queries where there are enough, and otherwise splits the keys."""
    q = m.input("q", [48, m.dim("seq", 1, 70), 16])
    k, v = m.input("k", [48, 16, m.dim("keys", 1, 75)]), m.input("v", [48, "keys", 8])
    m.keep(m.MatMul(m.Softmax(m.Add(m.MatMul(q, k), m.input("bias", ["seq", "keys"]))), v))


def widest_heads(m):
    q = m.input("q", [m.dim("heads", 1, 48), m.dim("seq", 1, 33), 128], low=-1, high=1)
    k, v = (m.input(name, ["heads", m.dim("keys", 1, 37), 128], low=-1, high=1) for name in "kv")
    m.keep(m.MatMul(m.Softmax(m.MatMul(q, m.Transpose(k, perm=[0, 2, 1]))), v))


def decoding_step(m):
    """The first keys are hidden, so whole tiles and whole warps see nothing."""
    q = m.input("q", [2, 3, 32])
    k, v = (m.input(name, [2, m.dim("keys", 200, 400), 32]) for name in "kv")
    positions = m.Range(0, m.Squeeze(m.Shape(k, start=1, end=2)), 1)
    scores = m.Mul(m.MatMul(q, m.Transpose(k, perm=[0, 2, 1])), 0.2)
    m.keep(m.MatMul(m.Softmax(m.Where(m.Less(positions, 170), -np.inf, scores)), v))


def weights_are_an_output(m):
    q, k, v = operands(m)
    weights = m.Softmax(m.MatMul(q, k))
    m.keep(m.MatMul(weights, v), weights)


def along_the_queries(m):
    q, k = (m.input(name, [m.dim("n", 1, 20), 4]) for name in "qk")
    m.keep(m.MatMul(m.Softmax(m.MatMul(q, m.Transpose(k)), axis=0), k))


def weights_are_transposed(m):
    q, k = (m.input(name, [m.dim("n", 1, 20), 4]) for name in "qk")
    m.keep(m.MatMul(m.Transpose(m.Softmax(m.MatMul(q, m.Transpose(k)))), k))


def check(preheat, path, family, target, precision="f32"):
    """Gives the families of its kernels."""
    m = Model(23)
    family(m)
    oracle = Oracle(m.save(path))
    options = [] if precision == "f32" else ["--precision", precision]
    preheat.call("build", path, "--target", target, *options, *m.dim_flags(), "--tag", "model")
    for sizes in m.sizes(4 if precision == "f32" else 3):
        inputs = m.feeds(**sizes)
        assert_matches(preheat.run("model", inputs, "--target", target), oracle(inputs), precision)
    return [
        kernel["implementation"].split("-")[0] for kernel in preheat.json("inspect", "model")["variants"][0]["kernels"]
    ]


FUSED = [padded, rows_that_see_nothing, rows_of_nan, shared_keys, causal_operator, halves]
FUSED += [many_heads, widest_heads, decoding_step]


def assert_fused(kernels):
    assert kernels.count("attention") == 1 and "matmul" not in kernels and "row" not in kernels


@pytest.mark.parametrize("family", FUSED)
def test_no_scores_are_stored(preheat, path, family, target):
    assert_fused(check(preheat, path, family, target))


@pytest.mark.parametrize("precision", ["tf32", "f16", "bf16"])
@pytest.mark.parametrize("family", FUSED)
def test_tensor_cores_on_cuda(preheat, path, family, precision):
    assert_fused(check(preheat, path, family, "cuda", precision))


def test_wider_heads_stay_unfused_on_cuda(preheat, path):
    def family(m):
        q, k, v = operands(m, 8, 132)
        m.keep(m.MatMul(m.Softmax(m.MatMul(q, k)), v))

    assert "attention" not in check(preheat, path, family, "cuda")


def test_no_keys_give_zeros(preheat, path, target):
    m = Model(23)
    q, k, v = m.input("q", [3, 8]), m.input("k", [8, m.dim("keys", 0, 9)]), m.input("v", ["keys", 5])
    m.keep(m.MatMul(m.Softmax(m.MatMul(q, k)), v))
    preheat.call("build", m.save(path), "--target", target, *m.dim_flags(), "--tag", "model")
    [result] = preheat.run("model", m.feeds(keys=0), "--target", target).values()
    assert np.array_equal(result, np.zeros((3, 5)))


@pytest.mark.parametrize("level", ["cpu:x86-64-v2", "cpu:x86-64-v3"])
def test_narrower_vectors(preheat, path, level):
    if "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("needs an x86 CPU with AVX2")
    assert "attention" in check(preheat, path, padded, level)


@pytest.mark.parametrize("family", [weights_are_an_output, along_the_queries, weights_are_transposed])
def test_what_only_resembles_attention(preheat, path, family, target):
    assert "attention" not in check(preheat, path, family, target)

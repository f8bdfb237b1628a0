"""--library cublaslt, against ONNX Runtime: on the simulator's stand-in, or on a real GPU with the real library.

Matmuls are chosen by their ranges, so most of these are built large and run small.
"""

import ctypes
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from random_control import BOOL, FLOAT, INT64, branch, subgraph

from support.cli import BUILD, REAL_GPU, ROOT, SIMULATOR
from support.graphs import Model
from support.oracle import Oracle, assert_matches, mismatch
from support.steps import run_steps

CUDA = ("--target", "cuda")
LIBRARY = ("--library", "cublaslt")
SONAMES = ("libcublasLt.so.13", "libcublasLt.so.12")
on_the_simulator = pytest.mark.skipif(REAL_GPU, reason="it needs the stand-in")


def opens(name):
    try:
        return bool(ctypes.CDLL(name))
    except OSError:
        return False


@pytest.fixture(autouse=True)
def require_library():
    if REAL_GPU and not any(map(opens, SONAMES)):
        pytest.skip("this machine has no cuBLASLt on its library path")


def build(preheat, m, path, *options):
    """Tags it `model`, and gives what `inspect` says of it."""
    preheat.call("build", m.save(path), *CUDA, *m.dim_flags(), *options, "--tag", "model")
    return preheat.json("inspect", "model")["variants"][0]


def kinds_of(variant):
    """Of its launches, sorted: "bias" and "call" are the library's, and the rest are ours."""
    kinds = {kernel["name"]: kernel["implementation"].split("-")[0] for kernel in variant["kernels"]}
    for name in kinds:
        if name.startswith("cublaslt_"):
            kinds[name] = "bias" if "_add_" in name else "call"
    return sorted(kinds[launch["kernel"]] for launch in variant["launches"])


def assert_runs(preheat, m, path, sizes, precision="f32"):
    """All the sizes go through one context, with a graph and without."""
    oracle, feeds = Oracle(path), [m.feeds(**dims) for dims in sizes]
    for launcher in ("graph", "streams"):
        for inputs, outputs in zip(feeds, run_steps(preheat, "model", "cuda", feeds, launcher), strict=True):
            assert_matches(outputs, oracle(inputs), precision)


def rows(m, width=256, dtype=np.float32, name="x"):
    return m.input(name, [m.dim("n", 0, 4096), width], dtype)


def dense(m, x, depth=256, width=256, dtype=np.float32):
    product = m.MatMul(x, m.weight(depth, width, low=-0.1, high=0.1, dtype=dtype))
    return m.Add(product, m.weight(width, dtype=dtype))


ROWS = [{"n": n} for n in (3, 40, 41, 0, 1, 40)]


def odd_sizes(m):
    """No line is aligned, and the weights are padded."""
    x = rows(m, 131)
    m.keep(m.Gemm(x, m.weight(133, 131), m.weight(133), transB=1), m.MatMul(x, m.weight(131, 137)))
    return ["bias", "call"], ROWS


def epilogues(m):
    x = rows(m)
    hidden = dense(m, x)
    gelu = m.Mul(m.Mul(hidden, 0.5), m.Add(m.Erf(m.Div(hidden, 2**0.5)), 1.0))
    m.keep(m.Add(dense(m, gelu), x), m.Add(m.MatMul(x, m.weight(256, 256)), m.input("by_row", ["n", 1])))
    m.keep(m.Gemm(x, m.weight(256, 256), m.weight(256), alpha=0.5, beta=2.0))
    return ["call"] * 4 + ["map"] * 4, ROWS


def transposes(m):
    n, k = m.dim("n", 1, 512), m.dim("k", 1, 512)
    a, b, at, bt = m.input("a", [n, k]), m.input("b", [k, 300]), m.input("at", [k, n]), m.input("bt", [300, k])
    m.keep(*(m.Gemm(x, y, transA=int(x == at), transB=int(y == bt)) for x in (a, at) for y in (b, bt)))
    m.keep(m.MatMul(m.weight(512, 300), bt), m.Add(m.MatMul(a, m.input("c", [k, 300])), m.input("bias", [300])))
    return ["bias"] + ["call"] * 5, [{"n": 1, "k": 1}, {"n": 37, "k": 19}, {"n": 5, "k": 512}]


def batches(m):
    x = m.input("x", [m.dim("b", 1, 16), m.dim("n", 1, 512), 128])
    y = m.input("y", ["b", 128, 67])
    m.keep(m.Add(m.MatMul(x, y), m.weight(67)), m.MatMul(m.weight(513, 128), y), dense(m, x, 128, 70))
    m.keep(m.MatMul(m.input("z", [3, "n", 384]), m.weight(3, 384, 129)))
    return ["bias", "bias", "call", "call"], [{"b": 1, "n": 1}, {"b": 3, "n": 21}, {"b": 2, "n": 5}]


def slices(m):
    """The first starts 4 bytes past an alignment. The second has no contiguous line, so it is copied."""
    x = rows(m, 600)
    m.keep(m.MatMul(m.Slice(x, [1], [257], [1]), m.weight(256, 256)))
    m.keep(m.MatMul(m.Slice(x, [0], [512], [1], [2]), m.weight(256, 256)))
    return ["call", "call", "map"], ROWS


def heads(m):
    """Heads lie side by side, in the operand and in the result."""
    x = m.Transpose(m.Reshape(m.input("x", [m.dim("n", 1, 4096), 512]), [-1, 4, 128]), perm=[1, 0, 2])
    joined = m.Reshape(m.Transpose(m.MatMul(x, m.weight(4, 128, 64)), perm=[1, 0, 2]), [-1, 256])
    m.keep(m.MatMul(joined, m.weight(256, 128)))
    return ["call", "call"], [{"n": 1}, {"n": 33}]


def halves(m):
    hidden = dense(m, rows(m, dtype=np.float16), dtype=np.float16)
    m.keep(hidden, m.Relu(dense(m, hidden, dtype=np.float16)))
    return ["bias", "call", "map"], ROWS


def branches(m):
    x = rows(m)
    is_long = m.Greater(m.Gather(m.Shape(x), 0), 10)
    m.keep(branch(m, is_long, lambda: [m.Tanh(dense(m, x))], lambda: [m.Neg(x)]))
    return ["call", "map", "map"], ROWS


def loop(m):
    """Each trip reads further on, so its call is made anew while earlier trips are still queued."""
    x = m.input("x", [m.dim("trips", 1, 20), m.dim("n", 1, 1024), 256])
    weights = m.weight(256, 256, low=-0.1, high=0.1)

    def step(i, go, total):
        return [go, m.Add(m.MatMul(m.Gather(x, i), weights), m.Tanh(m.MatMul(total, weights)))]

    body = subgraph(m, step, INT64, BOOL, FLOAT)
    m.keep(m.Loop(m.Gather(m.Shape(x), 0), np.array(True), m.Gather(x, 0), body=body))
    return None, [{"trips": 3, "n": 2}, {"trips": 2, "n": 20}]


@pytest.mark.parametrize("write", [odd_sizes, epilogues, transposes, batches, slices, heads, halves, branches, loop])
def test_calls_match_onnx_runtime(preheat, path, write):
    m = Model()
    kinds, sizes = write(m)
    variant = build(preheat, m, path, *LIBRARY)
    assert variant["requires"] == ["cublaslt"]
    assert kinds_of(variant) == kinds or (kinds is None and "matmul" not in kinds_of(variant))
    assert_runs(preheat, m, path, sizes)


@pytest.mark.parametrize("precision", ["tf32", "f16", "bf16"])
def test_precision_rounds_the_operands_once(preheat, path, precision):
    m = Model()
    x = rows(m)
    m.keep(dense(m, x), dense(m, x))
    variant = build(preheat, m, path, *LIBRARY, "--precision", precision)
    assert kinds_of(variant) == ["bias", "bias"] + ([] if precision == "tf32" else ["map"])
    assert f"matmul-cublaslt-{precision}" in {kernel["implementation"] for kernel in variant["kernels"]}
    assert_runs(preheat, m, path, ROWS, precision)
    if not REAL_GPU:  # the real library may decline to round to tf32
        inputs = m.feeds(n=8)
        for name, expected in Oracle(path)(inputs).items():
            assert mismatch(preheat.run("model", inputs, *CUDA)[name], expected, 1e-5)


def test_a_model_of_halves_can_multiply_in_f32(preheat, path):
    m = Model()
    m.keep(dense(m, rows(m, 512, np.float16), 512, 512, np.float16))
    assert kinds_of(build(preheat, m, path, *LIBRARY, "--precision", "f32")) == ["call", "map", "map"]
    assert_runs(preheat, m, path, ROWS[:2])


def test_a_full_size_run_with_its_trace(preheat, path):
    m = Model()
    m.keep(dense(m, m.input("x", [256, 512]), 512, 512))
    variant = build(preheat, m, path, *LIBRARY)
    assert kinds_of(variant) == ["bias"] and variant["launches"][0]["flops"] == 2 * 256 * 512 * 512
    assert variant["arena_bytes"] in (4 << 20, 32 << 20), "the workspace"
    assert re.search(r"requires +cublaslt", preheat.call("inspect", "model").stdout)
    inputs = m.feeds()
    for options in (["--repeat", "2"], ["--no-graph"], ["--trace", "trace.json"]):
        assert_matches(preheat.run("model", inputs, *CUDA, *options), Oracle(path)(inputs))
    assert variant["launches"][0]["kernel"] in (preheat.folder / "trace.json").read_text()


def test_a_growing_state_is_read_where_it_lies(preheat, path):
    m = Model()
    x = m.input("x", [2, m.dim("n", 1, 512), 128])
    keys = m.Concat(m.input("past", [2, 128, m.dim("held", 0, 512)]), m.Transpose(x, perm=[0, 2, 1]), axis=2)
    m.output(keys, "present"), m.output(m.MatMul(x, keys), "y")
    variant = build(preheat, m, path, *LIBRARY, "--state", "present=past")
    assert kinds_of(variant) == ["call", "update"]
    steps, past = [{"x": m.feeds(n=n, held=0)["x"]} for n in (20, 1, 3)], np.zeros((2, 128, 0), np.float32)
    for inputs, outputs in zip(steps, run_steps(preheat, "model", "cuda", steps), strict=True):
        expected = Oracle(path)(inputs | {"past": past})
        past = expected["present"]
        assert_matches(outputs, {"y": expected["y"], "past": past})


def test_relu_keeps_a_nan(preheat, path):
    m = Model()
    m.keep(m.Relu(dense(m, rows(m))))
    build(preheat, m, path, *LIBRARY)
    inputs = m.feeds(n=2)
    inputs["x"][0, 0] = np.nan
    (result,) = preheat.run("model", inputs, *CUDA).values()
    assert np.isnan(result[0]).all() and not np.isnan(result[1]).any()


def without_the_library(preheat):
    """An environment in which both of its names lead to a file that cannot be opened."""
    folder = preheat.folder / "broken"
    folder.mkdir()
    for name in SONAMES:
        (folder / name).touch()
    rest = preheat.environment(["cuda"]).get("LD_LIBRARY_PATH")
    return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(folder), rest]))}


def test_only_running_needs_the_library(preheat, path):
    m, env = Model(), without_the_library(preheat)
    m.keep(dense(m, rows(m)))
    preheat.call("build", m.save(path), *CUDA, *m.dim_flags(), *LIBRARY, "-o", "model.heat", env=env)
    message = preheat.try_run("model.heat", m.feeds(n=2), *CUDA, status=1, env=env).stderr
    for words in ("requires cuBLASLt", "libcublasLt.so.12", "LD_LIBRARY_PATH", "without --library cublaslt"):
        assert words in message


@on_the_simulator
def test_the_library_of_cuda_12_serves_too(preheat, path):
    m, env = Model(), without_the_library(preheat)
    m.keep(dense(m, rows(m)))
    build(preheat, m, path, *LIBRARY)
    (preheat.folder / "broken" / SONAMES[1]).write_bytes((SIMULATOR / SONAMES[0]).read_bytes())
    inputs = m.feeds(n=2)
    assert_matches(preheat.run("model", inputs, *CUDA, env=env), Oracle(path)(inputs))


def test_a_program_with_nothing_worth_a_call_is_the_plain_one(preheat, path):
    m, env = Model(), without_the_library(preheat)
    m.keep(dense(m, m.input("small", [64, 256])), dense(m, rows(m, 1024), 1024, 32))
    m.keep(m.Tanh(dense(m, rows(m, 64, name="shallow"), 64, 512)))
    m.keep(m.MatMul(m.input("a", [512, m.dim("maybe_none", 0, 512)]), m.input("b", ["maybe_none", 512])))

    def blobs():
        return {file.name for file in preheat.store.glob("*/blobs/**/*")}

    build(preheat, m, path)
    plain = blobs()
    assert build(preheat, m, path, *LIBRARY)["requires"] == [] and plain and blobs() == plain
    preheat.run("model", m.feeds(n=1, maybe_none=0), *CUDA, env=env)


@on_the_simulator
def test_the_graph_is_made_again_only_when_a_call_changes_form(preheat, path, monkeypatch):
    m = Model()
    m.keep(dense(m, rows(m)), m.Relu(m.input("other", [m.dim("unrelated", 1, 9)])))
    build(preheat, m, path, *LIBRARY)
    monkeypatch.setenv("PREHEAT_GPUSIM_COUNTS", str(preheat.folder / "counts.json"))

    def counts(*sizes):
        run_steps(preheat, "model", "cuda", [m.feeds(n=n, unrelated=unrelated) for n, unrelated in sizes])
        counted = json.loads((preheat.folder / "counts.json").read_text())
        return counted["cuStreamBeginCapture"], counted["cuGraphInstantiateWithFlags"]

    assert counts((20, 1), (20, 1), (20, 2)) == (1, 1)
    assert counts((20, 1), (30, 1)) == (2, 1)
    assert counts((20, 1), (2, 1)) == (2, 2)


def test_our_declarations_are_those_of_the_real_header(tmp_path):
    cache = BUILD / "CMakeCache.txt"
    found = cache.exists() and re.search("PREHEAT_CUDA_INCLUDE_DIR:PATH=(.*)", cache.read_text())
    if not found or not (Path(found[1]) / "cublasLt.h").exists():
        pytest.skip("the CUDA headers that this build found do not include cublasLt.h")
    source = Path(__file__).with_name("cublaslt_declarations.cu")
    library = next(Path(found[1]).parent.glob("lib*/libcublasLt.so.1[23]"))
    flags = ["-std=c++20", f"-I{ROOT / 'src'}", f"-I{ROOT / 'tests'}", "-isystem", found[1]]
    flags += [f"-Wl,-rpath,{library.parent},--no-as-needed"]
    subprocess.run([os.getenv("CXX", "c++"), *flags, library, "-xc++", source, "-o", tmp_path / "check"], check=True)
    subprocess.run([tmp_path / "check"], check=True)

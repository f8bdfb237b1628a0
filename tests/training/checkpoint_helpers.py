"""A small classifier to train, and the ways in which tests drive it."""

import json
import subprocess
import sys
import textwrap

import numpy as np
from onnx import numpy_helper
from safetensors.numpy import save_file

from support.cli import BUILD
from support.graphs import Model
from support.mpi import mpirun

WIDTH, HIDDEN, CLASSES = 8, 16, 4
SHAPES = {"up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH), "middle": (WIDTH, WIDTH), "head": (WIDTH, CLASSES)}
ADAMW = {
    "loss": {"type": "cross_entropy", "output": "logits"},
    "trainable": [*SHAPES, "bias"],
    "optimizer": {"type": "adamw"},
}
SGD = ADAMW | {"optimizer": {"type": "sgd"}}
CPU = ("--target", "cpu")
BATCH = ("--dim", "batch=8")


def classifier(dropout=False, dtype=np.float32):
    """Its initializer `frozen` is not trained."""
    model = Model()

    def weight(name, *shape):
        model.initializers.append(numpy_helper.from_array(model.random.uniform(-0.5, 0.5, shape).astype(dtype), name))
        return name

    def product(x, name):
        return model.MatMul(x, weight(name, *SHAPES[name]))

    x = model.Mul(model.input("x", ["batch", WIDTH], dtype), weight("frozen", WIDTH))
    x = model.Tanh(model.Add(product(x, "up"), weight("bias", HIDDEN)))
    if dropout:
        x = model.Dropout(x, 0.25, np.array(True))
    model.output(product(model.Tanh(product(model.Tanh(product(x, "down")), "middle")), "head"), "logits")
    return model


def initializers(proto):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}


def batch(seed=0, rows=8):
    random = np.random.default_rng(seed)
    return {
        "x": random.normal(size=(rows, WIDTH)).astype(np.float32),
        "labels": random.integers(CLASSES, size=rows),
        "learning_rate": np.array(0.02, np.float32),
    }


def furnish(preheat, model=None, settings=ADAMW):
    """Writes model.onnx, train.json and batch.safetensors."""
    (model or classifier()).save(preheat.folder / "model.onnx")
    (preheat.folder / "train.json").write_text(json.dumps(settings))
    save_file(batch(), preheat.folder / "batch.safetensors")


def build(preheat, *options, tag="step"):
    return preheat.json("build", "model.onnx", "--train", "train.json", *options, "--tag", tag)["variants"][0]


def take_steps(preheat, *options, tag="step", **keywords):
    return preheat.json("run", tag, "--inputs", "batch.safetensors", *options, **keywords)


def assert_same_tensors(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name], err_msg=name, strict=True)


PRELUDE = f"""
import os, sys
import numpy as np
import preheat
rank = int(os.getenv("OMPI_COMM_WORLD_RANK", "0"))
def batch(seed=0, rows=8):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, {WIDTH})).astype(np.float32)
    return dict(x=x, labels=random.integers({CLASSES}, size=rows), learning_rate=0.02)
def refusal(call, *arguments):
    try:
        call(*arguments)
    except preheat.Error as error:
        return str(error)
    raise AssertionError("nothing was refused")
"""
PYTHON = {"PYTHONPATH": str(BUILD / "python"), "OPENBLAS_NUM_THREADS": "1"}


def run_job(preheat, code, target="cpu", ranks=1, status=0, env=None):
    """Runs Python after the prelude, where `target` is defined."""
    (preheat.folder / "job.py").write_text(f"{PRELUDE}target = {target!r}\n{textwrap.dedent(code)}")
    words = [sys.executable, "job.py", target]
    variables = PYTHON | {"PREHEAT_GPUSIM_DEVICE_COUNT": str(ranks)} | (env or {})
    if ranks > 1:
        return mpirun(preheat, (ranks, *words), status=status, env=variables)
    variables = preheat.environment(words) | variables
    result = subprocess.run(words, env=variables, cwd=preheat.folder, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result

"""What the tests of jobs share."""

import sys
import textwrap

import numpy as np

from support.cli import BUILD
from support.graphs import Model
from support.mpi import mpirun

CPU = ("--target", "cpu")
BATCH = ("--dim", "batch=2..8")
WIDTH = 256
LAYER_BYTES = WIDTH * WIDTH * 4


def save_mlp(path):
    model = Model()
    x = model.input("x", ["batch", WIDTH])
    for _ in range(2):
        x = model.Tanh(model.MatMul(x, model.weight(WIDTH, WIDTH, low=-0.1, high=0.1)))
    model.output(x, "y")
    return model.save(path)


def rows(count):
    return {"x": np.linspace(-1, 1, count * WIDTH, dtype=np.float32).reshape(count, WIDTH)}


PRELUDE = f"""
import os, sys, time
import numpy as np
import preheat
rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
def rows(count): return np.linspace(-1, 1, count * {WIDTH}, dtype=np.float32).reshape(count, {WIDTH})
def refusal(call, kind=preheat.Error):
    try:
        call()
    except kind as error:
        return str(error)
    raise AssertionError("nothing was refused")
"""


def run_python(preheat, code, status=0, env=None):
    """On two ranks, after the prelude."""
    (preheat.folder / "job.py").write_text(PRELUDE + textwrap.dedent(code))
    variables = {"PYTHONPATH": str(BUILD / "python"), "OPENBLAS_NUM_THREADS": "1"} | (env or {})
    return mpirun(preheat, (2, sys.executable, "job.py"), status=status, env=variables)

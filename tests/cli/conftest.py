import shutil

import pytest
from cli_helpers import BATCH, CPU, GPU, GatedCompiler, save_dense

from support.cli import Preheat


@pytest.fixture(scope="session")
def stock(tmp_path_factory):
    preheat = Preheat(tmp_path_factory.mktemp("stock"))
    save_dense(preheat.folder / "dense.onnx")
    save_dense(preheat.folder / "tuned.onnx", seed=1)
    save_dense(preheat.folder / "split.onnx", seed=2, external_data="split.data")
    preheat.call("build", "dense.onnx", *CPU, *GPU, *BATCH, "--tag", "dense", "-o", "dense.heat")
    preheat.call("build", "tuned.onnx", *CPU, *BATCH)
    preheat.call("build", "split.onnx", *CPU, *GPU, *BATCH)
    preheat.call("stats", "--reset")
    return preheat.folder


@pytest.fixture
def stocked(preheat, stock):
    """`preheat`, in a folder with three models of one graph that are built for batch=1..8.

    dense.onnx   for the CPU and sm_80, tagged `dense`, and packaged as dense.heat
    tuned.onnx   for the CPU
    split.onnx   for the CPU and sm_80, with its weights in split.data
    """
    shutil.copytree(stock, preheat.folder, dirs_exist_ok=True)
    return preheat


@pytest.fixture
def compiler(tmp_path):
    gated = GatedCompiler(tmp_path)
    yield gated
    gated.open()

import shutil

import pytest
from rank_helpers import BATCH, CPU, save_mlp

from support.cli import Preheat


@pytest.fixture(scope="session")
def built_for_ranks(tmp_path_factory):
    preheat = Preheat(tmp_path_factory.mktemp("ranks"))
    save_mlp(preheat.folder / "mlp.onnx")
    for tag, options in {"one": (), "data": ("--mesh", "data=2"), "pipe": ("--stages", "2")}.items():
        preheat.call("build", "mlp.onnx", *CPU, *BATCH, *options, "--tag", tag)
    return preheat.folder


@pytest.fixture
def ranked(built_for_ranks, preheat):
    """A store with mlp.onnx as `one`, for one device, and as `data` and `pipe`, for two ranks."""
    shutil.copytree(built_for_ranks, preheat.folder, dirs_exist_ok=True)
    return preheat

"""The simulator's mma and ldmatrix fragment maps against CuTe's, so that it and the generator share no mistake."""

import os
import re
import subprocess
from importlib.metadata import distribution
from pathlib import Path

import pytest

from support.cli import BUILD

HERE = Path(__file__).parent


@pytest.mark.models
def test_fragment_maps_agree_with_cute(tmp_path):
    cutlass = distribution("nvidia-cutlass").locate_file("cutlass_library/source/include")
    [cuda] = re.findall(r"PREHEAT_CUDA_INCLUDE_DIR:PATH=(.*)", (BUILD / "CMakeCache.txt").read_text())
    if not (Path(cuda) / "crt").exists():
        pytest.skip("CuTe needs the headers of a whole CUDA Toolkit")
    includes = [f"-I{folder}" for folder in (HERE.parent, cutlass, cuda, f"{cuda}/cccl")]
    compiler = [os.environ.get("CXX", "c++"), "-std=c++17", "-w", *includes]
    subprocess.run([*compiler, "-x", "c++", HERE / "cute_check.cu", "-o", tmp_path / "check"], check=True)
    result = subprocess.run([tmp_path / "check"], capture_output=True, text=True)
    assert result.stdout == "2240 cells compared, 0 wrong\n"

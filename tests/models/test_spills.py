"""No kernel of a real model keeps registers in local memory, by the log of NVIDIA's assembler."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from architectures import ARCHITECTURES

import zoo
from support.cli import dim_flags

pytestmark = pytest.mark.models

# Wide enough that each kernel holds all its schedules.
RANGES = {"batch": "1..8", "seq": "1..512", "past": "0..2047", "total": "1..2048"}


def model_and_dims(name):
    if name not in ARCHITECTURES:
        return zoo.model_path(name), zoo.build_options(name)
    path = zoo.FOLDER / name / "model.onnx"
    if not path.exists():
        if zoo.RANDOM_WEIGHTS:
            pytest.skip("needs the published model, and PREHEAT_RANDOM_MODELS=1 asks for no downloads")
        subprocess.run([sys.executable, Path(__file__).with_name("make_architectures.py"), "--full", name], check=True)
    return path, dim_flags(**{dim: RANGES[dim] for dim in ARCHITECTURES[name][1].dims()})


@pytest.mark.parametrize("precision", ["f32", "f16"])
@pytest.mark.parametrize("name", ["resnet50", "mobilenet-v3", "minilm", "bert-base", "vit", "llama"])
def test_no_kernel_spills_on_sm_90(preheat, name, precision):
    path, dims = model_and_dims(name)
    preheat.call("build", path, "--target", "cuda:sm_90", "--precision", precision, *dims, "--tag", "model")
    [variant] = preheat.json("inspect", "model")["variants"]
    shutil.rmtree(preheat.store)  # pytest keeps its folders, and this one is large
    assert {kernel["name"]: kernel["spill_bytes"] for kernel in variant["kernels"] if kernel.get("spill_bytes")} == {}

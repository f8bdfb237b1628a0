"""A program on other machines than its builder's."""

import platform
import shutil
import subprocess

import pytest
from cli_helpers import BATCH, CPU, assert_runs_as, rows, save_input
from safetensors.numpy import load_file

from support.cli import BINARY, REAL_GPU
from support.oracle import Oracle, assert_matches

simulated = pytest.mark.skipif(REAL_GPU, reason="needs the simulator's settings")
ON_GPU = ("run", "dense", "--random-inputs", "--target", "cuda")


@simulated
def test_one_program_runs_on_any_ordinal(stocked):
    env = {"PREHEAT_GPUSIM_DEVICE_COUNT": "4"}
    for device in (0, 3):
        assert_runs_as(stocked, "dense.onnx", "dense.onnx", "--device", device, target="cuda", env=env)
    assert "from 0 to 3" in stocked.call(*ON_GPU, "--device", 4, env=env, status=2).stderr


@simulated
@pytest.mark.parametrize(("version", "found"), [("11080", "CUDA 11.8"), ("12040", "CUDA 12.4")])
def test_an_old_driver_is_named_with_the_one_needed(stocked, version, found):
    if (
        found == "CUDA 12.4"
        and "release 12" in stocked.json("inspect", "dense", *ON_GPU[3:])["variants"][0]["toolchain"]
    ):
        pytest.skip("this NVRTC's code runs on that driver")
    env = stocked.environment(["cuda"]) | {"PREHEAT_GPUSIM_DRIVER_VERSION": version}
    for command in (ON_GPU, ON_GPU[:3]):  # and never a silent run on the CPU
        message = stocked.call(*command, env=env, status=1).stderr
        assert f"driver supports {found}, and" in message and "needs CUDA 1" in message
    assert_runs_as(stocked, "dense", "dense.onnx", env=env)


@pytest.fixture
def run_without_avx512(stocked):
    """Valgrind's CPU has no AVX-512, and raises SIGILL for it."""
    if platform.machine() != "x86_64" or not shutil.which("valgrind"):
        pytest.skip("needs valgrind on x86-64")

    def run(reference):
        files = (*save_input(stocked.folder, "x", rows(3)["x"]), "--outputs", "y.safetensors")
        command = ["valgrind", "-q", "--tool=none", BINARY, "run", reference, *CPU, *files]
        return subprocess.run(command, env=stocked.environment([]), cwd=stocked.folder, capture_output=True, text=True)

    return run


def test_a_cpu_that_lacks_a_feature_gets_another_variant_or_a_refusal(stocked, run_without_avx512):
    newest, oldest = ("--target", "cpu:x86-64-v4"), ("--target", "cpu:x86-64-v2")
    stocked.call("build", "dense.onnx", *newest, *oldest, *BATCH, "--tag", "both")
    assert "on cpu:x86-64-v2" in run_without_avx512("both").stdout
    assert_matches(load_file(stocked.folder / "y.safetensors"), Oracle(stocked.folder / "dense.onnx")(rows(3)))
    stocked.call("export", "both", *newest, "-o", "newest.heat")
    refused = run_without_avx512("newest.heat")
    assert refused.returncode == 3 and "built cpu:x86-64-v4, wanted one that runs on cpu:x86-64-v" in refused.stderr

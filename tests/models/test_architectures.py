"""A sample of architectures against ONNX Runtime: tiny ones on each target, and the published ones on the CPU."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from architectures import ARCHITECTURES, TINY_FOLDER

import zoo
from support.cli import dim_flags
from support.oracle import Oracle, assert_matches


def build(preheat, path, inputs, target):
    ranges = dim_flags(**{dim: f"{least}..{greatest}" for dim, (least, greatest) in inputs.dims().items()})
    preheat.call("build", path, "--target", target, *ranges, "--tag", "model")


def check(preheat, path, inputs, target):
    """One program serves every size: a decoder's prompt, which has an empty past, and the steps that go on from it."""
    build(preheat, path, inputs, target)
    oracle = Oracle(path)
    for batch, lengths in [(2, [6, 1, 3] if inputs.cache else [24]), (1, [1])]:
        past, cache = 0, {}
        for seq in lengths:
            sample = inputs.sample(batch, seq, past) | cache
            outputs = preheat.run("model", sample, "--target", target)
            assert_matches(outputs, oracle(sample))
            past, cache = past + seq, {f"past.{part}": outputs[f"present.{part}"] for part in inputs.cached()}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_tiny(preheat, name, target):
    check(preheat, TINY_FOLDER / f"{name}.onnx", ARCHITECTURES[name][0], target)


@pytest.mark.models
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_full_size_matches_on_the_cpu_and_builds_for_sm_90(preheat, name):
    path, inputs = zoo.FOLDER / name / "model.onnx", ARCHITECTURES[name][1]
    if not path.exists():
        if zoo.RANDOM_WEIGHTS:
            pytest.skip("needs the published weights, and PREHEAT_RANDOM_MODELS=1 asks for no downloads")
        subprocess.run([sys.executable, Path(__file__).with_name("make_architectures.py"), "--full", name], check=True)
    check(preheat, path, inputs, "cpu")
    shutil.rmtree(preheat.store)  # pytest keeps its folders, and this one is large
    build(preheat, path, inputs, "cuda:sm_90")
    assert [variant["target"] for variant in preheat.json("inspect", "model")["variants"]] == ["cuda:sm_90"]
    shutil.rmtree(preheat.store)

"""Every release opens the store and the package in tests/fixtures/format-1. Nothing here runs the compiler."""

import hashlib
import platform
import re
import shutil

import pytest
from cli_helpers import listed, short_names
from safetensors.numpy import load_file

from support.cli import ROOT
from support.oracle import assert_matches

FIXTURES = ROOT / "tests/fixtures/format-1"
TAG = "team/tiny"
OLD, NEW = ["old cpu", "old cuda"], ["new cpu", "new cuda"]


@pytest.fixture
def released(preheat):
    shutil.copytree(FIXTURES, preheat.folder, dirs_exist_ok=True)
    return preheat


def assert_gives(preheat, reference, name, target):
    if target == "cpu" and platform.machine() != "x86_64":
        pytest.skip("the fixture's CPU code is for x86-64")
    outputs = preheat.run(reference, load_file(FIXTURES / "inputs.safetensors"), "--target", target)
    assert_matches(outputs, load_file(FIXTURES / f"{name}.outputs.safetensors"))


def test_the_files_are_as_they_were_made():
    files = {str(path.relative_to(FIXTURES)): path.read_bytes() for path in FIXTURES.rglob("*") if path.is_file()}
    recorded = dict(reversed(line.split("  ")) for line in files.pop("SHA256SUMS").decode().splitlines())
    assert {name: hashlib.sha256(data).hexdigest() for name, data in files.items()} == recorded
    assert [name for name, data in files.items() if re.search(rb"/(tmp|home|root|usr|opt|var)/", data)] == []


def test_the_store_opens_and_verifies(released):
    result = released.json("verify")
    assert result["ok"] and (result["variants"], result["tags"]) == (4, 1)
    assert listed(released, TAG) == listed(released, "new.onnx") == NEW
    assert listed(released, "--untagged") == listed(released, "old.onnx") == OLD
    assert listed(released, "--pinned") == ["old cpu"]
    for variant in released.json("inspect", TAG)["variants"]:
        assert variant["target"] in ("cpu:x86-64-v2", "cuda:sm_80")
        assert variant["inputs"] == [{"name": "x", "dtype": "f32", "shape": ["batch", 2]}]
        assert len(variant["launches"]) > 1 and variant["arena_bytes"] > 0
    assert short_names(released.json("gc", "--max-size", "0")["removed"]) == [*NEW, "old cuda"]


def test_the_tag_runs_and_rolls_back(released, target):
    assert_gives(released, TAG, "new", target)
    released.call("tag", TAG, "--rollback")
    assert_gives(released, TAG, "old", target)


def test_the_package_runs_in_place_and_once_imported(released, target):
    shutil.rmtree(released.store)
    assert_gives(released, "new.heat", "new", target)
    assert_gives(released, released.json("import", "new.heat")["manifest"], "new", target)
    assert released.json("verify")["ok"]


def test_each_export_gives_the_packages_bytes(released):
    released.call("import", "new.heat", "--tag", TAG, "--cache", "imported")
    for store in ("store", "imported"):
        released.call("export", TAG, "-o", f"{store}.heat", "--cache", store)
        assert (released.folder / f"{store}.heat").read_bytes() == (FIXTURES / "new.heat").read_bytes()

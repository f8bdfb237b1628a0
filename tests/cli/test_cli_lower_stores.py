"""Read-only stores under the writable one."""

import shutil

import pytest
from cli_helpers import BATCH, CPU, assert_runs_as, build, digest_of, flip_byte, listed, snapshot, stored_files
from forge import weight_pack_of

LOWER = ("--read-only-cache", "lower")


@pytest.fixture
def layered(stocked):
    """The stock is in `lower`, which no test may change, and the writable store does not exist yet."""
    lower = stocked.store.rename(stocked.folder / "lower")
    before = snapshot(lower)
    yield stocked
    assert snapshot(lower) == before


def test_a_lower_store_hits_and_is_counted(layered, target):
    for reference, model in (("dense", "dense.onnx"), ("split.onnx", "split.onnx")):
        assert_runs_as(layered, reference, model, *LOWER, target=target)
    assert build(layered, "dense.onnx", *BATCH, *LOWER)["hit"]
    assert stored_files(layered, "blobs") == []
    assert layered.json("stats", *LOWER)["hits"] == 3
    assert {variant["store"] for variant in layered.json("ls", *LOWER)["variants"]} == {"lower"}
    assert "in 'lower'" in layered.call("explain", "dense", *LOWER).stdout


def test_a_miss_is_built_into_the_writable_store(layered):
    assert not layered.json("run", "tuned.onnx", *CPU, "--dim", "batch=9", "--random-inputs", *LOWER)["hit"]
    assert listed(layered) == ["tuned cpu"] and layered.json("verify")["ok"]


def test_a_tag_or_a_pin_copies_and_an_upper_tag_hides_a_lower_one(layered):
    layered.call("tag", "split.onnx", "dense", *CPU, *LOWER)
    layered.call("pin", "tuned.onnx", *LOWER)
    assert listed(layered) == ["split cpu", "tuned cpu"] and layered.json("verify")["ok"]
    assert_runs_as(layered, "dense", "split.onnx", *LOWER)
    layered.call("rm", "dense", *LOWER)
    assert_runs_as(layered, "dense", "dense.onnx", *LOWER)


def test_nothing_is_removed_from_it(layered):
    for command in (
        ("rm", "dense"),
        ("rm", "split.onnx"),
        ("tag", "dense", "--delete"),
        ("tag", "dense", "--rollback"),
    ):
        assert "store" in layered.refusal(*command, *LOWER)
    assert layered.json("gc", "--max-size", "0", *LOWER)["removed"] == []
    assert layered.json("verify", "--repair", *LOWER)["variants"] == 0


def test_a_missing_one_is_named_and_stops_nothing(layered):
    unmounted = ("--read-only-cache", "unmounted")
    assert_runs_as(layered, "dense", "dense.onnx", *unmounted, *LOWER)
    assert "'unmounted'" in layered.call("run", "dense", "--random-inputs", *unmounted, status=3).stderr
    assert "'unmounted'" in layered.call("ls", *unmounted).stderr


def test_damage_in_it_is_built_around(stocked):
    flip_byte(weight_pack_of(stocked, digest_of(stocked, "tuned.onnx")), 0)
    shutil.move(stocked.store, stocked.folder / "lower")
    assert "damaged" in stocked.call("run", "tuned.onnx", *CPU, "--random-inputs", *LOWER).stderr
    assert_runs_as(stocked, "tuned.onnx", "tuned.onnx", *LOWER)


def test_a_store_under_two_spellings_is_listed_once(stocked):
    (stocked.folder / "link").symlink_to(stocked.store)
    again = ("--read-only-cache", f"{stocked.store}/", "--read-only-cache", "./link")
    assert listed(stocked, *again) == listed(stocked)


def test_they_add_up_before_and_after_the_command(preheat):
    lower = preheat.json("--read-only-cache", "a", "config", "--read-only-cache", "b", "--read-only-cache", "c")
    assert lower["read_only_caches"]["value"] == ["a", "b", "c"]

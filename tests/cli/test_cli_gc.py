"""gc, and the size limit that is kept without it."""

import json
import shutil

import pytest
from cli_helpers import (
    BATCH,
    CPU,
    assert_runs_as,
    build,
    listed,
    save_dense,
    set_last_use,
    short_names,
    snapshot,
    start,
    stored_files,
)

DENSE = ["dense cpu", "dense cuda"]


@pytest.fixture
def aged(stocked):
    for model, days in (("dense.onnx", 30), ("tuned.onnx", 20), ("split.onnx", 10)):
        set_last_use(stocked, model, days_ago=days)
    return stocked


def bytes_on_disk(preheat):
    areas = ("blobs", "variants", "manifests", "entries", "external", "index")
    return sum(path.stat().st_size for path in stored_files(preheat, *areas))


def test_untagged_go_before_tagged_and_the_least_recently_used_first(aged):
    aged.call("run", "split.onnx", *CPU, "--random-inputs")
    removals = []
    while size := bytes_on_disk(aged):
        result = aged.json("gc", "--max-size", size - 1)
        assert result["remaining_bytes"] == bytes_on_disk(aged) == size - result["freed_bytes"] < size
        assert aged.json("verify")["ok"]
        if result["removed"]:
            removals.append((short_names(result["removed"]), result["removed_tags"]))
    assert removals == [(["tuned cpu"], []), (["split cuda"], []), (["split cpu"], []), (DENSE, ["dense"])]


def test_age_takes_a_tag_whole_unless_one_of_its_variants_is_in_use(aged):
    before = snapshot(aged.store)
    foretold = aged.json("gc", "--max-age", "15d", "--dry-run")
    assert (short_names(foretold["removed"]), foretold["removed_tags"]) == ([*DENSE, "tuned cpu"], ["dense"])
    assert "Would remove 3 variants, the tag dense" in aged.call("gc", "--max-age", "15d", "-n").stdout
    assert snapshot(aged.store) == before
    aged.call("run", "dense", *CPU, "--random-inputs")
    assert short_names(aged.json("gc", "--max-age", "15d")["removed"]) == ["tuned cpu"]


def test_a_pin_outlasts_every_limit(aged):
    aged.call("pin", "split.onnx", *CPU)
    assert "pinned variants keep" in aged.call("gc", "--max-size", "0", "--max-age", "0").stderr
    assert listed(aged) == ["split cpu"]
    assert_runs_as(aged, "split.onnx", "split.onnx")


def test_without_a_flag_it_spares_tags(aged):
    assert aged.json("gc")["removed"] == []
    assert "--max-size removes tagged" in aged.call("gc", env={"PREHEAT_MAX_SIZE": "1K"}).stderr
    assert listed(aged) == DENSE


def test_bad_limits_remove_nothing(aged):
    for flag, value in (("--max-size", "ten"), ("--max-size", "-1G"), ("--max-age", "30"), ("--max-age", "6M")):
        assert f"{flag} is '{value}'" in aged.refusal("gc", f"{flag}={value}")
    assert len(listed(aged)) == 5


@pytest.mark.parametrize("command", [("build",), ("run", "--random-inputs")], ids=lambda words: words[0])
def test_a_write_keeps_the_limit_from_the_oldest_untagged(aged, command):
    shutil.rmtree(aged.store / "v1/index")  # one of over a quarter of the limit would go first
    model = save_dense(aged.folder / "new.onnx", seed=3)
    build(aged, model, *BATCH)
    limit = bytes_on_disk(aged) - 100
    aged.call("rm", model)
    assert aged.call(*command, model, *CPU, *BATCH, env={"PREHEAT_MAX_SIZE": str(limit)}).stderr == ""
    assert bytes_on_disk(aged) <= limit
    assert listed(aged) == [*DENSE, "new cpu", "split cpu", "split cuda"]


def test_a_limit_that_cannot_be_kept_warns_and_spares_what_was_just_added(aged):
    aged.call("export", "tuned.onnx", "-o", "tuned.heat")
    assert "over its max_size" in aged.call("import", "tuned.heat", "--max-size", "1K").stderr
    assert listed(aged) == [*DENSE, "tuned cpu"]


def test_a_build_survives_a_collection_of_the_blobs_that_it_shares(aged, compiler):
    targets = ("--target", "cuda:sm_80", *CPU)
    command = ("build", aged.folder / "split.onnx", *targets, *BATCH, "--tag", "late", "--json")
    process = start(aged, *command, env=compiler.env | {"CC": compiler.env["CC"] + " -O1"})
    compiler.wait(process)
    aged.call("gc", "--max-size", "0")
    assert stored_files(aged, "blobs") == []
    compiler.open()
    assert [variant["hit"] for variant in json.loads(process.communicate()[0])["variants"]] == [True, False]
    for target in ("cpu", "cuda"):
        assert_runs_as(aged, "late", "split.onnx", target=target)
    assert aged.json("verify")["ok"]


def test_lock_files_stay(aged):
    build(aged, "dense.onnx", *BATCH)
    locks = {path: path.stat().st_ino for path in stored_files(aged, "locks")}
    aged.call("gc", "--max-size", "0")
    aged.call("verify", "--repair")
    assert locks and {path: path.stat().st_ino for path in locks} == locks

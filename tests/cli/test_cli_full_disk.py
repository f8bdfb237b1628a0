"""A disk that holds the store and the temporary folder, and is full or fills up."""

import pytest
from cli_helpers import BATCH, CPU, assert_runs_as, compile_shim, listed, rows, save_dense, snapshot, stored_files

from support.oracle import Oracle, assert_matches

NO_SPACE = "No space left on device"


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    return compile_shim("full_disk", tmp_path_factory.mktemp("shim") / "full_disk.so")


@pytest.fixture
def with_room(tmp_path, shim):
    def environment(room, disk=tmp_path / "store"):
        variables = {"LD_PRELOAD": shim, "FULL_DISK": str(disk), "FULL_DISK_ROOM": str(room)}
        return variables | ({"TMPDIR": str(disk)} if room == 0 else {})

    return environment


@pytest.mark.parametrize("room", [0, 300, 900])
def test_build_fails_clearly_and_run_warns_and_runs(stocked, with_room, room):
    model = save_dense(stocked.folder / "new.onnx", seed=3)
    before = listed(stocked)
    message = stocked.call("build", model, *CPU, *BATCH, "--tag", "new", env=with_room(room), status=1).stderr
    assert NO_SPACE in message and "preheat gc" in message
    assert NO_SPACE in stocked.call("run", model, *CPU, *BATCH, "--random-inputs", env=with_room(room)).stderr
    assert_matches(stocked.run(model, rows(3), *CPU, env=with_room(room)), Oracle(model)(rows(3)))
    assert listed(stocked) == before and stored_files(stocked, "tmp") == []
    assert stocked.json("verify")["ok"]
    assert stocked.json("stats")["failed_writes"] == 3


def test_hits_gc_and_rm_need_no_room(stocked, with_room):
    assert_runs_as(stocked, "split.onnx", "split.onnx", env=with_room(0))
    assert len(stocked.json("rm", "split.onnx", env=with_room(0))["removed"]) == 2
    assert stocked.json("gc", "--max-size", "0", env=with_room(0))["remaining_bytes"] == 0
    assert stored_files(stocked, "blobs") == []


def test_a_failed_import_shows_nothing(stocked, with_room):
    stocked.call("gc", "--max-size", "0")
    assert NO_SPACE in stocked.call("import", "dense.heat", "--tag", "dense", env=with_room(20_000), status=1).stderr
    assert stored_files(stocked, "tmp", "blobs", "variants", "entries", "tags") == []


def test_a_failed_export_keeps_the_old_package(stocked, with_room):
    before = snapshot(stocked.folder, without=["store"])
    env = with_room(20_000, disk=stocked.folder)
    assert (
        NO_SPACE in stocked.call("export", "split.onnx", "-o", stocked.folder / "dense.heat", env=env, status=1).stderr
    )
    assert snapshot(stocked.folder, without=["store"]) == before

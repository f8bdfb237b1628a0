"""Stray files in the store, and how many files a model takes."""

import os
import shutil
import time

import pytest
from cli_helpers import BATCH, CPU, assert_runs_as, build, listed, save_dense, start, stored_files

from support.graphs import Model

KINDS = {
    "file": lambda path: path.write_bytes(b"junk"),
    "folder": lambda path: (path / "inner").mkdir(parents=True),
    "pipe": os.mkfifo,
    "broken link": lambda path: path.symlink_to("nowhere"),
    "looping link": lambda path: path.symlink_to(path.name),
}
HANG = 60  # seconds, after which a command is waiting on a pipe


@pytest.mark.parametrize(
    "kinds",
    [
        pytest.param(["file", "folder", "pipe", "broken link"], id="common"),
        pytest.param(["looping link"], id="looping link"),
    ],
)
def test_junk_in_every_folder_stops_nothing(stocked, kinds):
    stocked.call("pin", "split.onnx", *CPU)
    before = listed(stocked)
    for folder in [stocked.store, *(path for path in stocked.store.rglob("*") if path.is_dir())]:
        for kind in kinds:
            KINDS[kind](folder / f".junk {kind}")
    assert listed(stocked) == before
    for command in (
        ("build", save_dense(stocked.folder / "new.onnx", seed=3), *CPU, *BATCH, "--tag", "new"),
        ("import", "dense.heat"),
        *((name,) for name in ("stats", "tag", "verify")),
        ("verify", "--repair", "--shared"),
        ("rm", "tuned.onnx"),
    ):
        stocked.call(*command, timeout=HANG)
    assert_runs_as(stocked, "new", "new.onnx")
    stocked.call("gc", "--max-size", "0", timeout=HANG)
    assert listed(stocked) == ["split cpu"]
    assert_runs_as(stocked, "split.onnx", "split.onnx")


@pytest.mark.parametrize(
    ("kind", "replaced"),
    [
        *((kind, "files") for kind in ("file", "folder", "pipe", "broken link")),
        *((kind, "folders") for kind in ("file", "pipe")),
        pytest.param("broken link", "folders"),
        pytest.param("looping link", "files"),
    ],
)
def test_junk_in_place_of_the_stores_own_is_built_over(stocked, kind, replaced):
    root = stocked.store / "v1"
    for path in list(root.iterdir()) if replaced == "folders" else stored_files(stocked, ""):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
        KINDS[kind](path)
    stocked.call("build", "split.onnx", *CPU, *BATCH, "--tag", "dense", timeout=HANG)
    assert_runs_as(stocked, "dense", "split.onnx")
    for command in (("ls",), ("stats",), ("gc",), ("verify", "--repair"), ("verify",)):
        stocked.call(*command, timeout=HANG)
    assert_runs_as(stocked, "split.onnx", "split.onnx")


def has_reader(pipe):
    try:
        os.close(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def test_a_pipe_in_place_of_a_file_of_the_index_is_never_opened(stocked):
    current = stocked.store / "v1/index/CURRENT"
    current.unlink()
    os.mkfifo(current)
    pipe = stocked.folder / "the same pipe"
    pipe.hardlink_to(current)
    with start(stocked, "build", save_dense(stocked.folder / "new.onnx", seed=3), *CPU, *BATCH) as process:
        while process.poll() is None and not has_reader(pipe):
            time.sleep(0.01)
        process.kill()
    assert process.returncode == 0


def test_files_do_not_grow_with_kernels(preheat):
    counts = {}
    for size in (1, 12):
        network = Model()
        for i in range(size):
            network.keep(network.Add(network.input(f"x{i}", [i + 2]), network.weight(i + 2)))
        variant = build(preheat, network.save(preheat.folder / "model.onnx"))
        counts[variant["kernels_compiled"]] = len(stored_files(preheat, ""))
        shutil.rmtree(preheat.store)
    assert len(counts) == 2 and max(counts) >= 12
    assert len(set(counts.values())) == 1

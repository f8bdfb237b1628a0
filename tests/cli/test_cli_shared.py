"""--shared, as another user sees it: read-only, with no home folder and no temporary folder to write in."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from cli_helpers import BATCH, CPU, GPU, copy_programs, listed, rows, snapshot
from safetensors.numpy import load_file, save_file

from support.cli import REAL_GPU, Preheat
from support.oracle import Oracle, assert_matches

UNPRIVILEGED = {"user": 54321, "group": 54321, "extra_groups": []}


class Guest(Preheat):
    """Another user, in a folder of copies where only `out` can be written."""

    def environment(self, arguments):
        variables = {"HOME": "/nonexistent", "TMPDIR": str(self.folder), "PREHEAT_CACHE": str(self.store)}
        return variables if REAL_GPU else variables | {"LD_LIBRARY_PATH": str(self.folder / "lib/gpusim")}

    def call(self, *arguments, **options):
        return super().call(*arguments, **options, **UNPRIVILEGED)

    def receive(self, store):
        shutil.copytree(store, self.store)

    def assert_hits(self, reference, model, *options):
        files = ("--inputs", "in.safetensors", "--outputs", "out/y.safetensors")
        assert self.call("run", reference, *files, "--require-hit", *options).stderr == ""
        assert_matches(load_file(self.folder / "out/y.safetensors"), Oracle(self.folder / model)(rows(3)))


@pytest.fixture
def guest(stock):
    try:
        subprocess.run(["true"], cwd="/", check=True, **UNPRIVILEGED)
    except (OSError, subprocess.SubprocessError):
        pytest.skip("switching to another user needs root")
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders admit no other user
        folder = Path(name)
        binary = copy_programs(folder, "lib/gpusim/libcuda.so.1")
        for file in ("dense.onnx", "dense.heat", "split.data"):
            shutil.copy(stock / file, folder)
        shutil.copy(stock / "split.onnx", folder / "renamed.onnx")
        save_file(rows(3), folder / "in.safetensors")
        (folder / "out").mkdir()
        for path in (folder, *folder.rglob("*")):
            path.chmod(0o755)
        os.chown(folder / "out", UNPRIVILEGED["user"], UNPRIVILEGED["group"])
        yield Guest(folder, binary)


@pytest.mark.parametrize("umask", [0o000, 0o077], ids=oct)
def test_a_copy_serves_another_user(stocked, guest, umask):
    shared = stocked.folder / "new/shared"
    stocked.call(
        "build", "split.onnx", *CPU, *GPU, *BATCH, "--tag", "split", "--cache", shared, "--shared", umask=umask
    )
    stocked.call("import", "dense.heat", "--tag", "later", "--cache", shared, umask=umask)
    assert shared.parent.stat().st_mode & 0o005 == 0o005
    assert [path for path in (shared, *shared.rglob("*")) if path.stat().st_mode & 0o022] == []
    guest.receive(shared)
    before = snapshot(guest.folder, without=["out"])
    for target in ("cpu", "cuda"):
        for reference in ("split", "renamed.onnx"):
            guest.assert_hits(reference, "renamed.onnx", "--target", target)
        for reference in ("later", "dense.heat"):
            guest.assert_hits(reference, "dense.onnx", "--target", target)
    guest.assert_hits("split", "renamed.onnx", *CPU, "--cache", "/nonexistent/own", "--read-only-cache", guest.store)
    assert len(listed(guest)) == guest.json("stats")["variants"] == 4
    assert guest.json("verify")["ok"] and guest.json("explain", "renamed.onnx")["hit"]
    assert guest.json("build", "renamed.onnx", *CPU, *GPU, *BATCH, "--tag", "split")["variants"][0]["hit"]
    guest.call("export", "later", "-o", "out/dense.heat")
    assert (guest.folder / "out/dense.heat").read_bytes() == (guest.folder / "dense.heat").read_bytes()
    assert snapshot(guest.folder, without=["out"]) == before


def test_a_private_store_says_how_to_share_it(stocked, guest):
    guest.receive(stocked.store)
    assert "--shared" in guest.call("run", "dense", *CPU, "--random-inputs", status=3).stderr
    for command in ("ls", "stats", "verify", "gc"):
        assert "--shared" in guest.call(command, status=1).stderr, command
    guest.assert_hits("dense.heat", "dense.onnx", *CPU)


@pytest.mark.parametrize(
    "command",
    [
        ("build", "dense.onnx", *CPU, *BATCH),
        ("import", "dense.heat"),
        ("pin", "dense"),
        ("tag", "dense", "--delete"),
        ("rm", "tuned.onnx"),
        ("gc",),
        ("verify", "--repair"),
    ],
    ids=lambda words: words[0],
)
def test_any_write_shares_a_private_store_later(stocked, guest, command):
    stocked.call(*command, "--shared", umask=0o077)
    guest.receive(stocked.store)
    guest.assert_hits("renamed.onnx", "renamed.onnx", *CPU)
    assert guest.json("verify")["ok"]


def test_looking_shares_nothing(stocked):
    for command in (("ls",), ("verify",), ("gc", "--dry-run"), ("run", "dense", *CPU, "--random-inputs")):
        stocked.call(*command, "--shared")
    assert stocked.store.stat().st_mode & 0o077 == 0


def test_another_user_changes_nothing_and_is_told_why(stocked, guest):
    stocked.call("pin", "tuned.onnx", "--shared")
    pinned = stocked.json("ls", "--pinned")["variants"][0]["digest"]
    guest.receive(stocked.store)
    before = snapshot(guest.store)
    for command in (
        ("tag", "dense", "mine"),
        ("tag", "dense", "--delete"),
        ("pin", "dense"),
        ("unpin", pinned),
        ("import", "dense.heat"),
        ("rm", "dense"),
        ("gc", "--max-size", "0"),
        ("verify", "--repair"),
    ):
        message = guest.call(*command, status=1).stderr
        assert "Permission denied" in message and "--cache" in message, command
    assert len(guest.json("gc", "--max-size", "0", "--dry-run")["removed"]) == 4
    assert snapshot(guest.store) == before


def test_a_build_opens_the_folder_around_a_shared_store(stocked):
    stocked.call("gc", "--shared")
    stocked.store.chmod(0o700)
    stocked.call("build", "dense.onnx", *CPU, *BATCH, "--shared")
    assert stocked.store.stat().st_mode & 0o777 == 0o755

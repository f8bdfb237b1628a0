"""What a later Preheat wrote is refused by name, and left as it is."""

import shutil

from cli_helpers import BATCH, CPU, assert_runs_as, digest_of, snapshot
from forge import rewrite

REFUSAL = "has format version 2, and this Preheat reads up to 1"
# What a look-up may write in a store of its own format.
BOOKKEEPING = ["counts", "memo", "index", "locks", "usage"]

USES = [
    ("build", "dense.onnx", *CPU, *BATCH),
    ("run", "dense.onnx", *CPU, *BATCH, "--random-inputs"),
    ("run", "dense", *CPU, "--random-inputs"),
    ("inspect", "dense"),
    ("tag", "dense", "other"),
    ("pin", "dense"),
    ("export", "dense", "-o", "out.heat"),
    ("verify",),
    ("verify", "--repair"),
]
REMOVALS = [("rm", "dense"), ("rm", "--model", "dense.onnx"), ("gc",), ("gc", "--max-size", "0")]


def assert_refused(preheat, commands, *flags):
    for command in commands:
        assert REFUSAL in preheat.refusal(*command, *flags), command
    for reference in ("dense", "dense.onnx"):
        explained = preheat.json("explain", reference, *CPU)
        assert explained["cause"] == "incompatible" and REFUSAL in explained["message"]


def test_a_newer_store(stocked):
    (stocked.store / "v1").rename(stocked.store / "v2")
    before = snapshot(stocked.store)
    others = [
        *((name,) for name in ("ls", "tag", "stats")),
        *(("tag", "dense", flag) for flag in ("--history", "--rollback", "--delete")),
        ("stats", "--reset"),
        ("unpin", "dense"),
        ("import", "dense.heat"),
    ]
    assert_refused(stocked, USES + REMOVALS + others, "--shared")
    assert_runs_as(stocked, "dense.heat", "dense.onnx")
    assert snapshot(stocked.store) == before and stocked.store.stat().st_mode & 0o077 == 0


def test_a_newer_lower_store_is_named_and_passed_over(stocked):
    (stocked.folder / "lower/v2").mkdir(parents=True)
    assert_runs_as(stocked, "dense", "dense.onnx", "--read-only-cache", "lower")
    assert REFUSAL in stocked.call("run", "other", "--random-inputs", "--read-only-cache", "lower", status=3).stderr


def test_a_newer_folder_beside_ours_is_ignored(stocked):
    newer = shutil.copytree(stocked.store / "v1", stocked.store / "v2")
    before = snapshot(newer)
    assert_runs_as(stocked, "dense", "dense.onnx")
    assert len(stocked.json("gc", "--max-size", "0", "--shared")["removed"]) == 5
    stocked.call("verify", "--repair")
    assert snapshot(newer) == before


def test_a_newer_program(stocked):
    rewrite(stocked, digest_of(stocked, "dense"), lambda variant, program: setattr(program, "format_version", 2))
    before = snapshot(stocked.store, without=BOOKKEEPING)
    assert_refused(stocked, USES)
    assert stocked.json("gc")["freed_bytes"] == 0
    assert_runs_as(stocked, "split.onnx", "split.onnx")
    assert snapshot(stocked.store, without=BOOKKEEPING) == before


def test_a_newer_variant_stops_every_removal(stocked):
    rewrite(stocked, digest_of(stocked, "dense"), lambda variant, program: setattr(variant, "format_version", 2))
    before = snapshot(stocked.store, without=BOOKKEEPING)
    assert_refused(stocked, USES + REMOVALS)
    assert REFUSAL in stocked.call("ls").stderr
    assert_runs_as(stocked, "split.onnx", "split.onnx")
    assert snapshot(stocked.store, without=BOOKKEEPING) == before

"""Variants that have ranks, through the store, packages and remotes."""

import shutil

import pytest
from cli_helpers import flip_byte, stored_files, with_store
from rank_helpers import BATCH, CPU, LAYER_BYTES, rows
from safetensors.numpy import load_file, save_file

from support.cli import BINARY
from support.mpi import mpirun, needs_mpi, run_on_ranks
from support.oracle import Oracle, assert_matches

REMOTE = ("--remote", "remote")
TRUSTED = ("--trusted-key", "ci.pub")


def layers_in(preheat):
    return [path for path in stored_files(preheat, "blobs") if path.stat().st_size >= LAYER_BYTES]


def as_rank(rank):
    return {"OMPI_COMM_WORLD_RANK": str(rank), "OMPI_COMM_WORLD_SIZE": "2"}


def assert_runs(preheat, reference):
    outputs = run_on_ranks(preheat, 2, reference, rows(4), "--require-hit")
    assert_matches(outputs, Oracle(preheat.folder / "mlp.onnx")(rows(4)))


@pytest.fixture
def pushed(ranked):
    ranked.call("keygen", "ci")
    ranked.call("push", "pipe", *REMOTE, "--sign-key", "ci.key")
    return ranked


@pytest.fixture
def second_only(pushed):
    machine = with_store(pushed, "second")
    machine.call("pull", "pipe", *REMOTE, *TRUSTED, env=as_rank(1))
    return machine


@needs_mpi
def test_each_rank_pulls_only_its_own_weights(pushed):
    save_file(rows(4), pushed.folder / "x")
    run = (BINARY, "run", "pipe", "--inputs", "x", "--outputs", "y")
    mpirun(pushed, *[(1, *run, "--cache", f"machine{rank}", *REMOTE, *TRUSTED) for rank in range(2)])
    assert_matches(load_file(pushed.folder / "y"), Oracle(pushed.folder / "mlp.onnx")(rows(4)))
    machines = [with_store(pushed, f"machine{rank}") for rank in range(2)]
    (first,), (second,) = map(layers_in, machines)
    assert first.name != second.name and first.stat().st_size < 1.1 * LAYER_BYTES

    shutil.rmtree(pushed.folder / "remote")
    for machine in machines:
        assert machine.json("verify")["ok"]
        machine.call("gc")
    mpirun(pushed, *[(1, *run, "--cache", f"machine{rank}") for rank in range(2)])
    swapped = mpirun(pushed, *[(1, *run, "--cache", f"machine{rank}") for rank in (1, 0)], status=3)
    assert "lacks rank" in swapped.stderr


@needs_mpi
def test_the_ranks_of_one_machine_fill_one_store(pushed):
    machine = with_store(pushed, "machine")
    run_on_ranks(machine, 2, "pipe", rows(4), *REMOTE, *TRUSTED)
    assert len(layers_in(machine)) == 2 and machine.json("verify")["ok"]
    machine.call("export", "pipe", "-o", "whole.heat")


def test_ranks_that_were_not_pulled_are_absent_and_can_be_added(second_only):
    assert second_only.json("explain", "pipe", env=as_rank(1))["hit"]
    assert second_only.json("explain", "pipe")["cause"] == "absent"
    second_only.call("inspect", "pipe")
    second_only.call("tag", "pipe", "other")
    second_only.call("pin", "other")
    second_only.call("verify", "--repair")
    assert len(layers_in(second_only)) == 1
    for command in (("export", "pipe", "-o", "part.heat"), ("push", "pipe", "--remote", "elsewhere")):
        assert "`preheat pull --all`" in second_only.call(*command, status=3).stderr
    second_only.call("pull", "pipe", *REMOTE, *TRUSTED, "--all", env=as_rank(1))
    assert len(layers_in(second_only)) == 2 and second_only.json("explain", "pipe")["hit"]


def test_a_build_completes_a_variant_that_was_pulled_in_part(second_only):
    (before,) = second_only.json("ls")["variants"]
    (built,) = second_only.json("build", "mlp.onnx", *CPU, *BATCH, "--stages", 2)["variants"]
    assert not built["hit"] and built["digest"] == before["digest"] and len(layers_in(second_only)) == 2


@pytest.mark.parametrize("harm", [lambda path: flip_byte(path, 99), lambda path: path.unlink()], ids=["flip", "lose"])
def test_the_weights_of_a_rank_that_was_pulled_must_be_whole(second_only, harm):
    (layer,) = layers_in(second_only)
    layer.chmod(0o644)
    harm(layer)
    assert "cannot run" in second_only.call("verify", status=4).stdout
    second_only.call("pull", "pipe", *REMOTE, *TRUSTED, "--verify", "all", env=as_rank(1))
    assert second_only.json("verify")["ok"]


@needs_mpi
def test_a_package_and_gc_keep_every_rank(ranked):
    ranked.call("export", "pipe", "-o", "pipe.heat")
    ranked.call("rm", "one", "data")
    ranked.call("gc")
    assert len(layers_in(ranked)) == 2 and ranked.json("verify")["ok"]
    other = with_store(ranked, "other")
    assert_runs(other, "pipe.heat")
    other.call("import", "pipe.heat", "--tag", "imported")
    assert_runs(other, "imported")
    other.call("rm", "imported")
    assert not stored_files(other, "blobs")

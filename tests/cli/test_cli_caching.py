"""What hits, what misses, and what damage does."""

import json
import os
import shutil
import stat

import numpy as np
import onnx
import pytest
from cli_helpers import BATCH, CPU, build, flip_byte, rows, save_dense, save_input, start, stored_files

from support.graphs import Model
from support.oracle import Oracle, assert_matches


@pytest.fixture
def model(tmp_path):
    return save_dense(tmp_path / "model.onnx")


def test_a_second_build_hits_and_new_weights_compile_nothing(preheat, model, target, tmp_path):
    options = ("--target", "cuda:sm_90" if target == "cuda" else "cpu", *BATCH)
    first, second = preheat.json("build", model, *options), preheat.json("build", model, *options)
    (cold,), (warm,) = first["variants"], second["variants"]
    assert not cold["hit"] and cold["kernels_compiled"] > 0 and cold["kernels_reused"] == 0
    assert warm["hit"] and warm["kernels_compiled"] == 0
    assert (first["manifest"], cold["key"], cold["digest"]) == (second["manifest"], warm["key"], warm["digest"])

    (tuned,) = preheat.json("build", save_dense(tmp_path / "tuned.onnx", seed=1), *options)["variants"]
    assert not tuned["hit"] and tuned["digest"] != cold["digest"]
    assert (tuned["kernels_compiled"], tuned["kernels_reused"]) == (0, cold["kernels_compiled"])


@pytest.mark.parametrize("external_data", [None, "weights.bin"])
def test_one_changed_weight_byte_misses(preheat, tmp_path, external_data):
    model = save_dense(tmp_path / "model.onnx", external_data=external_data)
    build(preheat, model, *BATCH)
    before = preheat.run(model, rows(2), "--require-hit")
    holder = tmp_path / (external_data or "model.onnx")
    weights = onnx.load(model).graph.initializer[0].raw_data
    flip_byte(holder, holder.read_bytes().index(weights) + 3)
    preheat.call("run", model, "--random-inputs", "--require-hit", status=3)
    after = preheat.run(model, rows(2))
    assert_matches(after, Oracle(model)(rows(2)))
    assert not np.array_equal(before["y"], after["y"])


def test_a_tag_and_its_digests_run_after_the_model_is_deleted(preheat, model):
    expected = Oracle(model)(rows(3))
    cold = preheat.run(model, rows(3), *BATCH)
    assert_matches(cold, expected)
    result = preheat.json("build", model, *CPU, "--target", "cuda:sm_90", *BATCH, "--tag", "team/dense:v1")
    assert [variant["hit"] for variant in result["variants"]] == [True, False]
    model.unlink()
    for reference in ("team/dense:v1", result["manifest"], result["variants"][0]["digest"][:8]):
        assert preheat.run(reference, rows(3), *CPU)["y"].tobytes() == cold["y"].tobytes()


def test_a_warm_command_starts_no_process_and_loads_no_compiler(preheat, model, tmp_path):
    def trace(*arguments):
        """The dynamic linker writes one log for each process."""
        folder = tmp_path / "trace"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        preheat.call(*arguments, env={"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": str(folder / "log")})
        return [log.read_text() for log in folder.iterdir()]

    cold = trace("build", model, *CPU, *BATCH, "--tag", "dense")
    assert len(cold) > 1 and any("librocksdb" in log for log in cold), "the trace shows nothing"
    for command in (
        ("run", model, "--random-inputs"),
        ("run", "dense", "--random-inputs"),
        ("inspect", model),
        ("ls",),
    ):
        (log,) = trace(*command)
        assert [name for name in ("libpreheat_build", "nvrtc", "rocksdb", "libcrypto", "libcuda") if name in log] == []


def test_any_folder_name_and_job_count_give_one_digest(preheat, tmp_path):
    network = Model()
    x = network.input("x", ["batch", 4])
    network.keep(
        network.Softmax(network.MatMul(x, network.weight(4, 5))), network.Tanh(network.Add(x, network.weight(4)))
    )
    results = []
    for name, cores in (("a", os.sched_getaffinity(0)), ("b c", {min(os.sched_getaffinity(0))})):
        folder = tmp_path / name
        folder.mkdir()
        network.save(folder / f"{name}.onnx")
        process = start(
            preheat,
            *("build", f"{name}.onnx", *CPU, "--target", "cuda:sm_80", *BATCH, "--cache", "store", "--json"),
            env={"TMPDIR": str(folder)},
            cwd=folder,
            preexec_fn=lambda cores=cores: os.sched_setaffinity(0, cores),
        )
        results.append(json.loads(process.communicate()[0]))
    assert not any(variant["hit"] for result in results for variant in result["variants"])
    assert results[0]["manifest"] == results[1]["manifest"]


def test_a_moved_store_hits_for_a_renamed_model_and_is_private(preheat, model, tmp_path):
    build(preheat, model, *BATCH)
    for path in (preheat.store, preheat.store / "v1", *stored_files(preheat, "blobs", "entries")):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
    moved = shutil.copytree(preheat.store, tmp_path / "elsewhere")
    shutil.rmtree(preheat.store)
    renamed = model.rename(tmp_path / "renamed")
    assert preheat.json("run", renamed, "--random-inputs", "--require-hit", "--cache", moved)["hit"]


def test_another_c_compiler_misses_and_none_hits(preheat, model, tmp_path):
    first = build(preheat, model, *BATCH)
    assert build(preheat, model, *BATCH, env={"CC": "/no/such/cc"})["hit"]
    wrapper = tmp_path / "cc"
    wrapper.write_text('#!/bin/sh\nexec cc "$@" -O1\n')
    wrapper.chmod(0o755)
    other = build(preheat, model, *BATCH, env={"CC": str(wrapper)})
    assert not other["hit"] and other["kernels_reused"] == 0 and other["key"] == first["key"]
    assert "$CC" in preheat.call("build", model, *CPU, "--dim", "batch=2", env={"CC": "/no/such/cc"}, status=1).stderr


def test_a_miss_names_the_field(preheat, model, tmp_path):
    build(preheat, model, *BATCH)
    entries = stored_files(preheat, "entries")
    for options, field in [
        (("--random-inputs", "--precision", "bf16"), "precision: built model, wanted bf16"),
        (("--random-inputs", "--streams", "2"), "streams: built 1, wanted 2"),
        (save_input(tmp_path, "x", rows(9)["x"]), "dim 'batch': built 1..8, wanted 9"),
    ]:
        assert field in preheat.call("run", model, *options, "--require-hit", status=3).stderr
    assert stored_files(preheat, "entries") == entries


DAMAGE = {
    "flipped": lambda path: flip_byte(path, path.stat().st_size // 2),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "missing": lambda path: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_found_never_run_and_repaired(preheat, model, damage):
    build(preheat, model, *BATCH, "--tag", "dense")
    good = preheat.run("dense", rows(2))["y"]
    status = 3 if damage == "missing" else 4
    for path in stored_files(preheat, "blobs", "variants", "entries"):
        is_outline = b"opset" in path.read_bytes()
        DAMAGE[damage](path)
        if "entries" not in path.parts or damage != "missing":
            preheat.call("verify", status=4)
        if is_outline:  # only `explain` reads it
            assert not build(preheat, model, *BATCH)["hit"]
            continue
        preheat.call("run", model, "--random-inputs", "--require-hit", status=status)
        if "entries" not in path.parts:
            preheat.call("run", "dense", "--random-inputs", status=status)
        assert np.array_equal(preheat.run(model, rows(2), *BATCH)["y"], good)
        assert np.array_equal(preheat.run("dense", rows(2))["y"], good)
    for path in stored_files(preheat, "manifests", "tags"):
        DAMAGE[damage](path)
        preheat.call("run", "dense", "--random-inputs", status=status)
        assert build(preheat, model, *BATCH, "--tag", "dense")["hit"]
        assert np.array_equal(preheat.run("dense", rows(2))["y"], good)


def test_run_repairs_the_variant_that_it_chose(preheat, model):
    digest = build(preheat, model, "--dim", "batch=2..3")["digest"]
    for path in stored_files(preheat, "blobs"):
        flip_byte(path, 0)
    assert_matches(preheat.run(model, rows(3)), Oracle(model)(rows(3)))
    assert [variant["digest"] for variant in preheat.json("ls")["variants"]] == [digest]
    assert preheat.json("run", digest, "--random-inputs", "--verify", "all")["hit"]


def test_a_lost_index_costs_only_compile_time(preheat, model):
    first = build(preheat, model, *BATCH)
    for path in stored_files(preheat, "index"):
        path.write_bytes(b"junk")
    assert build(preheat, model, *BATCH)["hit"]
    shutil.rmtree(preheat.store / "v1/entries")
    assert build(preheat, model, *BATCH) == first

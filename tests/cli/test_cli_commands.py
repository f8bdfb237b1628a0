"""The options and the output of build, run, inspect and ls."""

import os
import subprocess

import numpy as np
import pytest
from cli_helpers import BATCH, CPU, build, rows, save_dense, save_input
from safetensors.numpy import load_file

from support.cli import BINARY
from support.graphs import Model
from support.oracle import Oracle, assert_matches


def test_run_builds_a_miss_up_to_the_next_power_of_two(preheat, tmp_path):
    model = save_dense(tmp_path / "model.onnx")
    hits = [preheat.json("run", model, *save_input(tmp_path, "x", rows(n)["x"]))["hit"] for n in (5, 1, 8, 9, 16)]
    assert hits == [False, True, True, False, True]
    ranges = sorted((v["dims"]["batch"]["min"], v["dims"]["batch"]["max"]) for v in preheat.json("ls")["variants"])
    assert ranges == [(1, 8), (1, 16)]


def test_run_builds_one_size_where_the_model_allows_no_range(preheat, tmp_path):
    network = Model()
    network.output(network.Det(network.input("x", ["batch", "length", "length"])), "y")
    model = network.save(tmp_path / "model.onnx")
    inputs = network.feeds(batch=3, length=5)
    assert_matches(preheat.run(model, inputs), Oracle(model)(inputs))
    assert preheat.json("ls")["variants"][0]["dims"] == {"batch": {"min": 1, "max": 4}, "length": {"min": 5, "max": 5}}


def test_run_takes_bindings_from_the_inputs(preheat, tmp_path):
    network = Model()
    network.output(network.Relu(network.Reshape(network.input("x", [3, 4]), network.input("to", [2], np.int64))), "y")
    model = network.save(tmp_path / "model.onnx")
    for shape, flags in (([2, 6], ()), ([4, 3], ()), ([2, 6], ("--require-hit",))):
        inputs = rows(3) | {"to": np.array(shape)}
        assert_matches(preheat.run(model, inputs, *flags), Oracle(model)(inputs))

    assert "--bind to=" in preheat.refusal("build", model)
    _, binding = save_input(tmp_path, "to", np.array([4, 3]))
    assert build(preheat, model, "--bind", binding, "--tag", "frozen")["hit"]
    for flags in ((), ("--require-hit",)):
        preheat.run(model, rows(3), "--bind", binding, "--shape", "to=2", *flags)
    assert preheat.run("frozen", rows(3))["y"].shape == (4, 3)
    other = (*save_input(tmp_path, "x", rows(3)["x"]), *save_input(tmp_path, "to", np.array([2, 6])))
    assert "binding of 'to'" in preheat.refusal("run", "frozen", *other)
    assert "--bind" in preheat.refusal("run", model, "--bind", binding, *other)


def test_unnamed_axes_take_a_shape(preheat, tmp_path):
    model = save_dense(tmp_path / "model.onnx", shape=(None, 4))
    assert "--shape" in preheat.refusal("build", model)
    first = build(preheat, model, "--shape", "x=max_rowsx4", "--dim", "max_rows=1..3")
    assert build(preheat, model, "--shape", "x=max_rows,4", "--dim", "max_rows=1..3")["key"] == first["key"]
    assert_matches(preheat.run(model, rows(2), "--require-hit"), Oracle(model)(rows(2)))
    for flags in ((), ("--require-hit",)):
        assert_matches(preheat.run(model, rows(5), *flags), Oracle(model)(rows(5)))


def test_random_inputs_are_seeded_and_sized_by_the_dims(preheat, tmp_path):
    network = Model()
    network.output(network.input("x", ["batch", 50]), "floats")
    network.output(network.input("ids", ["batch", 50], np.int64), "integers")
    build(preheat, network.save(tmp_path / "model.onnx"), *BATCH, "--tag", "copy")

    def draw(*options):
        preheat.call("run", "copy", "--random-inputs", "--outputs", "out.safetensors", *options)
        return load_file(tmp_path / "out.safetensors")

    drawn = draw()
    assert drawn["floats"].shape == (8, 50) and -1 <= drawn["floats"].min() < -0.9 and 0.9 < drawn["floats"].max() < 1
    assert set(drawn["integers"].flat) == {0, 1}
    assert np.array_equal(draw("--threads", 1, "--repeat", 2)["floats"], drawn["floats"])
    assert draw("--dim", "batch=3")["integers"].shape == (3, 50)


def test_the_default_target_is_the_gpu_if_something_was_built_for_it(preheat, tmp_path):
    model = save_dense(tmp_path / "model.onnx")
    with_gpu = preheat.environment(["cuda"])

    def default_device(env):
        return preheat.json("run", model, "--random-inputs", "--require-hit", env=env)["target"].split(":")[0]

    build(preheat, model, *BATCH)
    assert default_device(with_gpu) == "cpu"
    for flags in ((), ("--no-graph", "--require-hit", "--device", 0)):
        assert_matches(preheat.run(model, rows(5), "--target", "cuda", *flags), Oracle(model)(rows(5)))
    assert default_device(with_gpu) == "cuda"
    assert default_device({"CUDA_VISIBLE_DEVICES": ""}) == "cpu"


def test_run_reports_its_phases(preheat, tmp_path):
    model = save_dense(tmp_path / "model.onnx")
    cold = preheat.json("run", model, *BATCH, "--random-inputs")
    warm = preheat.json("run", model, "--random-inputs", "--repeat", 3)
    assert "build" in cold["phases_ms"] and "build" not in warm["phases_ms"]
    assert cold["steady_run_ms"] is None and warm["steady_run_ms"] > 0
    assert sum(warm["phases_ms"].values()) == pytest.approx(warm["startup_ms"] + warm["first_run_ms"])
    assert warm["hit"] and warm["target"].startswith("cpu:")
    assert "y  f32 [8, 3]" in preheat.call("run", model, "--random-inputs").stdout


def test_inspect_and_ls_describe_what_was_built(preheat, tmp_path):
    assert preheat.json("ls")["variants"] == []
    model = save_dense(tmp_path / "model.onnx")
    built = preheat.json("build", model, *CPU, "--target", "cuda:sm_90", *BATCH, "--tag", "dense")["variants"]
    digests = sorted(variant["digest"] for variant in built)
    for reference in (model, "dense"):
        assert sorted(variant["digest"] for variant in preheat.json("inspect", reference)["variants"]) == digests

    (variant,) = preheat.json("inspect", "dense", "--target", "cuda:sm_90")["variants"]
    assert variant["inputs"] == [{"name": "x", "dtype": "f32", "shape": ["batch", 4]}]
    assert variant["outputs"] == [{"name": "y", "dtype": "f32", "shape": ["batch", 3]}]
    assert variant["streams"] == 1 and variant["arena_bytes"] >= variant["arena_lower_bound_bytes"]
    assert {"MatMul_0", "Relu_1"} <= {node for launch in variant["launches"] for node in launch["nodes"]}
    assert "x: f32 [batch, 4]" in preheat.call("inspect", "dense").stdout

    listed = preheat.json("ls")["variants"]
    assert sorted(row["digest"] for row in listed) == digests
    assert all(row["model"] == "model.onnx" and row["tags"] == ["dense"] and row["bytes"] > 0 for row in listed)
    assert all(word in preheat.call("ls").stdout for word in ("model.onnx", "dense", "cuda:sm_90", "batch=1..8"))


def test_inspect_of_an_unbuilt_model_gives_a_command_that_works(preheat, tmp_path):
    network = Model()
    network.keep(
        network.Relu(network.input("it's $x", ["a b;\x1b[2J", 4])), network.Relu(network.input("z", [None, 2]))
    )
    model = network.save(tmp_path / "my model (1).onnx")
    summary = preheat.json("inspect", model)
    assert summary["variants"] == [] and summary["dims"] == ["a b;\x1b[2J"] and summary["unsupported_operators"] == []
    assert summary["inputs"][1] == {"name": "z", "dtype": "f32", "shape": [None, 2]}
    text = preheat.call("inspect", model).stdout
    assert summary["build_command"] in text and "\x1b" not in text
    assert not preheat.store.exists()

    variables = preheat.environment([]) | {"PATH": f"{BINARY.parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["bash", "-c", summary["build_command"]], env=variables, check=True, capture_output=True)
    assert len(preheat.json("inspect", model)["variants"]) == 1
    for command in (("inspect", model), ("ls",), ("run", model, "--random-inputs")):
        assert "\x1b" not in preheat.call(*command).stdout


def test_a_hugging_face_snapshot_loads(preheat, tmp_path):
    original = save_dense(tmp_path / "blobs/aaaa", external_data="model.onnx_data")
    expected = Oracle(original)(rows(2))
    (tmp_path / "blobs/model.onnx_data").rename(tmp_path / "blobs/bbbb")
    snapshot = tmp_path / "snapshots/1234/onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/aaaa")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/bbbb")
    for flags in ((), ("--require-hit",)):
        assert_matches(preheat.run(snapshot / "model.onnx", rows(2), *flags), expected)


def test_the_version_is_shown(preheat):
    assert preheat.call("--version").stdout.startswith("preheat 0.")

"""Bad usage and bad input: exit status 2, a message that names the cause, and an untouched store."""

import json

import numpy as np
import onnx
import pytest
from cli_helpers import BATCH, build, rows, save_dense, save_input

from support.graphs import Model


@pytest.fixture
def model(tmp_path):
    return save_dense(tmp_path / "model.onnx")


def assert_refused(preheat, arguments, *words):
    message = preheat.refusal(*arguments)
    assert [word for word in words if word not in message] == [], message
    assert not preheat.store.exists()


@pytest.mark.parametrize("command", [("build",), ("run", "--random-inputs"), ("inspect",)], ids=lambda words: words[0])
def test_a_file_that_is_no_model(preheat, tmp_path, command):
    (tmp_path / "text.onnx").write_text("not a model at all\n")
    (tmp_path / "empty.onnx").touch()
    (tmp_path / "folder.onnx").mkdir()
    for name, cause in [("text", "ONNX"), ("empty", "ONNX"), ("folder", "not a regular file"), ("absent", "no file")]:
        assert_refused(preheat, (*command, f"{name}.onnx"), f"{name}.onnx", cause)


def test_a_missing_data_file(preheat, tmp_path):
    model = save_dense(tmp_path / "model.onnx", external_data="weights.bin")
    data = (tmp_path / "weights.bin").rename(tmp_path / "elsewhere.bin")
    assert_refused(preheat, ("build", model, *BATCH), "'weights.bin'", "missing", "copy it")
    data.rename(tmp_path / "weights.bin")
    build(preheat, model, *BATCH)
    (tmp_path / "weights.bin").unlink()
    assert "'weights.bin'" in preheat.refusal("run", model, "--random-inputs")


@pytest.mark.parametrize("location", ["../weights.bin", "sub/../../weights.bin", "ABSOLUTE", "link", "sub/weights.bin"])
def test_external_data_outside_the_folder(preheat, tmp_path, location):
    proto = onnx.load(save_dense(tmp_path / "model.onnx", external_data="weights.bin"), load_external_data=False)
    folder = tmp_path / "inner"
    folder.mkdir()
    (folder / "link").symlink_to(tmp_path / "weights.bin")
    (folder / "sub").symlink_to(tmp_path)
    location = location.replace("ABSOLUTE", str(tmp_path / "weights.bin"))
    next(field for field in proto.graph.initializer[0].external_data if field.key == "location").value = location
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    assert_refused(preheat, ("build", folder / "model.onnx", *BATCH), location, "folder")


def test_unsupported_operators_are_listed_at_once(preheat, tmp_path):
    network = Model()
    network.output(network.Frobnicate(network.Twiddle(network.input("x", [2]), name="first"), name="second"))
    model = network.save(tmp_path / "model.onnx")
    assert_refused(preheat, ("build", model), "Twiddle", "first", "Frobnicate", "second")
    assert preheat.json("inspect", model)["unsupported_operators"] == [
        {"name": "Frobnicate", "nodes": ["second"]},
        {"name": "Twiddle", "nodes": ["first"]},
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "'batch' --dim"),
        ("--dim batch=2 --dim bacth=2", "'bacth' 'batch'"),
        ("--dim batch=2 --shape y=2x4", "'y' 'x'"),
        ("--dim batch", "--dim seq=1..512"),
        ("--dim batch=8..1", "MIN..MAX"),
        ("--dim batch=1..", "MIN..MAX"),
        ("--dim batch=-1", "MIN..MAX"),
        ("--dim batch=1..99999999999", "MIN..MAX"),
        ("--dim batch=1 --dim batch=2", "twice"),
        ("--shape x=2xx4", "--shape"),
        ("--shape x=-1x4", "--shape"),
        ("--dim batch=2 --bind x=absent.npy", "absent.npy"),
        ("--dim batch=2 --target tpu", "'tpu' cuda:sm_90"),
        ("--dim batch=2 --target cuda:sm_99", "sm_99 sm_90"),
        ("--dim batch=2 --precision int8", "'int8' bf16"),
        ("--dim batch=2 --streams 0", "--streams"),
        ("--dim batch=2 --tag ../up", "tag"),
        ("--dim batch=2 --frobnicate", "--frobnicate --help"),
    ],
)
def test_bad_options(preheat, model, options, words):
    assert_refused(preheat, ("build", model, *options.split()), *words.split())


def test_wrong_inputs_cold_and_warm(preheat, model, tmp_path):
    x = rows(2)["x"]
    (tmp_path / "junk.npy").write_text("junk")
    cases = [
        (save_input(tmp_path, "z", x), ("'z'", "'x'")),
        (save_input(tmp_path, "x", x.astype(np.float64)), ("'x'", "f32", "f64")),
        (save_input(tmp_path, "x", x.ravel()), ("'x'", "[batch, 4]", "[8]")),
        (save_input(tmp_path, "x", x.reshape(4, 2)), ("'x'", "[batch, 4]", "[4, 2]")),
        ((*save_input(tmp_path, "x", rows(9)["x"]), *BATCH), ("batch", "9", "1..8")),
        ((*save_input(tmp_path, "x", x), *save_input(tmp_path, "x", x)), ("twice",)),
        ((*save_input(tmp_path, "x", x), "--dim", "bacth=2"), ("'bacth'", "batch")),
        ((*save_input(tmp_path, "x", x), "--random-inputs"), ("--random-inputs",)),
        (("--input", "x=junk.npy"), ("junk.npy",)),
        (("--inputs", "absent.safetensors"), ("absent.safetensors",)),
        ((), ("'x'", "missing")),
    ]
    for options, words in cases:
        assert_refused(preheat, ("run", model, *options), *words)
    build(preheat, model, *BATCH, "--tag", "dense")
    for reference in (model, "dense"):
        for options, words in cases:
            message = preheat.refusal("run", reference, *options)
            assert all(word in message for word in words), message
    assert len(preheat.json("ls")["variants"]) == 1


def test_a_shared_dim_with_two_sizes(preheat, tmp_path):
    network = Model()
    network.output(network.Add(network.input("a", ["batch", 4]), network.input("b", ["batch", 4])))
    inputs = (*save_input(tmp_path, "a", rows(2)["x"]), *save_input(tmp_path, "b", rows(3)["x"]))
    assert_refused(preheat, ("run", network.save(tmp_path / "model.onnx"), *inputs), "'batch'", "'a'", "'b'")


def test_errors_are_json_too(preheat):
    for arguments, status, kind in [
        (("run", "no-such-tag"), 3, "miss"),
        (("build",), 2, "invalid"),
        ((), 2, "invalid"),
    ]:
        result = preheat.call(*arguments, "--json", status=status)
        error = json.loads(result.stdout)["error"]
        assert error["kind"] == kind and error["message"] in result.stderr


def test_outputs_are_not_saved_under_a_numpy_name(stocked):
    assert ".safetensors" in stocked.refusal("run", "dense", "--random-inputs", "--outputs", "y.npy")
    assert not (stocked.folder / "y.npy").exists()

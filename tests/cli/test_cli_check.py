"""Finding a wrong number: --keep and `preheat check`."""

import json

import numpy as np
import pytest
from cli_helpers import BATCH, CPU, rows, save_input

from support.graphs import Model
from support.oracle import Oracle, assert_matches


def network():
    m = Model()
    hidden = m.Abs(m.MatMul(m.input("x", ["batch", 4]), m.weight(4, 3)), name="size")
    logarithm = m.Log(m.Sub(hidden, m.input("offset", [])), name="logarithm")
    m.output(m.Tanh(m.Sin(logarithm, name="wave")), "y")
    return m, hidden


@pytest.fixture
def model(tmp_path):
    return network()[0].save(tmp_path / "model.onnx")


def inputs(folder, offset):
    return *save_input(folder, "x", rows(5)["x"]), *save_input(folder, "offset", np.float32(offset))


def test_a_kept_tensor_is_an_output_of_another_variant(preheat, model, tmp_path, target):
    twin, hidden = network()
    twin.keep(hidden)
    feeds = rows(3) | {"offset": np.array(-1, np.float32)}
    assert_matches(
        preheat.run(model, feeds, "--target", target, "--keep", hidden),
        Oracle(twin.save(tmp_path / "twin.onnx"))(feeds),
    )
    assert preheat.json("explain", model, "--target", target)["differences"] == [
        {"field": "keep", "old": f"'{hidden}'", "new": "none"}
    ]
    assert list(preheat.run(model, feeds, "--target", target)) == ["y"]


def test_keep_of_a_node_names_its_output(preheat, model):
    assert f"the node of that name makes '{network()[1]}'" in preheat.refusal("build", model, *BATCH, "--keep", "size")


def test_a_sound_program_passes(preheat, model, tmp_path, target):
    report = preheat.json("check", model, "--target", target, *inputs(tmp_path, -1))
    assert report["ok"] and report["first"] is None
    assert [(one["tensor"], one["error"] < 1e-5) for one in report["outputs"]] == [("y", True)]


def test_the_first_nan_is_named(preheat, model, tmp_path, target):
    message = preheat.call("check", model, "--target", target, *inputs(tmp_path, 100), status=1).stderr
    assert "node 'logarithm' (Log), is the first tensor with a NaN" in message


def test_the_first_miscompiled_node_is_named(preheat, model, tmp_path):
    faulty = tmp_path / "cc"
    faulty.write_text('#!/bin/sh\nexec cc -Dsinf=cosf "$@"\n')
    faulty.chmod(0o755)
    result = preheat.call("check", model, *CPU, *inputs(tmp_path, -1), "--json", env={"CC": str(faulty)}, status=1)
    first = json.loads(result.stdout)["first"]
    assert (first["node"], first["operator"], first["differs"]) == ("wave", "Sin", True)


def test_inputs_are_random_unless_given_and_a_tag_is_refused(preheat, tmp_path):
    m = Model()
    m.output(m.Softmax(m.input("x", ["batch", 4])), "y")
    model = m.save(tmp_path / "softmax.onnx")
    preheat.call("build", model, *BATCH, "--tag", "softmax")
    assert "ok" in preheat.call("check", model).stdout
    assert "not a model's file" in preheat.refusal("check", "softmax")

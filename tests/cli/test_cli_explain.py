"""explain, and the edits to a model that must miss."""

import numpy as np
import onnx
import pytest
from cli_helpers import BATCH, CPU, GPU, build, digest_of, flip_byte, snapshot
from forge import weight_pack_of

from support.cli import Preheat
from support.graphs import Model
from support.oracle import Oracle, assert_matches


def fields(differences):
    return {one["field"]: (one["old"], one["new"]) for one in differences}


def test_it_agrees_with_run_and_names_each_field(stocked):
    before = snapshot(stocked.store, without=["memo", "counts"])
    for options, expected in [
        ((), {}),
        (("--dim", "batch=2"), {}),
        (("--dim", "batch=1..9"), {"dim 'batch'": ("1..8", "1..9")}),
        (("--precision", "f16", "--streams", "2"), {"precision": ("model", "f16"), "streams": ("1", "2")}),
    ]:
        result = stocked.json("explain", "split.onnx", *CPU, *options)
        assert fields(result["differences"]) == expected
        assert (result["hit"], result["cause"]) == ((False, "changed") if expected else (True, None))
        assert result["nearest" if expected else "digest"] == digest_of(stocked, "split.onnx")
        stocked.call("run", "split.onnx", *CPU, *options, "--random-inputs", "--require-hit", status=3 * bool(expected))
    assert snapshot(stocked.store, without=["memo", "counts"]) == before


def test_a_hit_says_why_build_would_still_build(stocked):
    assert stocked.json("explain", "dense.onnx", *CPU, *BATCH)["build_differences"] == []
    narrower = stocked.json("explain", "dense.onnx", *CPU, "--dim", "batch=2")
    assert fields(narrower["build_differences"]) == {"dim 'batch'": ("1..8", "2")}
    assert "would still build" in stocked.call("explain", "dense.onnx", *CPU, "--dim", "batch=2").stdout


def test_it_answers_for_a_gpu_that_is_not_here(stocked):
    no_gpu = {"CUDA_VISIBLE_DEVICES": "", "LD_LIBRARY_PATH": ""}
    assert stocked.json("explain", "dense.onnx", *GPU, env=no_gpu)["hit"]
    other = stocked.json("explain", "dense.onnx", "--target", "cuda:sm_90", env=no_gpu)
    assert fields(other["differences"]) == {"target": ("cuda:sm_80", "cuda:sm_90")}


def test_it_tells_the_causes_apart(stocked):
    def cause(reference, *options):
        result = stocked.json("explain", reference, *options)
        assert stocked.call("explain", reference, *options).stdout.startswith(f"Miss ({result['cause']}): ")
        return result["cause"]

    stranger = Model()
    stranger.output(stranger.Tanh(stranger.input("other", [2])))
    assert cause(stranger.save(stocked.folder / "stranger.onnx")) == cause("no-such-tag") == "absent"
    assert cause("tuned.onnx", "--target", "cuda") == "incompatible"
    flip_byte(weight_pack_of(stocked, digest_of(stocked, "tuned.onnx")), 0)
    assert cause("tuned.onnx", *CPU) == "corrupt"
    stocked.call("gc", "--max-size", "0")
    assert cause("split.onnx", *CPU) == cause("dense", *CPU) == "evicted"
    assert "no file" in stocked.refusal("explain", "absent.onnx")


def test_it_names_the_weight_that_changed_in_external_data(stocked):
    flip_byte(stocked.folder / "split.data", 5)
    result = stocked.json("explain", "split.onnx", *CPU)
    changes = result["model_changes"]
    assert result["cause"] == "changed" and result["nearest"][:12] in stocked.call("ls", "--model", "split*").stdout
    assert not changes["structure_changed"] and [one["name"] for one in changes["weights"]] == ["constant_0"]
    assert "differs in weights alone from the stored 'split.onnx'" in stocked.call("explain", "split.onnx").stdout


def network(rows=2, dtype=np.float32, alpha=0.5, opset=17, swapped=False, scale=3.0, seed=0):
    model = Model(opset, seed)
    x, z = model.input("x", [rows, 4]), model.input("z", [4], dtype, low=1, high=9)
    operands = [model.LeakyRelu(x, alpha=alpha), model.Cast(z, to=onnx.TensorProto.FLOAT)]
    difference = model.Sub(*(reversed(operands) if swapped else operands))
    model.output(model.Add(model.Mul(difference, scale), model.weight(4)), "y")
    return model


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    preheat = Preheat(tmp_path_factory.mktemp("original"))
    build(preheat, network().save(preheat.folder / "model.onnx"))
    return preheat


@pytest.mark.parametrize(
    ("edit", "part", "name"),
    [
        ({"rows": 3}, "structure", "x"),
        ({"dtype": np.int32}, "structure", "z"),
        ({"alpha": 0.25}, "structure", "LeakyRelu_0"),
        ({"opset": 18}, "structure", "opset"),
        ({"swapped": True}, "structure", "Sub_2"),
        ({"scale": 5.0}, "structure", "constant_0"),
        ({"seed": 1}, "weights", "constant_1"),
    ],
    ids=["dim", "dtype", "attribute", "opset", "operand order", "constant in code", "weight"],
)
def test_an_edit_misses_is_named_and_gives_the_new_result(original, edit, part, name):
    edited = network(**edit)
    model = edited.save(original.folder / "model.onnx")
    original.call("run", model, *CPU, "--random-inputs", "--require-hit", status=3)
    changes = original.json("explain", model, *CPU)["model_changes"]
    assert [kind for kind in ("structure", "weights") if changes[f"{kind}_changed"]] == [part]
    (change,) = changes[part]
    assert name in change["name"] and change["old"] != change["new"]
    inputs = edited.feeds()
    outputs = original.run(model, inputs, *CPU)
    original.call("rm", model)  # its kernels stay, for the next edit to reuse in error
    assert_matches(outputs, Oracle(model)(inputs))

"""tag, pin and unpin."""

import numpy as np
import onnx
from cli_helpers import BATCH, CPU, GPU, assert_runs_as, build, digest_of, listed, rows, snapshot

from support.graphs import Model


def test_a_tag_moves_and_rolls_back_step_by_step(stocked):
    models = ["dense.onnx", "tuned.onnx", "split.onnx"]
    manifests = [stocked.json("tag", model, "team/prod:v1")["manifest"] for model in models]
    stocked.call("tag", "split.onnx", "team/prod:v1")  # no move, so no history
    assert_runs_as(stocked, "team/prod:v1", "split.onnx", target="cuda")
    for step in (1, 0):
        assert stocked.json("tag", "team/prod:v1", "--rollback")["manifest"] == manifests[step]
        assert_runs_as(stocked, "team/prod:v1", models[step])
    assert "no earlier value" in stocked.refusal("tag", "team/prod:v1", "--rollback")

    history = stocked.json("tag", "team/prod:v1", "--history")["history"]
    assert [manifests.index(value["manifest"]) for value in history] == [0, 1, 2, 1, 0]
    assert [value["rollback"] for value in history] == [True, True, False, False, False]
    assert stocked.call("tag", "team/prod:v1", "--history").stdout.count("rolled back") == 2
    assert stocked.call("tag", "team/prod:v1").stdout == f"team/prod:v1 points to {manifests[0][:12]}\n"
    tags = {tag["tag"]: tag["manifest"] for tag in stocked.json("tag")["tags"]}
    assert tags == {"dense": manifests[0], "team/prod:v1": manifests[0]}


def test_only_a_pinned_release_can_be_rolled_back_to_after_gc(stocked):
    stocked.call("pin", "dense")
    for model in ("tuned.onnx", "split.onnx"):
        stocked.call("tag", model, "dense")
    stocked.call("gc", env={"PREHEAT_MAX_SIZE": "0"})
    history = stocked.json("tag", "dense", "--history")["history"]
    assert [value["stored"] for value in history] == [True, False, True]
    assert "has been removed" in stocked.call("tag", "dense", "--rollback", status=3).stderr
    assert_runs_as(stocked, "dense", "split.onnx")
    stocked.call("tag", history[2]["manifest"], "dense")
    assert_runs_as(stocked, "dense", "dense.onnx")


def test_options_pick_the_variants(stocked):
    stocked.call("tag", "dense", "gpu", "--target", "cuda")
    stocked.call("tag", "dense", "both", *CPU, *GPU)
    assert listed(stocked, "gpu") == ["dense cuda"]
    assert listed(stocked, "both") == ["dense cpu", "dense cuda"]
    assert "for cuda:sm_80" in stocked.call("tag", "tuned.onnx", "half", *CPU, *GPU, status=3).stderr
    stocked.call("tag", "dense", "half", "--precision", "f16", status=3)
    stocked.call("tag", "half", status=3)


def test_deleting_a_tag_leaves_its_variants(stocked):
    assert stocked.json("tag", "dense", "--delete") == {"tag": "dense", "manifest": None}
    assert listed(stocked, "dense.onnx", "--untagged") == ["dense cpu", "dense cuda"]
    for flags in ((), ("--delete",), ("--history",), ("--rollback",)):
        assert "no tag 'dense'" in stocked.call("tag", "dense", *flags, status=3).stderr


def test_bad_usage_changes_nothing(stocked):
    before = snapshot(stocked.store)
    for words, hint in [
        (("dense", "../up"), "cannot be a tag"),
        (("dense", "tuned.onnx"), "cannot be a tag"),
        (("dense", "a", "b"), "one REF and one NAME"),
        (("--rollback",), "one tag"),
        (("dense", "--rollback", "--delete"), "excludes"),
        (("dense", "--delete", *CPU), "leave them out"),
    ]:
        assert hint in stocked.refusal("tag", *words)
    assert snapshot(stocked.store) == before


def test_a_pin_stays_with_its_variant_when_the_tag_moves(stocked):
    digest = digest_of(stocked, "dense", "cuda")
    assert stocked.json("pin", "dense", *GPU) == {"pinned": [digest]}
    stocked.call("tag", "tuned.onnx", "dense")
    nothing = stocked.call("unpin", "dense")
    assert nothing.stdout == "" and "ls --pinned" in nothing.stderr
    assert listed(stocked, "--pinned") == ["dense cuda"]
    assert stocked.json("unpin", digest[:8]) == {"unpinned": [digest]}
    assert listed(stocked, "--pinned") == []
    for command in ("pin", "unpin"):
        stocked.call(command, "nothing", status=3)


def test_a_tag_cannot_hide_a_digest(stocked):
    prefix = digest_of(stocked, "tuned.onnx")[:12]
    for command in (
        ("tag", "dense", prefix),
        ("import", "dense.heat", "--tag", prefix),
        ("build", "dense.onnx", *CPU, *BATCH, "--tag", prefix),
    ):
        assert "would hide" in stocked.refusal(*command)
    assert_runs_as(stocked, prefix, "tuned.onnx")
    commit = "0123456789ab"
    stocked.call("tag", "dense", commit)
    assert_runs_as(stocked, commit, "dense.onnx")


def test_a_tag_that_hides_a_file_warns(stocked):
    (stocked.folder / "tuned.onnx").rename(stocked.folder / "model")
    assert "./model" in stocked.call("tag", "dense", "model").stderr
    assert listed(stocked, "./model") == ["tuned cpu"]


def test_a_tag_does_not_guess_between_frozen_values(preheat, tmp_path):
    network = Model()
    network.output(network.Relu(network.Reshape(network.input("x", [3, 4]), network.input("to", [2], np.int64))), "y")
    model = network.save(tmp_path / "model.onnx")
    calls = [rows(3) | {"to": np.array(shape)} for shape in ([2, 6], [4, 3])]
    for inputs in calls:
        preheat.run(model, inputs, *CPU)
    preheat.call("tag", model, "both")
    assert preheat.try_run("both", rows(3), status=2).stderr.count("--bind 'to'") == 2
    for inputs in calls:
        assert preheat.run("both", inputs)["y"].shape == tuple(inputs["to"])


def test_a_tag_does_not_guess_between_sets_of_outputs(stocked):
    inner = onnx.load(stocked.folder / "tuned.onnx").graph.node[0].output[0]
    build(stocked, "tuned.onnx", "--dim", "batch=1..4", "--keep", inner)
    stocked.call("tag", "tuned.onnx", "both")
    assert f"--keep '{inner}'" in stocked.try_run("both", rows(3), status=2).stderr
    assert set(stocked.run("both", rows(3), "--keep", inner)) == {"y", inner}

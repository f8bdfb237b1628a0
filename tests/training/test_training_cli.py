"""The flags of training, and what the commands say of a program that trains."""

import itertools
import json

import numpy as np
import pytest
from checkpoint_helpers import ADAMW, BATCH, CPU, SGD, SHAPES, assert_same_tensors, batch, build, furnish, take_steps
from safetensors.numpy import load_file

pytestmark = pytest.mark.usefixtures("with_kernels")

TRAIN = ("--train", "train.json")


@pytest.fixture(autouse=True)
def files(preheat):
    furnish(preheat)


def test_run_builds_a_step_on_a_miss_and_then_hits(preheat, target):
    words = (*TRAIN, "--target", target)
    first = take_steps(preheat, *words, tag="model.onnx")
    later = take_steps(
        preheat, *words, "--require-hit", "--steps", 20, "--outputs", "outputs.safetensors", tag="model.onnx"
    )
    assert (first["hit"], first["steps"], later["hit"], later["steps"]) == (False, 1, True, 20)
    assert preheat.outputs()["loss"] == later["loss"] < first["loss"] / 2
    preheat.try_run("model.onnx", batch(rows=5), *words, "--require-hit", status=0)
    message = preheat.call("run", "model.onnx", "--target", target, "--random-inputs", "--require-hit", status=3).stderr
    assert 'train: built {"loss"' in message and "wanted none" in message


def test_the_key_has_the_settings_and_not_their_spelling(preheat):
    def key(text):
        (preheat.folder / "train.json").write_bytes(text)
        return preheat.json("build", "model.onnx", *TRAIN, *CPU, *BATCH, "--check", status=3)["variants"][0]["key"]

    plain = key(json.dumps(ADAMW).encode())
    turned = json.dumps(dict(reversed(ADAMW.items())), indent=2)
    assert key(f"\ufeff// from Windows\n{turned}\n".replace("\n", "\r\n").encode()) == plain
    assert key(json.dumps(SGD).encode()) != plain


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(ADAMW).encode("utf-16"), "it is in UTF-16; save it as UTF-8"),
        (b"", "it is not JSON"),
        (b"loss: loss", "it is not JSON"),
        (b'{"loss": "a", "loss": "b"}', "it sets 'loss' twice"),
        (json.dumps(ADAMW | {"trainable": ["w" * 2**20]}).encode(), "larger than 1 MiB"),
        (json.dumps(ADAMW | {"optimiser": {}}).encode(), "unknown field 'optimiser'"),
    ],
    ids=["UTF-16", "empty", "YAML", "repeated", "huge", "misspelt"],
)
def test_a_bad_file_is_refused_with_the_cause(preheat, text, cause):
    (preheat.folder / "train.json").write_bytes(text)
    for command in (("build", *BATCH), ("run", "--inputs", "batch.safetensors")):
        message = preheat.refusal(*command, "model.onnx", *TRAIN, *CPU)
        assert "--train" in message and cause in message


def test_a_schedule_needs_a_pipeline_that_trains(preheat):
    def words(*more):
        return ("build", "model.onnx", *CPU, *BATCH, *more, "--check")

    assert "add --train and --stages" in preheat.refusal(*words("--schedule", "1f1b"))
    assert "add --stages" in preheat.refusal(*words("--schedule", "gpipe", *TRAIN))
    assert "add --train" in preheat.refusal(*words("--schedule", "gpipe", "--stages", 2))
    pipeline = (*TRAIN, "--stages", 2)
    assert "takes gpipe, 1f1b or 1f1b-low-memory" in preheat.refusal(*words("--schedule", "zero-bubble", *pipeline))
    names = [(), *(("--schedule", name) for name in ("1f1b", "gpipe", "1f1b-low-memory"))]
    keys = [preheat.json(*words(*pipeline, *name), status=3)["variants"][0]["key"] for name in names]
    assert keys[0] == keys[1] and len(set(keys)) == 3


def test_the_learning_rate_is_an_input_or_a_flag(preheat):
    inputs = batch()
    del inputs["learning_rate"]
    for _ in ("a miss", "a hit"):
        assert "--learning-rate" in preheat.try_run("model.onnx", inputs, *TRAIN, *CPU, status=2).stderr
        by_flag = preheat.run("model.onnx", inputs, *TRAIN, *CPU, "--learning-rate", 0.02, "--steps", 3)
    assert_same_tensors(by_flag, preheat.run("model.onnx", batch(), *TRAIN, *CPU, "--steps", 3))
    assert "given twice" in preheat.try_run("model.onnx", batch(), *TRAIN, "--learning-rate", 1, status=2).stderr
    for wrong in ("-1", "nan", "fast"):
        assert "--learning-rate" in preheat.refusal("run", "model.onnx", *TRAIN, f"--learning-rate={wrong}")

    def loss(*more):
        return preheat.json("run", "model.onnx", *TRAIN, *CPU, "--random-inputs", *more)["loss"]

    assert loss("--steps", 5) == loss("--steps", 5, "--learning-rate", 0.001) < loss()
    assert loss("--steps", 5, "--learning-rate", 0) == loss()


def test_repeats_and_traces_change_nothing_that_is_written(preheat, target):
    build(preheat, "--target", target, *BATCH)
    words = ("--target", target, "--steps", 2, "--outputs", "outputs.safetensors", "--save-state")
    plain = take_steps(preheat, *words, "plain.safetensors")
    outputs = preheat.outputs()
    timed = take_steps(preheat, *words, "timed.safetensors", "--repeat", 3, "--trace", "trace.json")
    assert timed["steady_run_ms"] > 0 and (timed["steps"], timed["loss"]) == (2, plain["loss"])
    assert_same_tensors(preheat.outputs(), outputs)
    assert_same_tensors(*(load_file(preheat.folder / f"{name}.safetensors") for name in ("timed", "plain")))


def test_flags_that_do_not_suit_the_program_are_refused(preheat):
    preheat.call("build", "model.onnx", *CPU, *BATCH, "--tag", "plain")
    assert preheat.json("run", "plain", "--random-inputs")["steps"] is None
    for flag, value in {
        "--steps": 2,
        "--learning-rate": 1,
        "--save-state": "out.safetensors",
        "--export-weights": "out.safetensors",
        "--restore-state": "batch.safetensors",
    }.items():
        assert f"{flag} is for a program that trains" in preheat.refusal("run", "plain", "--random-inputs", flag, value)
    assert not list(preheat.folder.glob("out*"))
    assert "leave out --train" in preheat.refusal("check", "model.onnx", *TRAIN)


def test_a_tag_with_both_kinds_of_variant_needs_the_option(preheat):
    entry = {"model": "model.onnx", "targets": "cpu", "dims": {"batch": 8}}
    preheat.build_project([entry, entry | {"train": "train.json"}])
    assert "different options" in preheat.refusal("run", "model", "--random-inputs")
    assert take_steps(preheat, *TRAIN, tag="model")["steps"] == 1
    assert sorted(variant["trains"] for variant in preheat.json("ls")["variants"]) == [False, True]
    assert preheat.call("ls").stdout.count("batch=8, trains") == 1


def test_inspect_shows_what_is_trained(preheat):
    assert "--train train.json" in preheat.json("inspect", "model.onnx", *TRAIN)["build_command"]
    build(preheat, *CPU, *BATCH)
    training = preheat.json("inspect", "step")["variants"][0]["training"]
    assert json.loads(training["settings"]) == ADAMW
    weights = {tensor["name"]: tuple(tensor["shape"]) for tensor in training["tensors"] if tensor["role"] == "weight"}
    assert weights == SHAPES | {"bias": (16,)}
    assert training["trained_bytes"] == 3 * 4 * sum(np.prod(shape) for shape in weights.values()) + 8
    assert "5 weights; a step changes 16 tensors" in preheat.call("inspect", "step").stdout
    assert "optimizer.exp_avg.head" in preheat.call("inspect", "step", "--dot").stdout


def test_tune_times_the_kernels_of_a_step(preheat):
    plain, step = (preheat.json("tune", "model.onnx", *CPU, *BATCH, *more, "-o", "t.json") for more in ((), TRAIN))
    assert len(step["kernels"]) > len(plain["kernels"])
    build(preheat, *CPU, *BATCH, "--tuning", "t.json")
    assert take_steps(preheat, "--steps", 9)["loss"] < take_steps(preheat)["loss"]


@pytest.mark.parametrize(("schedule", "chunks"), [("gpipe", 1), ("1f1b", 2)])
def test_the_timeline_has_backward_turns(preheat, schedule, chunks):
    pipeline = ("--stages", 2, "--chunks", chunks, "--cut", "Tanh*" if chunks == 2 else "Tanh_5*")
    build(preheat, *CPU, *BATCH, *pipeline, "--micro-batches", 4, "--schedule", schedule)
    variant = preheat.json("inspect", "step")["variants"][0]
    stages = variant["pipeline"]["timeline"]
    turns = {
        (turn["micro_batch"], turn["backward"], 2 * turn["chunk"] + stage): turn
        for stage in range(2)
        for turn in stages[stage]
    }
    parts = range(2 * chunks)
    for micro_batch in range(4):
        path = [turns[micro_batch, False, part] for part in parts]
        path += [turns[micro_batch, True, part] for part in reversed(parts)]
        assert all(a["end"] <= b["start"] for a, b in itertools.pairwise(path))
    assert all(a["end"] <= b["start"] for stage in stages for a, b in itertools.pairwise(stage))
    idle = 1 - sum(turn["end"] - turn["start"] for turn in turns.values()) / 2
    assert variant["pipeline"]["idle_share"] == pytest.approx(idle) and 0 < idle < 1
    assert all(rank["trained_bytes"] > 8 for rank in variant["ranks"])
    text = preheat.call("inspect", "step").stdout
    assert "TRAINED" in text and "(< is backward)" in text

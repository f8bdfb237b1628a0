"""Saving, restoring and exporting on one device."""

import fcntl
import json
import os
import resource
import signal
import subprocess

import numpy as np
import pytest
from checkpoint_helpers import (
    ADAMW,
    BATCH,
    CPU,
    SGD,
    assert_same_tensors,
    batch,
    build,
    classifier,
    furnish,
    initializers,
    run_job,
    take_steps,
)
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from support.cli import BUILD, REAL_GPU

pytestmark = pytest.mark.usefixtures("with_kernels")

SAVE, RESTORE = ("--save-state", "state.safetensors"), ("--restore-state", "state.safetensors")


@pytest.fixture
def trainer(preheat):
    furnish(preheat)
    build(preheat, *CPU, *BATCH)
    return preheat


def test_a_killed_job_goes_on_to_the_same_bits_with_no_compiler(preheat, target):
    furnish(preheat, classifier(dropout=True), ADAMW | {"clip_norm": 0.5})
    build(preheat, "--target", target, *BATCH)
    job = """
        context = preheat.load("step", target=target, require_hit=True).context()
        path = os.environ["CHECKPOINT"]
        if os.path.exists(path):
            context.restore_state(path)
        while context.steps < 12:
            print(context.steps, context(batch(context.steps))["loss"].tobytes().hex(), flush=True)
            if context.steps % 4 == 0:
                context.save_state(path)
            if context.steps == int(os.getenv("KILL_AT", "0")):
                os.kill(os.getpid(), 9)
        assert not any(name in open("/proc/self/maps").read() for name in ("libpreheat_build", "nvrtc"))
    """
    whole = run_job(preheat, job, target, env={"CHECKPOINT": "whole.safetensors"}).stdout.splitlines()
    env = {"CHECKPOINT": "resumed.safetensors", "CC": "false"}
    run_job(preheat, job, target, status=-signal.SIGKILL, env=env | {"KILL_AT": "6"})
    assert run_job(preheat, job, target, env=env).stdout.splitlines() == whole[4:]
    assert (preheat.folder / "resumed.safetensors").read_bytes() == (preheat.folder / "whole.safetensors").read_bytes()
    preheat.call("verify")


def test_a_job_that_is_killed_while_it_saves_leaves_the_last_checkpoint(trainer):
    take_steps(trainer, "--steps", 2, *SAVE)
    before = (trainer.folder / "state.safetensors").read_bytes()
    job = """
        import resource, signal
        context = preheat.load("step").context()
        context(batch())
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
        context.save_state("state.safetensors")
    """
    run_job(trainer, job, status=-signal.SIGXFSZ)
    assert (trainer.folder / "state.safetensors").read_bytes() == before
    assert (trainer.folder / "state.safetensors.partial").stat().st_size == 3000
    assert take_steps(trainer, *RESTORE, *SAVE)["steps"] == 3
    assert [path.name for path in trainer.folder.glob("state*")] == ["state.safetensors"]


def test_a_write_that_fails_leaves_the_last_checkpoint(trainer):
    take_steps(trainer, *SAVE)
    before = (trainer.folder / "state.safetensors").read_bytes()
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))}
    assert "File too large" in take_steps(trainer, *RESTORE, *SAVE, status=1, **limit)["error"]["message"]
    assert [path.read_bytes() for path in trainer.folder.glob("state*")] == [before]


def test_a_checkpoint_has_whole_tensors_under_their_names(preheat, target):
    furnish(preheat)
    build(preheat, "--target", target, *BATCH)
    first = initializers(classifier().proto())
    del first["frozen"]
    preheat.run("step", batch() | {"learning_rate": np.array(0, np.float32)}, "--target", target, "--steps", 3, *SAVE)
    state = load_file(preheat.folder / "state.safetensors")
    moments = {f"optimizer.{moment}.{name}" for moment in ("exp_avg", "exp_avg_sq") for name in first}
    assert state.keys() == {*first, *moments, "optimizer.step"}
    assert_same_tensors({name: state[name] for name in first}, first)
    assert state["optimizer.step"] == 3 and all(state[name].any() for name in moments)
    with safe_open(preheat.folder / "state.safetensors", "np") as file:
        assert file.metadata() == {"preheat_format": "1"}


def test_a_checkpoint_moves_between_the_cpu_and_a_gpu(trainer):
    build(trainer, "--target", "cuda", *BATCH, tag="gpu")
    take_steps(trainer, "--steps", 3, *SAVE)
    take_steps(trainer, "--target", "cuda", "--steps", 3, *RESTORE, *SAVE, tag="gpu")
    assert take_steps(trainer, *RESTORE)["loss"] == pytest.approx(take_steps(trainer, "--steps", 7)["loss"], rel=1e-4)


def test_exported_weights_start_the_optimizer_afresh(trainer):
    take_steps(trainer, "--steps", 5, *SAVE, "--export-weights", "weights.safetensors")
    state, weights = (load_file(trainer.folder / f"{name}.safetensors") for name in ("state", "weights"))
    assert_same_tensors(weights, {name: state[name] for name in ADAMW["trainable"]})
    trainer.call("set-weights", "model.onnx", "weights.safetensors", "-o", "tuned.onnx")
    restored = take_steps(trainer, "--steps", 2, "--restore-state", "weights.safetensors")
    rebuilt = take_steps(trainer, "--steps", 2, "--train", "train.json", *CPU, *BATCH, tag="tuned.onnx")
    assert (restored["steps"], restored["loss"]) == (2, rebuilt["loss"])


def test_half_weights_are_saved_as_f32_and_exported_as_the_model_has_them(preheat):
    furnish(preheat, classifier(dtype=np.float16))
    save_file(batch() | {"x": batch()["x"].astype(np.float16)}, preheat.folder / "batch.safetensors")
    build(preheat, *CPU, *BATCH)
    take_steps(preheat, "--steps", 3, *SAVE, "--export-weights", "weights.safetensors")
    state, weights = (load_file(preheat.folder / f"{name}.safetensors") for name in ("state", "weights"))
    assert state["head"].dtype == np.float32
    assert_same_tensors(weights, {name: state[name].astype(np.float16) for name in ADAMW["trainable"]})
    take_steps(preheat, "--restore-state", "weights.safetensors")
    preheat.call("set-weights", "model.onnx", "state.safetensors", "-o", "from_state.onnx")
    preheat.call("set-weights", "model.onnx", "weights.safetensors", "-o", "from_weights.onnx")
    assert (preheat.folder / "from_state.onnx").read_bytes() == (preheat.folder / "from_weights.onnx").read_bytes()


def test_a_file_that_does_not_fit_is_named_and_changes_nothing(trainer):
    take_steps(trainer, *SAVE)
    state = load_file(trainer.folder / "state.safetensors")
    data = (trainer.folder / "state.safetensors").read_bytes()

    def without(name):
        return {other: value for other, value in state.items() if other != name}

    cases = {
        "lacks the tensor 'up', which the program trains": without("up"),
        "another optimizer: it lacks 'optimizer.exp_avg.up'": without("optimizer.exp_avg.up"),
        "another optimizer: it lacks 'optimizer.step'": without("optimizer.step"),
        "another optimizer: it has 'optimizer.momentum.up'": state | {"optimizer.momentum.up": state["up"]},
        "has the tensor 'frozen', which the program does not train": state | {"frozen": state["bias"]},
        "has 'up' as f32 [16, 8], and the program trains it as f32 [8, 16]": state | {"up": state["down"]},
        "has 'up' as f64 [8, 16]": state | {"up": state["up"].astype(np.float64)},
        "it counts -1 steps": state | {"optimizer.step": np.array(-1)},
        "lacks the tensor": {},
        "ends inside tensor": data[:-4],
        "does not start as one": b"",
        "a zip archive": b"PK\x03\x04" + data,
        "in checkpoint format '2'": data.replace(b'"preheat_format":"1"', b'"preheat_format":"2"'),
    }
    for number, contents in enumerate(cases.values()):
        path = trainer.folder / f"bad{number}"
        path.write_bytes(contents) if isinstance(contents, bytes) else save_file(contents, path)
    job = f"""
        context = preheat.load("step").context()
        for step in range(3):
            context(batch(step))
        context.save_state("before")
        for number, cause in enumerate({list(cases)}):
            message = refusal(context.restore_state, f"bad{{number}}")
            assert cause in message and f"bad{{number}}" in message, message
        assert "No such file" in refusal(context.restore_state, "absent")
        assert context.steps == 3
        context.save_state("after")
    """
    run_job(trainer, job)
    assert (trainer.folder / "after").read_bytes() == (trainer.folder / "before").read_bytes()
    (trainer.folder / "train.json").write_text(json.dumps(SGD))
    build(trainer, *CPU, *BATCH)
    assert "another optimizer" in take_steps(trainer, *RESTORE, status=2)["error"]["message"]


def test_a_place_that_cannot_be_written_is_refused_before_any_work(preheat):
    furnish(preheat)
    os.mkfifo(preheat.folder / "pipe")
    words = ("run", "model.onnx", "--train", "train.json", *CPU, "--inputs", "batch.safetensors")
    for path, cause in {
        "absent/state": "its folder does not exist",
        ".": "it is a folder",
        "pipe": "a pipe",
        "": "give the name of a file",
        "model.onnx": "end 'model.onnx' in .safetensors",
    }.items():
        assert cause in preheat.refusal(*words, "--save-state", path)
    assert "there is no checkpoint" in preheat.refusal(*words, *RESTORE)
    with (preheat.folder / "state.safetensors.partial").open("w") as other:
        fcntl.flock(other, fcntl.LOCK_EX)
        assert "another job is writing" in preheat.call(*words, *SAVE, status=1).stderr
    assert preheat.json("ls")["variants"] == []


def test_saving_keeps_a_link_and_the_permissions(trainer):
    real = trainer.folder / "größe 1.safetensors"
    real.touch(0o600)
    (trainer.folder / "state.safetensors").symlink_to(real.name)
    take_steps(trainer, *SAVE)
    assert (trainer.folder / "state.safetensors").is_symlink()
    assert load_file(real)["optimizer.step"] == 1 and real.stat().st_mode & 0o777 == 0o600


def test_each_context_trains_weights_of_its_own(preheat, target):
    furnish(preheat)
    job = f"""
        built = preheat.build("model.onnx", target=target, dims=dict(batch=8), train={ADAMW})
        model = preheat.load(built["manifest"], target=target)
        assert model.trains and [info.name for info in model.inputs] == ["x", "labels", "learning_rate"]
        assert ".context()" in refusal(model, batch())
        model.warmup()
        first, second = model.context(), model.context()
        losses = [first(batch())["loss"] for _ in range(4)]
        assert losses[3] < losses[0] == second(batch())["loss"] and (first.steps, second.steps) == (4, 1)
        assert "labels" in refusal(second, batch() | dict(labels=[1]))
        assert second(batch() | dict(learning_rate=np.float64(0.02)))["loss"] == losses[1]
        assert second(batch())["loss"] == losses[2]
        first.reset()
        assert first.steps == 0 and [first(batch())["loss"] for _ in range(4)] == losses

        plain = preheat.load("model.onnx", target=target, dims=dict(batch=8))
        assert not plain.trains and "does not train" in refusal(plain.context().save_state, "state")
    """
    run_job(preheat, job, target)


def test_the_weights_follow_a_context_from_variant_to_variant(preheat, target):
    furnish(preheat)
    entry = {"model": "model.onnx", "train": "train.json", "targets": target}
    preheat.build_project([entry | {"dims": {"batch": size}} for size in (4, 8)])
    job = """
        moving = preheat.load("model", target=target).context()
        fixed = {rows: preheat.load("model", target=target, dims=dict(batch=rows)).context() for rows in (4, 8)}
        for step, rows in enumerate([8, 8, 4, 8, 4]):
            if step > 0:
                fixed[rows].restore_state("state")
            assert moving(batch(step, rows))["loss"] == fixed[rows](batch(step, rows))["loss"]
            fixed[rows].save_state("state")
        assert moving.steps == 5
    """
    run_job(preheat, job, target)


def test_the_cpp_api_resumes_and_resets(preheat, target):
    furnish(preheat)
    build(preheat, "--target", target, *BATCH)
    step = "batch.safetensors"
    words = [BUILD / "tests/bin/run_steps", "step", target, "graph", "save:first", step, "save:one", step, "save:two"]
    words += ["restore:one", step, "save:two-again", "export:weights", "steps", "reset", "save:first-again", "steps"]
    env = preheat.environment([target])
    assert subprocess.check_output(words, env=env, cwd=preheat.folder, text=True).split() == ["2", "0"]
    for name in ("first", "two"):
        assert_same_tensors(load_file(preheat.folder / f"{name}-again"), load_file(preheat.folder / name))
    np.testing.assert_array_equal(*(load_file(preheat.folder / name)["head"] for name in ("weights", "two")))


def test_the_c_api_saves_and_restores(trainer):
    take_steps(trainer, "--steps", 3, *SAVE, "--export-weights", "weights")
    job = f"""
        import ctypes
        api = ctypes.CDLL({str(BUILD / "lib/libpreheat.so")!r})
        model, context = ctypes.c_void_p(), ctypes.c_void_p()
        assert api.preheat_load(b"step", None, ctypes.byref(model)) == 0
        assert api.preheat_context_create(model, 1, None, ctypes.byref(context)) == 0
        assert api.preheat_context_restore_state(context, None) == 2
        assert api.preheat_context_restore_state(context, b"state.safetensors") == 0
        assert api.preheat_context_steps(context) == 3
        assert api.preheat_context_save_state(context, b"state-again") == 0
        assert api.preheat_context_export_weights(context, b"weights-again") == 0
    """
    run_job(trainer, job)
    for copy, name in {"state-again": "state.safetensors", "weights-again": "weights"}.items():
        assert (trainer.folder / copy).read_bytes() == (trainer.folder / name).read_bytes()


@pytest.mark.skipif(REAL_GPU, reason="it limits the simulator's memory")
def test_a_gpu_keeps_no_copy_of_the_initial_values(preheat):
    model = classifier()
    model.output(model.ReduceSum(model.Gather(model.weight(2**20, 2), [0]), keepdims=0), "loss")
    furnish(preheat, model, SGD | {"loss": "loss", "trainable": [model.initializers[-2].name]})
    build(preheat, "--target", "cuda", *BATCH)
    variant = preheat.json("inspect", "step")["variants"][0]
    assert variant["weight_bytes"] >= 8 << 20
    needed = (variant["arena_bytes"] + variant["training"]["trained_bytes"] >> 20) + 4
    preheat.call("run", "step", "--target", "cuda", "--random-inputs", env={"PREHEAT_GPUSIM_MEMORY_MIB": str(needed)})

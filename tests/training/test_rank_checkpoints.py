"""Checkpoints of jobs that have ranks."""

import numpy as np
import pytest
from checkpoint_helpers import ADAMW, BATCH, CPU, build, furnish, run_job, take_steps
from safetensors.numpy import load_file

from support.mpi import mpirun, needs_mpi

pytestmark = [needs_mpi, pytest.mark.usefixtures("with_kernels")]

SHARDED = ADAMW | {"optimizer": {"type": "adamw", "sharded": True}}
PLAN = '{"tensors": {"up": [null, "model"], "down": ["model", null]}}'
WAYS = {
    "tensor": (2, ADAMW, "--mesh model=2 --sharding plan.json"),
    "sharded optimizer": (2, SHARDED, "--mesh data=2"),
    "pipeline": (2, ADAMW, "--stages 2 --chunks 2 --micro-batches 2 --cut Tanh*"),
    "tensor and sharded optimizer": (4, SHARDED, "--mesh data=2,model=2 --sharding plan.json"),
    "pipeline and sharded optimizer": (4, SHARDED, "--mesh data=2 --stages 2 --micro-batches 2 --cut Tanh_5*"),
}
CASES = [*((way, "cpu") for way in WAYS), ("tensor", "cuda")]


def build_way(preheat, way, target="cpu", tag="step"):
    ranks, settings, flags = WAYS[way]
    furnish(preheat, settings=settings)
    (preheat.folder / "plan.json").write_text(PLAN)
    build(preheat, "--target", target, *BATCH, *flags.split(), tag=tag)
    return ranks


@pytest.mark.parametrize(("way", "target"), CASES)
def test_ranks_go_on_from_one_device_and_it_from_them(preheat, way, target):
    furnish(preheat)
    build(preheat, *CPU, *BATCH, tag="one")
    take_steps(preheat, "--steps", 2, "--save-state", "two", "--export-weights", "weights", tag="one")
    take_steps(preheat, "--steps", 4, "--save-state", "four", tag="one")
    job = """
        context = preheat.load("step", target=target).context()
        context.restore_state("two")
        context.save_state("two-again")
        context.export_weights("weights-again")
        for _ in range(2):
            context(batch())
        assert context.steps == 4
        context.save_state("four-again")
    """
    run_job(preheat, job, target, build_way(preheat, way, target))
    for name in ("two", "weights"):
        assert (preheat.folder / f"{name}-again").read_bytes() == (preheat.folder / name).read_bytes()
    actual, expected = (load_file(preheat.folder / name) for name in ("four-again", "four"))
    for name in expected:
        assert np.linalg.norm(actual[name] - expected[name]) <= 1e-4 * np.linalg.norm(expected[name]), name
    assert take_steps(preheat, "--restore-state", "four-again", tag="one")["steps"] == 5


def test_the_command_saves_on_one_mesh_and_restores_on_another(preheat):
    files = ("--inputs", "batch.safetensors", "--steps", 2, "--save-state", "state")
    for way, more in (("pipeline", ()), ("tensor", ("--restore-state", "state"))):
        mpirun(preheat, (build_way(preheat, way), preheat.binary, "run", "step", *files, *more))
    build(preheat, *CPU, *BATCH)
    resumed = take_steps(preheat, "--restore-state", "state")
    assert resumed["loss"] == pytest.approx(take_steps(preheat, "--steps", 5)["loss"], rel=1e-4)


def test_a_failure_on_one_rank_is_one_on_all_and_they_go_on(preheat):
    job = """
        import resource
        context = preheat.load("step", rank_timeout="30s").context()
        for name in ("one", "two"):
            context(batch())
            context.save_state(name)
        assert "its folder does not exist" in refusal(context.save_state, "absent/state")
        assert "No such file" in refusal(context.restore_state, ["one", "absent"][rank])
        message = refusal(context.restore_state, ["one", "two"][rank])
        assert "rank 0 restores a checkpoint of step 1, and rank 1 restores a checkpoint of step 2" in message
        assert "the ranks differ" in refusal([context.save_state, context.export_weights][rank], "other")

        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
        assert "File too large" in refusal(context.save_state, "two")
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        context.save_state("two-again")
    """
    run_job(preheat, job, ranks=build_way(preheat, "sharded optimizer"))
    assert (preheat.folder / "two-again").read_bytes() == (preheat.folder / "two").read_bytes()
    assert not [*preheat.folder.glob("*.partial"), *preheat.folder.glob("other")]

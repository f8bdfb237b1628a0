"""Jobs under real mpirun whose ranks each have a simulated GPU, and the stand-in for NCCL between them."""

import json

import pytest
from rank_helpers import BATCH, rows, run_python, save_mlp

import zoo
from support.blocks import Llama
from support.cli import BINARY, SIMULATOR
from support.mpi import mpirun, needs_mpi, run_on_ranks
from support.oracle import Oracle, assert_matches

pytestmark = needs_mpi
CUDA = ("--target", "cuda:sm_90")
RUN = (BINARY, "run", "spread", "--random-inputs", *CUDA)
slow = pytest.mark.models

TWO_GPU_WAYS = ["--mesh data=2", "--mesh model=2 --sharding auto", "--stages 2 --chunks 2 --micro-batches 2"]
MIXED = "--mesh model=2 --sharding auto --stages 2 --micro-batches 2"


def gpus(count, seed=0):
    return {"PREHEAT_GPUSIM_DEVICE_COUNT": str(count), "PREHEAT_GPUSIM_SEED": str(seed)}


def check(preheat, path, flags, samples):
    """Each sample runs with another order of the work on the streams."""
    preheat.call("build", path, *CUDA, *flags, "--tag", "spread")
    ranks = len(preheat.json("inspect", "spread")["variants"][0]["ranks"])
    for seed, inputs in enumerate(samples):
        outputs = run_on_ranks(preheat, ranks, "spread", inputs, *CUDA, env=gpus(ranks, seed))
        assert_matches(outputs, Oracle(path)(inputs))


@pytest.mark.parametrize("way", [MIXED, *(pytest.param(way, marks=slow) for way in TWO_GPU_WAYS)])
def test_a_llama_shaped_model(preheat, way):
    model = Llama()
    path = model.save(preheat.folder / "llama.onnx")
    samples = [model.feeds(batch=4, seq=7, past=0), model.feeds(batch=2, seq=1, past=9)]
    check(preheat, path, [*model.dim_flags(), *way.split()], samples)


@slow
@pytest.mark.parametrize("way", TWO_GPU_WAYS)
def test_minilm(preheat, way):
    check(preheat, zoo.model_path("minilm"), [*zoo.TEXT_DIMS, *way.split()], [zoo.sample_inputs("minilm", 2, 19)])


@pytest.fixture
def spread(preheat):
    """A store with a small model for two GPUs."""
    preheat.call("build", save_mlp(preheat.folder / "mlp.onnx"), *CUDA, *BATCH, "--mesh", "data=2", "--tag", "spread")
    return preheat


def test_each_rank_needs_a_gpu_of_its_own_and_may_see_no_other(spread):
    assert "needs a GPU of its own" in mpirun(spread, (2, *RUN), env=gpus(1), status=1).stderr
    programs = [(1, "env", f"CUDA_VISIBLE_DEVICES={rank}", *RUN, "--trace", "trace.json") for rank in range(2)]
    assert "gpusim" not in mpirun(spread, *programs, env=gpus(1)).stderr
    events = json.loads((spread.folder / "trace.json").read_text())["traceEvents"]
    assert any(event["name"].startswith("AllGather") for event in events)


def test_nccl_loads_only_for_a_program_that_has_groups(spread):
    assert spread.json("inspect", "spread")["variants"][0]["requires"] == ["mpi", "nccl"]
    (spread.folder / "libnccl.so.2").touch()
    env = gpus(2) | {"LD_LIBRARY_PATH": f"{spread.folder}:{SIMULATOR}"}
    assert "requires NCCL, which cannot be opened" in mpirun(spread, (2, *RUN), env=env, status=1).stderr
    assert_matches(spread.run("mlp.onnx", rows(2), *CUDA, env=env), Oracle(spread.folder / "mlp.onnx")(rows(2)))


def test_a_collective_that_never_ends_is_aborted_at_the_deadline(spread):
    """The stand-in's messages are files in a folder, so a file in its place is a network that has failed."""
    (spread.folder / "tmp").mkdir()
    result = run_python(
        spread,
        """
        import glob, shutil
        first = preheat.load("spread")
        model = preheat.load("spread", rank_timeout="3s")
        assert (model(x=rows(4))["y"] == first(x=rows(4))["y"]).all()
        for folder in glob.glob("tmp/gpusim-nccl-*") * (rank == 0):
            shutil.rmtree(folder)
            open(folder, "w").close()
        sys.exit(refusal(lambda: model(x=rows(4))))
        """,
        status=1,
        env=gpus(2) | {"LD_LIBRARY_PATH": str(SIMULATOR), "TMPDIR": str(spread.folder / "tmp")},
    )
    assert "waited 3 s for the AllGather over data" in result.stderr


def test_a_rank_closes_a_model_without_the_others(spread):
    """NCCL destroys a communicator only once all its ranks on the machine do."""
    run_python(
        spread,
        """
        early, kept = (preheat.load("spread", rank_timeout="30s") for _ in range(2))
        expected = early(x=rows(2))["y"]
        if rank == 0:
            start = time.monotonic()
            early.close()
            assert time.monotonic() - start > 1, "the stand-in did not wait for the other rank"
        assert (kept(x=rows(2))["y"] == expected).all()
        """,
        env=gpus(2) | {"LD_LIBRARY_PATH": str(SIMULATOR)},
    )

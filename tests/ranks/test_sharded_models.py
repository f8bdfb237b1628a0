"""Models that are spread over ranks give, under real mpirun, what they give on one."""

import itertools
import json
import shutil

import numpy as np
import pytest
from models.architectures import ARCHITECTURES, TINY_FOLDER

import zoo
from support.blocks import Llama, encoder_block
from support.cli import Preheat, dim_flags
from support.graphs import Model
from support.mpi import needs_mpi, run_on_ranks
from support.oracle import Oracle, assert_matches

pytestmark = needs_mpi
CPU = ("--target", "cpu")
slow = pytest.mark.models

# Each with its number of ranks.
WAYS = {
    "data-2": (2, "--mesh data=2"),
    "data-4": (4, "--mesh data=4"),
    "tensor-2": (2, "--mesh model=2 --sharding auto"),
    "tensor-4": (4, "--mesh model=4 --sharding auto"),
    "pipeline-2": (2, "--stages 2 --chunks 2 --micro-batches 4"),
    "pipeline-4": (4, "--stages 4 --micro-batches 4"),
    "data-tensor": (4, "--mesh data=2,model=2 --sharding auto"),
    "data-pipeline": (4, "--mesh data=2 --stages 2 --micro-batches 2"),
    "tensor-pipeline": (4, "--mesh model=2 --sharding auto --stages 2 --chunks 2 --micro-batches 2"),
}
QUICK_WAYS = ["data-tensor", "tensor-pipeline"]


def check(preheat, path, ranks, flags, cases, precision="f32"):
    """Each case is inputs, and then any number of results that they must give. Returns what `inspect` says."""
    preheat.call("build", path, *CPU, *flags, "--tag", "spread")
    for inputs, *results in cases:
        outputs = run_on_ranks(preheat, ranks, "spread", inputs, *CPU)
        for expected in results:
            assert_matches(outputs, expected, precision)
    [variant] = preheat.json("inspect", "spread")["variants"]
    assert len(variant["ranks"]) == ranks
    return variant


def write_plan(preheat, tensors):
    (preheat.folder / "plan.json").write_text(json.dumps({"tensors": tensors}))
    return ["--sharding", "plan.json"]


def unsharded(preheat, path, dims, samples):
    """Cases with the results of one rank and of ONNX Runtime."""
    preheat.call("build", path, *CPU, *dims, "--tag", "whole")
    oracle = Oracle(path)
    return [(inputs, preheat.run("whole", inputs, *CPU), oracle(inputs)) for inputs in samples]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One store for many builds, which have many kernels in common."""
    preheat = Preheat(tmp_path_factory.mktemp("shared"))
    yield preheat
    shutil.rmtree(preheat.folder)


@pytest.fixture(scope="module")
def llama(shared):
    model = Llama()
    path = model.save(shared.folder / "llama.onnx")
    samples = [model.feeds(batch=4, seq=7, past=0), model.feeds(batch=12, seq=1, past=9)]
    return path, model.dim_flags(), unsharded(shared, path, model.dim_flags(), samples)


@pytest.mark.parametrize("way", [way if way in QUICK_WAYS else pytest.param(way, marks=slow) for way in WAYS])
def test_a_llama_shaped_model(shared, llama, way):
    (path, dims, cases), (ranks, flags) = llama, WAYS[way]
    check(shared, path, ranks, [*dims, *flags.split()], cases)


@slow
def test_a_plan_with_a_row_split_embedding_and_split_residuals(shared, llama):
    path, dims, cases = llama
    tensors = {"embedding": ["model", None], "*.q.weight": [None, "model"], "*.down.weight": ["model", None]}
    variant = check(shared, path, 4, [*dims, "--mesh", "model=4", *write_plan(shared, tensors)], cases)
    assert variant["ranks"][0]["collectives"]["AllReduce"] == 1 + 2 * 4
    assert variant["weight_bytes"] < 0.3 * shared.json("inspect", "whole")["variants"][0]["weight_bytes"]

    tensors["*.result"] = ["model", None, None]
    variant = check(shared, path, 2, [*dims, "--mesh", "model=2", *write_plan(shared, tensors)], cases)
    assert "ReduceScatter" in variant["ranks"][0]["collectives"]


@slow
@pytest.mark.parametrize("flags", ["--mesh model=2 --sharding auto", "--stages 2"])
def test_a_cache_that_is_a_state_still_grows_in_place(shared, llama, flags):
    path, dims, cases = llama
    variant = check(shared, path, 2, [*dims, "--state", "present.*=past.*", *flags.split()], cases)
    for program in variant.get("stages", [variant]):
        assert [state["in_place"] for state in program["states"]] == [True] * 8


@pytest.fixture(scope="module")
def minilm(shared):
    path = zoo.model_path("minilm")
    samples = [zoo.sample_inputs("minilm", *size) for size in ((4, 37), (8, 128))]
    return path, unsharded(shared, path, zoo.TEXT_DIMS, samples)


@slow
@pytest.mark.parametrize("way", WAYS)
def test_minilm(shared, minilm, way):
    (path, cases), (ranks, flags) = minilm, WAYS[way]
    variant = check(shared, path, ranks, [*zoo.TEXT_DIMS, *flags.split()], cases)
    if way in ("tensor-2", "tensor-4"):
        assert all(rank["collectives"] == {"AllReduce": 2 * 6} for rank in variant["ranks"])


@slow
@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.parametrize("flags", ["--mesh data=2,model=2 --sharding auto", "--stages 4 --micro-batches 2"])
def test_exported_architectures(shared, name, flags):
    path, inputs = TINY_FOLDER / f"{name}.onnx", ARCHITECTURES[name][0]
    dims = dim_flags(**{dim: f"{least}..{greatest}" for dim, (least, greatest) in inputs.dims().items()})
    sample = inputs.sample(2, 5, 3)
    check(shared, path, 4, [*dims, *flags.split()], [(sample, Oracle(path)(sample))])


@pytest.mark.parametrize("ranks", [pytest.param(2, marks=slow), 4])
def test_a_tensor_parallel_block_has_two_all_reduces_and_its_share_of_the_weights(shared, ranks):
    model = encoder_block()
    path = model.save(shared.folder / "block.onnx")
    inputs = model.feeds(batch=3, seq=11)
    flags = [*model.dim_flags(), "--mesh", f"model={ranks}", "--sharding", "auto"]
    variant = check(shared, path, ranks, flags, [(inputs, Oracle(path)(inputs))])
    whole = sum(len(tensor.raw_data) for tensor in model.initializers)
    for rank in variant["ranks"]:
        assert rank["collectives"] == {"AllReduce": 2}
        assert whole / ranks <= rank["weight_bytes"] <= 1.1 * whole / ranks
        # A ring sends all but one part of the activations twice.
        assert rank["sent_bytes"] == 2 * 2 * (8 * 16 * 128 * 4) * (ranks - 1) // ranks
    assert len({rank["code"] for rank in variant["ranks"]}) == 1


@slow
def test_every_pair_of_layouts_on_two_by_two(shared):
    """One tensor goes through them all in turn. Partial sums are layouts too."""
    splits = [[None, None], [["data", "model"], None], [["model", "data"], None]]
    splits += [["data", "model"], ["data", None], ["model", None]]
    layouts = [{"axes": axes} for axes in splits + [axes[::-1] for axes in splits[1:]]]
    for summed, other in (("data", "model"), ("model", "data")):
        layouts += [{"axes": axes, "partial": [summed]} for axes in ([None, None], [other, None], [None, other])]
    layouts.append({"axes": [None, None], "partial": ["data", "model"]})
    assert len(layouts) == 18

    model, tensors = Model(), {}
    x = model.Neg(model.input("x", [8, 12]))
    for first, second in itertools.product(layouts, repeat=2):
        for layout in (first, second):
            x = model.Identity(x)
            tensors[x] = layout
    model.output(x, "y")
    inputs = model.feeds()
    flags = ["--mesh", "data=2,model=2", *write_plan(shared, tensors)]
    variant = check(shared, model.save(shared.folder / "pairs.onnx"), 4, flags, [(inputs, {"y": -inputs["x"]})])
    assert set(variant["ranks"][0]["collectives"]) == {"AllReduce", "AllGather", "ReduceScatter", "AllToAll"}


@slow
def test_loops_and_sizes_from_the_data_are_computed_whole_between_split_layers(preheat):
    model = Model()
    x = model.Relu(model.MatMul(model.input("x", [model.dim("n", 1, 8), 6]), model.weight(6, 6)))
    states = model.LSTM(model.Unsqueeze(x, [1]), model.weight(1, 16, 6), model.weight(1, 16, 4), hidden_size=4)
    model.output(model.MatMul(model.Reshape(states, [-1, 4]), model.weight(4, 2)), "y")
    model.output(model.NonZero(x), "found")
    path, inputs = model.save(preheat.folder / "m.onnx"), model.feeds(n=6)
    check(preheat, path, 2, [*model.dim_flags(), "--mesh", "data=2"], [(inputs, Oracle(path)(inputs))])


@slow
@pytest.mark.parametrize("bits", [4, 8])
def test_quantised_weights_are_sliced_as_levels(preheat, bits):
    model = Model()

    def layer(x, depth, width):
        levels = model.random.integers(256, size=(width, depth // 32, 4 * bits), dtype=np.uint8)
        scales = model.weight(width * depth // 32, low=0.1 / 2**bits, high=0.2 / 2**bits)
        sizes = {"K": depth, "N": width, "bits": bits, "block_size": 32}
        return model.MatMulNBits(x, levels, scales, domain="com.microsoft", **sizes)

    model.output(layer(model.Relu(layer(model.input("x", [3, 128]), 128, 512)), 512, 128), "y")
    path = model.save(preheat.folder / "m.onnx")
    variant = check(
        preheat, path, 2, ["--mesh", "model=2", "--sharding", "auto"], unsharded(preheat, path, [], [model.feeds()])
    )
    assert variant["weight_bytes"] <= 0.55 * preheat.json("inspect", "whole")["variants"][0]["weight_bytes"]

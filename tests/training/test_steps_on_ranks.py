"""Jobs under mpirun against the same steps on one rank."""

import numpy as np
import pytest

from support.blocks import Llama
from support.cli import Preheat
from support.graphs import Model
from support.mpi import needs_mpi
from support.oracle import assert_matches
from support.training import gradients_in, train

pytestmark = needs_mpi

DIMS = ["--dim", "batch=12", "--dim", "seq=1..4", "--dim", "past=0"]
ADAMW = {"type": "adamw", "eps": 1e-4}
SETTINGS = {"loss": {"type": "cross_entropy", "output": "logits"}, "optimizer": ADAMW, "clip_norm": 0.5}
SHARDED = {"optimizer": ADAMW | {"sharded": True}}
ROWS = '{"auto": true, "tensors": {"embedding": ["model", null]}}'


def train_llama(preheat, settings, *flags, **options):
    """Its head is tied to its embedding, and the micro-batches have different numbers of labels."""
    model = Llama(layers=2)
    model.outputs = model.outputs[-1:]
    head = model.nodes[-2]
    head.input[0] = model.Dropout(head.input[0], 0.1, np.array(True))
    labels = np.where(np.arange(36) % 7 < 2, -100, np.arange(36)).reshape(12, 3)
    inputs = model.feeds(batch=12, seq=3, past=0) | {"labels": labels}
    outputs, state = train(preheat, model, SETTINGS | settings, inputs, *DIMS, *flags, steps=3, rate=0.01, **options)
    return outputs | state


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """One store for all, so that equal kernels are compiled once."""
    preheat = Preheat(tmp_path_factory.mktemp("alone"))
    (preheat.folder / "rows.json").write_text(ROWS)
    return preheat, train_llama(preheat, {})


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.models)


@pytest.mark.parametrize(
    ("ranks", "flags", "settings"),
    [
        (2, "--mesh data=2 --bucket-size 64K", {}),
        (2, "--mesh data=2", SHARDED),
        (2, "--mesh model=2 --sharding auto", {}),
        (2, "--stages 2 --chunks 2 --micro-batches 3", {}),
        slow(4, "--mesh data=4", SHARDED | {"accumulation_steps": 3}),
        slow(4, "--mesh model=4 --sharding rows.json", {"recompute": True}),
        slow(4, "--mesh data=2,model=2 --sharding auto", SHARDED),
        slow(3, "--stages 3 --micro-batches 4 --schedule gpipe", {}),
        slow(4, "--stages 4 --chunks 2 --micro-batches 6 --schedule 1f1b-low-memory", {"recompute": True}),
        slow(8, "--mesh data=2,model=2 --sharding auto --stages 2 --micro-batches 2", SHARDED),
        slow(4, "--mesh data=2 --stages 2 --micro-batches 2 --target cuda", SHARDED),
        slow(2, "--mesh model=2 --sharding auto --target cuda", {}),
    ],
)
def test_a_job_matches_one_rank(alone, ranks, flags, settings):
    preheat, expected = alone
    env = {"PREHEAT_GPUSIM_DEVICE_COUNT": str(ranks)}
    assert_matches(train_llama(preheat, settings, *flags.split(), ranks=ranks, env=env), expected)


def test_a_maximum_over_ranks_finds_its_element_among_recomputed_values(preheat):
    model = Model()
    x = model.Mul(model.input("x", [2, 8, 16]), model.weight(16))
    attended = model.MatMul(model.Softmax(model.MatMul(x, model.Transpose(x, perm=[0, 2, 1]))), x)
    model.output(model.ReduceSum(model.ReduceMax(attended, axes=[1]), keepdims=0), "loss")
    (preheat.folder / "plan.json").write_text('{"tensors": {"x": [null, "model", null]}}')
    inputs, flags = model.feeds(), ["--mesh", "model=2", "--sharding", "plan.json"]
    expected = train(preheat, model, {}, inputs)[1]
    assert_matches(train(preheat, model, {"recompute": True}, inputs, *flags, ranks=2)[1], expected)


def test_a_product_over_ranks_has_its_gradient(preheat):
    model = Model()
    x = model.input("x", [3, 4], values=[1, 2, 3, 4, 0, 2, 3, -1, 0, 2, 0, 5])
    product = model.ReduceProd(model.Add(x, model.weight(3, 4, low=0, high=0)), axes=[1])
    model.output(model.ReduceSum(product, keepdims=0), "loss")
    (preheat.folder / "plan.json").write_text('{"tensors": {"x": [null, "model"]}}')
    state = train(preheat, model, {}, model.feeds(), "--mesh", "model=2", "--sharding", "plan.json", ranks=2)[1]
    np.testing.assert_array_equal(gradients_in(state)["constant_0"], [[24, 12, 8, 6], [-6, 0, 0, 0], [0, 0, 0, 0]])


@pytest.mark.parametrize("operator", ["ReduceMax", "ReduceProd"])
def test_a_reduction_that_is_scattered_over_ranks_has_its_gradient(preheat, operator):
    model = Model()
    x = model.Add(model.input("x", [3, 4, 6]), model.weight(4, 6))
    y = model.MatMul(model.node(operator, x, axes=[1], keepdims=0), model.weight(6, 8))
    model.output(model.ReduceSum(model.Tanh(y), keepdims=0), "loss")
    plan = '{"tensors": {"x": [null, "model", null], "constant_1": ["model", null]}}'
    (preheat.folder / "plan.json").write_text(plan)
    inputs, flags = model.feeds(), ["--mesh", "model=2", "--sharding", "plan.json"]
    expected = train(preheat, model, {}, inputs)[1]
    assert_matches(train(preheat, model, {}, inputs, *flags, ranks=2)[1], expected)


def test_batch_norm_takes_its_moments_over_all_ranks(preheat):
    model = Model()
    x = model.Conv(model.input("x", [4, 2, 5, 5]), model.weight(3, 2, 3, 3))
    vectors = [model.weight(3, low=1, high=2) for _ in range(4)]
    model.output(model.BatchNormalization(x, *vectors, training_mode=1, outputs=3)[0], "y")
    inputs = model.feeds() | {"targets": model.random.normal(size=(4, 3, 3, 3)).astype(np.float32)}
    settings = {"loss": {"type": "mean_squared_error", "output": "y"}}
    expected = train(preheat, model, settings, inputs, steps=2)
    actual = train(preheat, model, settings, inputs, "--mesh", "data=2", steps=2, ranks=2)
    assert_matches(actual[0] | actual[1], expected[0] | expected[1])

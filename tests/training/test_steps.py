"""Steps on one device, against their formulas in NumPy and against differences of ONNX Runtime's results."""

import json

import numpy as np
import pytest
from onnx import numpy_helper

from support.blocks import Llama, encoder_block
from support.graphs import Model
from support.oracle import Oracle, assert_matches
from support.training import gradients_in, train

SQUARES = {"loss": {"type": "mean_squared_error", "output": "y"}}
CLASSES = {"loss": {"type": "cross_entropy", "output": "y"}}


def named(model, name, *shape, **options):
    model.weight(*shape, **options)
    model.initializers[-1].name = name
    return name


def weights_of(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.initializers}


def linear(dtype=np.float32):
    model = Model()
    x = model.input("x", [model.dim("batch", 1, 12), 5], dtype)
    product = model.MatMul(x, named(model, "w", 5, 3, dtype=dtype))
    model.output(model.Add(product, named(model, "b", 3, dtype=dtype)), "y")
    return model


def total(model, x):
    model.output(model.ReduceSum(x, keepdims=0), "loss")
    return model


def sgd_in_numpy(w, g, state, step, rate, momentum=0, weight_decay=0):
    state["momentum"] = momentum * state.get("momentum", 0) + g + weight_decay * w
    return w - rate * state["momentum"]


def adamw_in_numpy(w, g, state, step, rate, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.01):
    state["mean"] = betas[0] * state.get("mean", 0) + (1 - betas[0]) * g
    state["square"] = betas[1] * state.get("square", 0) + (1 - betas[1]) * g * g
    size = np.sqrt(state["square"] / (1 - betas[1] ** step)) + eps
    return w * (1 - rate * weight_decay) - rate * state["mean"] / (1 - betas[0] ** step) / size


@pytest.mark.parametrize(
    ("kind", "numbers", "others"),
    [
        ("sgd", {}, {}),
        ("sgd", {"momentum": 0.9, "weight_decay": 0.1}, {"clip_norm": 0.5, "accumulation_steps": 3}),
        ("adamw", {"betas": [0.8, 0.9], "eps": 1e-3, "weight_decay": 0.2}, {"clip_norm": 1e3}),
    ],
)
def test_an_optimizer_follows_its_formula(preheat, target, kind, numbers, others):
    model = linear()
    inputs = model.feeds(batch=6) | {"targets": model.random.normal(size=(6, 3)).astype(np.float32)}
    settings = SQUARES | others | {"optimizer": {"type": kind, "no_decay": ["b"], **numbers}}
    outputs, state = train(preheat, model, settings, inputs, "--target", target, *model.dim_flags(), steps=6)

    weights, moments = weights_of(model), {"w": {}, "b": {}}
    for step in range(1, 7):
        y = inputs["x"].astype(np.float64) @ weights["w"] + weights["b"]
        error = y - inputs["targets"]
        gradients = {"w": inputs["x"].T @ error * 2 / error.size, "b": error.sum(0) * 2 / error.size}
        norm = np.sqrt(sum((g * g).sum() for g in gradients.values()))
        for name, g in gradients.items():
            update = sgd_in_numpy if kind == "sgd" else adamw_in_numpy
            own = numbers | ({"weight_decay": 0} if name == "b" else {})
            clipped = g * min(others.get("clip_norm", np.inf) / norm, 1)
            weights[name] = update(weights[name], clipped, moments[name], step, 0.1, **own)
    expected = {"y": y, "loss": (error * error).mean()} | ({"gradient_norm": norm} if others else {})
    assert_matches(outputs | {name: state[name] for name in weights}, as_f32(expected | weights))
    assert state["optimizer.step"] == 6


def as_f32(arrays):
    return {name: np.asarray(array, np.float32) for name, array in arrays.items()}


def test_a_lone_weight_is_clipped(preheat, target):
    model = Model()
    total(model, model.Mul(model.input("x", [2], values=[3, 4]), named(model, "w", 2)))
    outputs, state = train(preheat, model, {"clip_norm": 0.5}, model.feeds(), "--target", target)
    np.testing.assert_allclose([outputs["gradient_norm"], *gradients_in(state)["w"]], [5, 0.3, 0.4], rtol=1e-6)


def test_accumulation_divides_by_the_count_of_a_mask_of_floats(preheat):
    model = Model()
    x = model.input("x", [4, 2], values=[1, -1, -2, -2, 3, 5, 4, -6])
    mask = model.Cast(model.Greater(x, 0.0), to=1)
    terms = model.Mul(model.Mul(x, named(model, "w", 2)), mask)
    model.output(model.Div(model.ReduceSum(terms, keepdims=0), model.ReduceSum(mask, keepdims=0)), "loss")
    state = train(preheat, model, {"accumulation_steps": 2}, model.feeds())[1]
    np.testing.assert_allclose(gradients_in(state)["w"], [8 / 4, 5 / 4])


def pooled_attention():
    """Attention is one kernel only in the forward pass, so computing it again gives other last bits."""
    model = Model()
    x = model.Mul(model.input("x", [2, 8, 16]), named(model, "w", 16))
    attended = model.MatMul(model.Softmax(model.MatMul(x, model.Transpose(x, perm=[0, 2, 1]))), x)
    pooled = model.ReduceMax(attended, axes=[1], keepdims=0)
    return total(model, model.MatMul(model.Tanh(model.MatMul(pooled, model.weight(16, 256))), model.weight(256, 1)))


def test_a_maximum_finds_its_element_among_recomputed_values(preheat):
    model = pooled_attention()
    inputs = model.feeds()
    kept, again = (train(preheat, model, {"recompute": flag}, inputs)[1] for flag in (False, True))
    assert_matches(gradients_in(again), gradients_in(kept))


def test_cross_entropy_leaves_out_ignored_labels_and_spoils_those_that_are_no_class(preheat):
    model = linear()
    inputs, weights = model.feeds(batch=4) | {"labels": np.array([2, -100, 0, 1])}, weights_of(model)
    outputs, state = train(preheat, model, CLASSES, inputs)
    x, labels = inputs["x"][[0, 2, 3]], np.eye(3)[[2, 0, 1]]
    powers = np.exp(x @ weights["w"] + weights["b"])
    shares = powers / powers.sum(1, keepdims=True)
    expected = {"loss": -(labels * np.log(shares)).sum() / 3, "w": x.T @ (shares - labels) / 3}
    assert_matches({"loss": outputs["loss"], "w": gradients_in(state)["w"]}, as_f32(expected))
    assert np.isnan(train(preheat, model, CLASSES, inputs | {"labels": np.array([2, 3, 0, 1])})[0]["loss"])


def many_operators():
    """Each has weights of its own."""
    model = Model(opset=21)
    image = model.input("image", [2, 4, 6, 6])

    def moved():
        return model.Add(image, model.weight(2, 4, 6, 6, low=-0.1, high=0.1))

    def cell(operator, gates):
        sequence = model.Reshape(model.Mul(image, model.weight(6)), [24, 2, 6])
        return model.node(
            operator, sequence, model.weight(1, gates * 2, 6), model.weight(1, gates * 2, 2), hidden_size=2
        )

    results = [
        model.node(name, moved()) for name in ("Gelu", "Mish", "Elu", "Sigmoid", "Softmax", "LogSoftmax", "Atan")
    ]
    results += [
        model.Conv(moved(), model.weight(6, 2, 3, 3), model.weight(6), group=2, strides=[2, 1], pads=[1, 1, 1, 0]),
        model.Conv(moved(), model.weight(4, 1, 3, 3), group=4, pads=[1] * 4),
        model.ConvTranspose(moved(), model.weight(4, 2, 2, 2), strides=[2, 2]),
        model.AveragePool(moved(), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        model.LayerNormalization(moved(), model.weight(6), model.weight(6)),
        model.InstanceNormalization(moved(), model.weight(4), model.weight(4)),
        model.Resize(moved(), None, None, [2, 4, 9, 12], mode="linear"),
        model.Pad(moved(), [0, 0, 2, 1, 0, 0, 1, 2], mode="reflect"),
        model.Gather(moved(), [3, 0, 3, -1], axis=1),
        model.CumSum(moved(), 2),
        model.Einsum(moved(), model.weight(4, 6), equation="nchw,cw->nh"),
        cell("GRU", 3),
    ]
    terms = [model.ReduceMean(model.Sin(model.Add(result, 0.5)), keepdims=0) for result in results]
    model.output(model.Sum(*terms), "loss")
    return model


def test_operators_have_the_slopes_that_onnx_runtime_measures(preheat, target):
    model = many_operators()
    inputs = model.feeds()
    gradients = gradients_in(train(preheat, model, {}, inputs, "--target", target)[1])
    assert gradients.keys() == {
        name for name, array in weights_of(model).items() if array.ndim and array.dtype.kind == "f"
    }

    def loss_at(tensor, values):
        tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float32), tensor.name))
        return float(Oracle(model.save(preheat.folder / "moved.onnx"))(inputs)["loss"])

    for tensor in model.initializers:
        if tensor.name in gradients:
            values, slope = numpy_helper.to_array(tensor), np.linalg.norm(gradients[tensor.name])
            step = gradients[tensor.name] / slope * 0.02
            ahead, behind, _ = (loss_at(tensor, values + way * step) for way in (1, -1, 0))
            assert (ahead - behind) / 0.04 == pytest.approx(slope, rel=2e-2), tensor.name


def test_kinks_and_saturation_have_finite_gradients(preheat):
    model = Model()
    x = model.input("x", [3], values=[-200, 0, 200])
    names = ["Relu", "Softplus", "Sigmoid", "Tanh", "Elu"]
    terms = [model.node(name, model.Add(x, named(model, name, 3, low=0, high=0))) for name in names]
    gradients = gradients_in(train(preheat, total(model, model.Sum(*terms)), {}, model.feeds())[1])
    expected = [[0, 0, 1], [0, 0.5, 1], [0, 0.25, 0], [0, 1, 0], [0, 1, 1]]
    np.testing.assert_allclose([gradients[name] for name in names], expected, atol=1e-6)


def test_norms_of_zeros_and_logarithms_of_tiny_sigmoids_have_their_gradients(preheat):
    model = Model()
    x = model.input("x", [1, 1, 2], values=[0, 0])
    norms = ["ReduceL2", "GlobalLpPool"]
    terms = [model.node(name, model.Add(x, named(model, name, 2, low=0, high=0))) for name in norms]
    terms.append(model.Log(model.Sigmoid(model.Add(x, named(model, "logits", 2, low=-80, high=-60)))))
    gradients = gradients_in(train(preheat, total(model, model.Sum(*terms)), {}, model.feeds())[1])
    np.testing.assert_allclose([gradients[name] for name in [*norms, "logits"]], [[0, 0], [0, 0], [1, 1]], atol=1e-6)


def test_a_gradient_passes_through_the_branch_that_is_taken(preheat, target):
    model, inner = Model(), [Model(), Model()]
    x, is_first = model.input("x", [4]), model.input("is_first", [], bool)
    hidden = model.Tanh(model.Mul(x, named(model, "w", 4)))
    inner[0].output(inner[0].Exp(hidden), "then")
    inner[1].output(inner[1].Mul(hidden, named(model, "v", 4)), "else")
    total(model, model.If(is_first, then_branch=inner[0].proto().graph, else_branch=inner[1].proto().graph))
    x, w, v = model.feeds()["x"], *weights_of(model).values()
    h = np.tanh(x * w)
    slope = x * (1 - h * h)
    for taken, expected in {True: {"w": slope * np.exp(h), "v": 0 * v}, False: {"w": slope * v, "v": h}}.items():
        state = train(preheat, model, {}, {"x": x, "is_first": np.array(taken)}, "--target", target)[1]
        assert_matches(gradients_in(state), expected)


def test_dropout_follows_the_seed_and_the_step(preheat, target):
    model = Model()
    x = model.Mul(model.input("x", [64, 64], low=1, high=2), named(model, "w", 64, 64, low=1, high=2))
    for name in "yz":
        model.output(model.Dropout(x, 0.25, np.array(True)), name)
    inputs, w = total(model, "y").feeds(), weights_of(model)["w"]

    def run(seed, steps):
        return train(preheat, model, {"seed": seed}, inputs, "--target", target, steps=steps, rate=0)

    outputs, state = run(1, 1)
    is_kept = outputs["y"] != 0
    assert is_kept.mean() == pytest.approx(0.75, abs=0.03)
    assert_matches({"y": outputs["y"]}, {"y": is_kept * inputs["x"] * w / np.float32(0.75)})
    assert_matches(gradients_in(state), {"w": is_kept * inputs["x"] / np.float32(0.75)})
    np.testing.assert_array_equal(run(1, 1)[0]["y"], outputs["y"])
    for other in (outputs["z"], run(1, 2)[0]["y"], run(2, 1)[0]["y"], np.roll(outputs["y"], 1)):
        assert (is_kept & (other != 0)).mean() == pytest.approx(0.75**2, abs=0.03)
    assert "without --train" in preheat.refusal("build", "model.onnx")


@pytest.mark.parametrize("pieces", [1, 2])
def test_batch_norm_moves_its_running_moments(preheat, pieces):
    model = Model()
    vectors = [named(model, name, 3, low=1, high=2) for name in ("scale", "shift", "mean", "variance")]
    x = model.input("x", [8, 3, 5])
    model.output(model.BatchNormalization(x, *vectors, training_mode=1, momentum=0.75, outputs=3)[0], "y")
    inputs, weights = model.feeds() | {"targets": np.zeros((8, 3, 5), np.float32)}, weights_of(model)
    outputs, state = train(preheat, model, SQUARES | {"accumulation_steps": pieces}, inputs)
    x = inputs["x"].reshape(pieces, -1, 3, 5)
    mean, variance = x.mean((1, 3), keepdims=True), x.var((1, 3), keepdims=True)
    y = ((x - mean) / np.sqrt(variance + 1e-5) * weights["scale"][:, None] + weights["shift"][:, None]).reshape(8, 3, 5)
    moved = {
        name: 0.75 * weights[name] + 0.25 * own.mean(0).ravel()
        for name, own in (("mean", mean), ("variance", variance))
    }
    assert_matches({"y": outputs["y"]} | {name: state[name] for name in moved}, as_f32({"y": y} | moved))
    assert gradients_in(state).keys() == {"scale", "shift"}


def test_recomputation_gives_the_same_gradients_from_a_smaller_arena(preheat):
    model = Llama(layers=8)
    model.outputs = model.outputs[-1:]
    inputs = model.feeds(batch=12, seq=8, past=0) | {"labels": np.arange(96).reshape(12, 8)}
    found = []
    for recompute in (False, True):
        settings = {
            "loss": {"type": "cross_entropy", "output": "logits"},
            "trainable": ["embedding"],
            "recompute": recompute,
        }
        flags = ["--dim", "batch=12", "--dim", "seq=8", "--dim", "past=0", "--target", "cpu"]
        state = train(preheat, model, settings, inputs, *flags)[1]
        [variant] = preheat.json("inspect", "model.onnx", "--train", "train.json", *flags)["variants"]
        found.append((gradients_in(state), variant["arena_bytes"]))
    assert_matches(found[1][0], found[0][0])
    assert found[1][1] < 0.5 * found[0][1]


def test_reduced_precision_keeps_master_weights(preheat, target):
    model = encoder_block(hidden=32, heads=2)
    # Rounding can carry a value across the kink of Relu, which changes its whole gradient.
    next(node for node in model.nodes if node.op_type == "Relu").op_type = "Softplus"
    inputs = model.feeds(batch=2, seq=4) | {"targets": np.ones((2, 4, 32), np.float32)}
    settings = SQUARES | {"trainable": ["up.weight"]}
    exact, rounded = (
        train(preheat, model, settings, inputs, "--target", target, "--precision", precision, rate=1e-3)[1]
        for precision in ("f32", "bf16")
    )
    assert_matches(gradients_in(rounded), gradients_in(exact), "bf16")
    start = weights_of(model)["up.weight"]
    np.testing.assert_array_equal(rounded["up.weight"], start - np.float32(1e-3) * gradients_in(rounded)["up.weight"])


def test_a_model_of_halves_is_updated_by_less_than_its_precision(preheat):
    model = linear(np.float16)
    inputs = model.feeds(batch=4) | {"targets": np.zeros((4, 3), np.float16)}
    state = train(preheat, model, SQUARES, inputs, rate=1e-6)[1]
    assert state["w"].dtype == np.float32
    assert 0 < np.abs(state["w"] - weights_of(model)["w"]).max() < 1e-5


def test_a_weight_and_its_moments_change_in_one_kernel(preheat):
    linear().save(preheat.folder / "model.onnx")
    (preheat.folder / "train.json").write_text(json.dumps(SQUARES | {"trainable": "*", "optimizer": {"type": "adamw"}}))
    preheat.call("build", "model.onnx", "--train", "train.json", "--dim", "batch=4", "--target", "cpu", "--tag", "step")
    [variant] = preheat.json("inspect", "step")["variants"]
    assert sum(launch["kernel"].startswith("update") for launch in variant["launches"]) == 3  # and the step's number


def refusal(preheat, model, settings, *flags):
    model.save(preheat.folder / "model.onnx")
    usual = {"loss": "loss", "trainable": ["w*"], "optimizer": {"type": "sgd"}}
    (preheat.folder / "train.json").write_text(json.dumps(usual | settings))
    return preheat.refusal(
        "build", "model.onnx", "--train", "train.json", "--target", "cpu", *model.dim_flags(), *flags
    )


@pytest.mark.parametrize("operator", ["Floor", "Hardmax", "Loop", "ScatterElements", "GRU"])
def test_an_operator_without_a_gradient_is_refused_by_name(preheat, operator):
    model, body = Model(), Model()
    x = model.Mul(model.input("x", [model.dim("length", 1, 50), 1, 4]), named(model, "w", 4))
    body.input("trip", [], np.int64)
    body.output(body.input("goes_on", [], bool), "again")
    body.output(body.Tanh(body.input("carried", ["length", 1, 4])), "next")
    operands, attributes = {
        "Loop": ([model.Gather(model.Shape(x), 0), None, x], {"body": body.proto().graph}),
        "ScatterElements": ([x, [[[0]]], [[[2.0]]]], {"reduction": "mul"}),
        "GRU": ([x, model.weight(1, 6, 4), model.weight(1, 6, 2)], {"hidden_size": 2}),
    }.get(operator, ([x], {}))
    total(model, model.node(operator, *operands, name="culprit", **attributes))
    assert f"node 'culprit' ({operator}) lies between trainable weights and the loss" in refusal(preheat, model, {})


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"loss": "lost"}, "'lost', which is not an output (did you mean 'loss'?); the model's outputs are 'y', "),
        ({"loss": "y"}, "must be a scalar"),
        ({"loss": {"type": "hinge", "output": "y"}}, "'loss.type' must be \"cross_entropy\" or"),
        (SQUARES, "the model has one of that name"),
        ({"trainable": ["v*"]}, "the pattern 'v*' matches nothing"),
        ({"trainable": []}, "'trainable' must be a list"),
        ({"frozen": ["*"]}, "no weight is left"),
        ({"optimizer": {"type": "adamw", "momentum": 0.9}}, "unknown field 'optimizer.momentum'"),
        ({"optimizer": {"type": "sgd", "momentum": 1}}, "less than 1"),
        ({"optimizer": {"type": "sgd", "lr": 0.1}}, "the input 'learning_rate'"),
        ({"clip_norm": 0}, "above 0"),
        ({"accumulation_steps": 13}, "accumulation_steps"),
        ({"recompute": "yes"}, "true or false"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused(preheat, settings, words):
    assert words in refusal(preheat, total(linear(), "y"), settings)

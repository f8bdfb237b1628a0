"""The operators of specialist_cases.py against ONNX Runtime, and the forms of the oldest opsets against NumPy."""

import numpy as np
import pytest
import specialist_cases as cases

from support.graphs import Model
from support.oracle import Oracle, assert_matches

OPSET = 20
# Those whose kernels are least like any other test's. `make test-models` compiles the rest.
ALWAYS_COMPILED = [
    cases.losses,
    cases.filtered_resizing,
    cases.warping,
    cases.windows,
    cases.recurrent_layers,
    cases.transforms,
]


def made_by(family):
    model = Model(OPSET)
    family(model)
    return model


@pytest.mark.parametrize("family", cases.SPECIALIST_FAMILIES)
def test_interpreted(interpreter, path, family):
    model = made_by(family)
    oracle = Oracle(model.save(path))
    for sizes in model.sizes(5):
        inputs = model.feeds(**sizes)
        assert_matches(interpreter.run(path, inputs, model.dims), oracle(inputs))


@pytest.mark.parametrize(
    "family",
    [pytest.param(f, marks=[] if f in ALWAYS_COMPILED else pytest.mark.models) for f in cases.SPECIALIST_FAMILIES],
)
def test_compiled(preheat, path, family, target):
    model = made_by(family)
    oracle = Oracle(model.save(path))
    preheat.call("build", path, "--target", target, *model.dim_flags())
    for sizes in model.sizes(3):
        inputs = model.feeds(**sizes)
        assert_matches(preheat.run(path, inputs, "--target", target, "--require-hit"), oracle(inputs))


def test_the_steps_of_a_recurrent_layer_share_their_kernels(preheat, path):
    m = Model(OPSET)
    m.keep(m.LSTM(m.input("x", [m.dim("time", 1, 256), 1, 4]), m.weight(1, 32, 4), m.weight(1, 32, 8), hidden_size=8))
    built = preheat.json("build", m.save(path), "--target", "cpu", *m.dim_flags())
    assert built["variants"][0]["kernels_compiled"] < 16
    inputs = m.feeds(time=200)
    assert_matches(preheat.run(path, inputs, "--target", "cpu", "--require-hit"), Oracle(path)(inputs))


@pytest.mark.parametrize("length", [2, 7, 12, 30])
def test_inverse_of_one_side(interpreter, path, length):
    """ONNX Runtime lacks this form."""
    m = Model(OPSET)
    m.output(m.DFT(m.input("x", [3, 7, 2]), length, onesided=1, inverse=1), "y")
    inputs = m.feeds()
    expected = np.fft.irfft(inputs["x"].view(np.complex64), length, axis=1)
    assert_matches(interpreter.run(m.save(path), inputs), {"y": expected})


def test_forms_before_opset_7(interpreter, path):
    """ONNX Runtime does not run these. Every axis has one size, so lining up the wrong ones gives wrong numbers."""
    m = Model(4)
    x, v = m.input("x", [3, 3, 3]), m.input("v", [3], low=0.5)
    m.output(m.Sub(x, v, broadcast=1, axis=1, consumed_inputs=[0, 0]), "middle")
    m.output(m.Greater(x, v, broadcast=1, axis=0), "first")
    m.output(m.Mul(x, v, broadcast=1), "last")
    m.output(m.PRelu(x, v), "leaky")
    m.output(m.Reshape(m.Dropout(x, is_test=1), shape=[0, -1]), "flat")
    m.output(m.BatchNormalization(x, v, v, v, v, is_test=1, epsilon=0.0), "normal")
    inputs = m.feeds()
    x, v = inputs["x"], inputs["v"]
    channels = v[:, None]
    expected = {
        "middle": x - channels,
        "first": x > v[:, None, None],
        "last": x * v,
        "leaky": np.where(x < 0, x * channels, x),
        "flat": x.reshape(3, 9),
        "normal": (x - channels) * np.sqrt(channels) + channels,
    }
    assert_matches(interpreter.run(m.save(path), inputs), expected)

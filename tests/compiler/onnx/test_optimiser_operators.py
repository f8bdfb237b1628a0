"""The fused products that ONNX Runtime's optimiser and its dynamic quantiser write."""

import numpy as np
import pytest

from support.graphs import Model
from support.oracle import Oracle, assert_matches

MICROSOFT = {"domain": "com.microsoft"}


def activated_products(m):
    image, rows = m.input("image", [m.dim("n", 1, 3), 2, 5, 4]), m.input("rows", ["n", 6])
    filters, matrix, bias = m.weight(3, 2, 3, 3), m.weight(3, 6), m.weight(3)
    window = {"pads": [1, 1, 1, 1], **MICROSOFT}
    for name, parameters in {"LeakyRelu": [0.1], "HardSigmoid": [0.3, 0.4], "Clip": [-1.0, 0.5]}.items():
        m.keep(m.FusedConv(image, filters, bias, activation=name, activation_params=parameters, **window))
    m.keep(m.FusedConv(image, filters, None, m.input("skip", ["n", 3, 5, 4]), activation="Relu", **window))
    options = {"alpha": 0.5, "transB": 1, **MICROSOFT}
    m.keep(*(m.FusedGemm(rows, matrix, bias, activation=name, **options) for name in ("Tanh", "Sigmoid", "Softplus")))
    for name in ("LeakyRelu", "Elu"):
        m.keep(m.FusedGemm(rows, matrix, activation=name, activation_alpha=0.2, **options))


def levels(m, *shape, dtype=np.int8):
    """Small enough that ONNX Runtime's pairs of products do not saturate on any CPU."""
    return m.weight(*shape, low=-60 if dtype == np.int8 else 0, high=60, dtype=dtype)


def scales(m, *shape):
    return m.weight(*shape, low=0.005, high=0.02)


def quantised_products(m):
    x = m.input("x", [m.dim("n", 1, 3), 2, 300])
    a, a_scale, a_zero_point = m.DynamicQuantizeLinear(x, outputs=3)
    for dtype, columns in ((np.int8, []), (np.uint8, [5])):
        b, scale, zero_point = levels(m, 300, 5, dtype=dtype), scales(m, *columns), levels(m, *columns, dtype=dtype)
        m.keep(m.DynamicQuantizeMatMul(x, b, scale, zero_point, m.weight(5), **MICROSOFT))
        m.keep(m.DynamicQuantizeMatMul(x, b, scale, **MICROSOFT))
        m.keep(m.MatMulIntegerToFloat(a, b, a_scale, scale, a_zero_point, zero_point, m.weight(5), **MICROSOFT))


def quantised_lstm(m):
    x = m.input("x", [m.dim("steps", 1, 4), m.dim("n", 1, 2), 5])
    for direction, shape in (("bidirectional", [2]), ("forward", [1, 12])):
        count, zeros = shape[0], np.zeros(shape, np.int8)
        weights = [levels(m, count, 5, 12), levels(m, count, 3, 12), m.weight(count, 24), *[None] * 4]
        parameters = [scales(m, *shape), zeros, scales(m, *shape), zeros]
        options = {"direction": direction, "hidden_size": 3, "outputs": 3, **MICROSOFT}
        m.keep(*m.DynamicQuantizeLSTM(x, *weights, *parameters, **options))


@pytest.mark.parametrize("family", [activated_products, quantised_products, quantised_lstm])
def test_matches_onnx_runtime(preheat, interpreter, path, family, target):
    model = Model(18)
    family(model)
    oracle = Oracle(model.save(path))
    preheat.call("build", path, "--target", target, *model.dim_flags())
    for sizes in model.sizes(3):
        inputs = model.feeds(**sizes)
        expected = oracle(inputs)
        assert_matches(interpreter.run(path, inputs, model.dims), expected)
        assert_matches(preheat.run(path, inputs, "--target", target, "--require-hit"), expected)

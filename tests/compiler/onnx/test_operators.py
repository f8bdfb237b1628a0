"""Operators against ONNX Runtime: interpreted in several opsets, and compiled for each target in one."""

import pytest
from operator_cases import FAMILIES

from support.graphs import Model
from support.oracle import Oracle, assert_matches

# ONNX Runtime is the limit: it has not caught up with the newest opsets.
OPSETS = [7, 11, 13, 18, 21, 24]


@pytest.mark.parametrize("opset", OPSETS)
@pytest.mark.parametrize("family", FAMILIES)
def test_interpreted(interpreter, path, family, opset):
    model = Model(opset)
    family(model)
    oracle = Oracle(model.save(path))
    for sizes in model.sizes(3):
        inputs = model.feeds(**sizes)
        assert_matches(interpreter.run(path, inputs, model.dims), oracle(inputs))


@pytest.mark.parametrize("family", FAMILIES)
def test_compiled(preheat, path, family, target):
    model = Model(OPSETS[-1])
    family(model)
    oracle = Oracle(model.save(path))
    preheat.call("build", path, "--target", target, *model.dim_flags())
    for sizes in model.sizes(3):
        inputs = model.feeds(**sizes)
        assert_matches(preheat.run(path, inputs, "--target", target, "--require-hit"), oracle(inputs))

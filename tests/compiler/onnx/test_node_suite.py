"""The onnx package's own node tests: each one matches or is refused, and none gives a wrong answer."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from support.interpreter import RefusedError

pytestmark = pytest.mark.models

CASES = Path(onnx.__file__).parent / "backend/test/data/node"
# So that refusing everything cannot pass.
LEAST_MATCHED = 1059


def read_tensors(folder, prefix, ports):
    return {
        port.name: numpy_helper.to_array(onnx.load_tensor(folder / f"{prefix}_{i}.pb"))
        for i, port in enumerate(ports)
        if port.type.HasField("tensor_type")
    }


def run_binding_as_told(interpreter, path, inputs):
    """These models pass shapes and axes as inputs, so this takes the advice of each refusal that names --bind."""
    bindings = {}
    while True:
        try:
            return interpreter.run(path, inputs, bindings=bindings)
        except RefusedError as refusal:
            named = [name for name in inputs if f"--bind {name}=" in str(refusal)]
            if not named:
                raise
            bindings |= {name: inputs.pop(name) for name in named}


def compare(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
    else:
        # The suite's own tolerances.
        rtol = 2**-6 if expected.dtype.name == "bfloat16" else 1e-3
        np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol=rtol, atol=1e-7)


def test_each_case_matches_or_is_refused(interpreter):
    matched, refused, wrong = [], [], []
    for case in sorted(CASES.iterdir()):
        graph = onnx.load(case / "model.onnx").graph
        data = case / "test_data_set_0"
        try:
            outputs = run_binding_as_told(interpreter, case / "model.onnx", read_tensors(data, "input", graph.input))
            for name, expected in read_tensors(data, "output", graph.output).items():
                compare(outputs[name], expected)
            matched.append(case.name)
        except RefusedError as refusal:
            refused.append(f"{case.name}: {refusal}")
        except AssertionError as fault:
            wrong.append(f"{case.name}: {fault}")
    print(*refused, f"{len(matched)} matched, {len(refused)} refused, {len(wrong)} wrong", sep="\n")
    assert not wrong, "\n".join(wrong)
    assert len(matched) >= LEAST_MATCHED

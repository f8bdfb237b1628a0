"""ONNX Runtime as the oracle, and how results are compared with it."""

import numpy as np
import onnxruntime

# Relative L2 error, by --precision.
TOLERANCE = {"f32": 1e-4, "tf32": 2e-2, "f16": 2e-2, "bf16": 2e-2}


class Oracle:
    """Runs each operator as the file states it, with no graph optimisation."""

    def __init__(self, path):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self.session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])

    def __call__(self, inputs):
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, inputs), strict=True))


def mismatch(actual, expected, tolerance):
    """How two arrays differ, or None. Integers, infinities and NaNs must agree exactly."""
    if actual.dtype != expected.dtype or actual.shape != expected.shape:
        return f"is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    if expected.dtype.kind in "biu":
        return None if np.array_equal(actual, expected) else f"is {actual.ravel()[:12]}, not {expected.ravel()[:12]}"
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return "has its infinities or NaNs elsewhere"
    error = np.linalg.norm(actual[finite] - expected[finite]) / max(np.linalg.norm(expected[finite]), 1e-30)
    return None if error <= tolerance else f"has a relative L2 error of {error:.3g}, above {tolerance:g}"


def assert_matches(actual, expected, precision="f32"):
    """Compares two dicts of arrays, and lists every one that differs."""
    assert sorted(actual) == sorted(expected)
    faults = []
    for name, array in expected.items():
        tolerance = TOLERANCE["f16" if array.dtype == np.float16 else precision]
        if fault := mismatch(actual[name], array, tolerance):
            faults.append(f"{name} {fault}")
    assert not faults, "\n".join(faults)

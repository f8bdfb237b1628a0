"""Runs the onnx package's own node tests, read from the installed package."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from support.cli import BUILD, Preheat
from support.interpreter import DTYPES, Interpreter, RefusedError
from support.oracle import Oracle, mismatch

CASES = Path(onnx.__file__).parent / "backend/test/data/node"
# One file for each backend's last whole run, which scripts/operator_table.py reads.
RESULTS = BUILD / "tests/node_suite"
PLAIN_TYPES = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)) for dtype in DTYPES.values()}


@dataclass
class Result:
    case: str
    operator: str | None  # None where the model has several
    outcome: (
        str  # "matched", "refused", "wrong", or "more exact" or "disputed" (see judge), which do not count as passed
    )
    message: str = ""


def has_plain_tensors_only(graph):
    ports = [*graph.input, *graph.output]
    return all(port.type.tensor_type.elem_type in PLAIN_TYPES for port in ports) and not any(
        node.domain not in ("", "ai.onnx") or node.op_type.startswith("Optional") for node in graph.node
    )


def read_tensors(case, prefix, ports):
    return {
        port.name: numpy_helper.to_array(onnx.load_tensor(case / f"test_data_set_0/{prefix}_{i}.pb"))
        for i, port in enumerate(ports)
    }


def interpret(folder, path, inputs):
    """These models pass shapes and axes as inputs, so this takes the advice of each refusal that names --bind."""
    interpreter = Interpreter(folder)
    bindings = {}
    while True:
        try:
            return interpreter.run(path, inputs, bindings=bindings)
        except RefusedError as refusal:
            named = [name for name in inputs if f"--bind {name}=" in str(refusal)]
            if not named:
                raise
            bindings |= {name: inputs.pop(name) for name in named}


def compile_and_run(folder, path, inputs, target):
    """`preheat run` binds inputs by itself. The cases share a store, so that each kernel is compiled once."""
    preheat = Preheat(folder)
    preheat.store = folder.parent / "store"
    process = preheat.try_run(path, inputs, "--target", target, "--threads", 1)
    if process.returncode == 2:
        raise RefusedError(process.stderr)
    assert process.returncode == 0, f"exit {process.returncode}: {process.stderr}"
    return preheat.outputs()


def difference(actual, expected):
    """How two arrays differ beyond the suite's own tolerances, or an empty string."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    if expected.dtype.kind in "biu":
        close = actual == expected
    else:
        rtol = 2**-6 if expected.dtype.name == "bfloat16" else 1e-3
        close = np.isclose(actual.astype(np.float64), expected.astype(np.float64), rtol, atol=1e-7, equal_nan=True)
    return "" if close.all() else f"has {actual[~close][:6]} for {expected[~close][:6]}"


def onnx_runtime_outputs(path, inputs, folder):
    """With f16 inputs as f32, since ONNX Runtime has no quantised product with f16 scales."""
    model = onnx.load(path)
    for port in model.graph.input:
        if port.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16:
            port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    onnx.save(model, folder / "widened.onnx")
    wide = {name: x.astype(np.float32) if x.dtype == np.float16 else x for name, x in inputs.items()}
    return Oracle(folder / "widened.onnx")(wide)


def is_wrapped(stored, actual):
    """Whether two i8 arrays differ only where `actual` is saturated."""
    return stored.dtype == actual.dtype == np.int8 and np.all((stored == actual) | np.isin(actual, [-128, 127]))


def aligns_corners_by_scales(path, inputs):
    attributes = [attribute for node in onnx.load(path).graph.node for attribute in node.attribute]
    return "scales" in inputs and any(attribute.s == b"align_corners" for attribute in attributes)


def judge(path, inputs, outputs, stored, folder):
    """A stored answer can itself be outside the tolerance, where f32 left noise in place of 0. Outputs that differ from
    it by no more than that rounding, and that match the reference implementation run in f64, are "more exact".

    A stored answer can also wrap where the specification says to saturate, or align the corners of a fractional size.
    Outputs that differ for those reasons, and equal ONNX Runtime's, are "disputed"."""
    faults = [f"{name} {fault}" for name in stored if (fault := difference(outputs[name], stored[name]))]
    if not faults:
        return "matched", ""
    if not any(mismatch(outputs[name], stored[name], np.finfo(np.float32).eps) for name in stored):
        wide = {name: x.astype(np.float64) if x.dtype == np.float32 else x for name, x in inputs.items()}
        exact = dict(zip(stored, ReferenceEvaluator(str(path)).run(list(stored), wide), strict=True))
        if not any(difference(outputs[name], exact[name].astype(stored[name].dtype)) for name in stored):
            return "more exact", "; ".join(faults)
    wraps = all(outputs[name].shape == x.shape and is_wrapped(x, outputs[name]) for name, x in stored.items())
    if wraps or aligns_corners_by_scales(path, inputs):
        peer = onnx_runtime_outputs(path, inputs, folder)
        if not any(difference(outputs[name], peer[name]) for name in stored):
            return "disputed", "; ".join(faults)
    return "wrong", "; ".join(faults)


def run_case(case, backend, folder):
    """None for a case outside the default domain, or with other values than plain tensors."""
    path = case / "model.onnx"
    graph = onnx.load(path).graph
    if not has_plain_tensors_only(graph):
        return None
    operators = {node.op_type for node in graph.node}
    if len(operators) > 1:
        operators.discard("Constant")
    operator = operators.pop() if len(operators) == 1 and "_expanded" not in case.name else None
    weights = {tensor.name for tensor in graph.initializer}
    inputs = read_tensors(case, "input", [port for port in graph.input if port.name not in weights])
    folder.mkdir()
    try:
        if backend == "interpreter":
            outputs = interpret(folder, path, dict(inputs))
        else:
            outputs = compile_and_run(folder, path, inputs, backend)
        stored = read_tensors(case, "output", graph.output)
        return Result(case.name, operator, *judge(path, inputs, outputs, stored, folder))
    except RefusedError as refusal:
        return Result(case.name, operator, "refused", str(refusal).replace(f"{path}: ", "").strip())
    except AssertionError as fault:
        return Result(case.name, operator, "wrong", str(fault).strip())
    finally:
        shutil.rmtree(folder)


def run_cases(cases, backend, folder):
    """`backend` is "interpreter" or a value for --target."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return [
            result for result in pool.map(lambda case: run_case(case, backend, folder / case.name), cases) if result
        ]


def save_results(results, backend):
    RESULTS.mkdir(parents=True, exist_ok=True)
    record = {"onnx": onnx.__version__, "cuda": Preheat.cuda_device(), "results": [asdict(each) for each in results]}
    (RESULTS / f"{backend}.json").write_text(json.dumps(record, indent=1))

"""Exports a torch.nn.Module. It is imported only when `build` is given one."""

import contextlib
import inspect
import os
import warnings
from collections.abc import Mapping
from typing import Any

import torch

from ._errors import InvalidError
from ._options import LARGEST_SIZE
from ._torch_training import GradientStops, find_fixed, resolve_sequences, train_batch_norms
from ._types import Shapes


def export(
    module: Any, examples: Any, shapes: Shapes, dims: dict[str, tuple[int, int]], folder: str, trains: bool
) -> tuple[str, list[str]]:
    """Returns the file, and the names of the initializers that PyTorch would not train."""
    # The exporter takes one tensor in two places for one input.
    inputs = torch.utils._pytree.tree_map_only(
        torch.Tensor, lambda one: one.detach().clone(), _by_name(module, examples)
    )
    for dim in dims.keys() - {axis for axes in shapes.values() for axis in axes}:
        raise InvalidError(f"no input has the dim {dim!r}; name its axes in `shapes`, as in {{'x': [{dim!r}, 16]}}")
    for name in shapes:
        if name not in inputs:
            raise InvalidError(f"`shapes` names {name!r}, and the example inputs are {list(inputs)}")
    input_names = [inner for name, value in inputs.items() for inner in _names_in(value, name)]
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        with torch.set_grad_enabled(trains), GradientStops() if trains else contextlib.nullcontext():
            output_names = _names_in(module(**inputs), "output")
        for part, was_training in modes:
            part.training = was_training and trains
        warnings.filterwarnings("ignore", "Exporting a model while it is in training mode")
        warnings.filterwarnings("ignore", r"# The axis name: (\w+) will not be used.* another axis: \1\.")
        program = torch.onnx.export(
            module,
            kwargs=inputs,
            input_names=input_names,
            output_names=output_names,
            dynamic_shapes={name: _open_axes(name, value, shapes) for name, value in inputs.items()}
            if shapes
            else None,
            dynamo=True,
            optimize=not trains,  # which would fold and merge the weights, and lose their names
            verbose=False,
        )
    except ImportError as error:
        raise InvalidError(f"exporting a module needs {error.name}; install 'preheat[torch]'") from error
    except torch.onnx.OnnxExporterError as error:
        raise InvalidError(f"PyTorch cannot export the module: {error.__cause__ or error}") from error
    finally:
        for part, was_training in modes:
            part.training = was_training
    assert program is not None
    _require_traced(program.exported_program, input_names, shapes, dims)
    if trains:
        resolve_sequences(program.model)
        train_batch_norms(module, program.model)
    _forget_sources(program.model)
    path = os.path.join(folder, f"{type(module).__name__}.onnx")
    program.save(path, external_data=True)
    return path, find_fixed(module, program.model) if trains else []


def _by_name(module: Any, examples: Any) -> dict[str, Any]:
    if examples is None:
        raise InvalidError("a torch.nn.Module needs `example_inputs`, the arguments of its forward()")
    parameters = inspect.signature(module.forward).parameters.values()
    names = [parameter.name for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
    if isinstance(examples, Mapping):
        return {name: examples[name] for name in [*names, *examples] if name in examples}
    values = examples if isinstance(examples, (tuple, list)) else (examples,)
    if len(values) > len(names):
        raise InvalidError(f"{len(values)} example inputs were given, and forward() names {len(names)}: {names}")
    return dict(zip(names, values, strict=False))


def _names_in(value: Any, name: str) -> list[str]:
    """One for each tensor, in the exporter's order. A dict of results gives its own keys."""
    if isinstance(value, torch.Tensor):
        return [name]
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        prefix = "" if name == "output" else f"{name}."
        return [inner for key, item in value.items() for inner in _names_in(item, f"{prefix}{key}")]
    if isinstance(value, (tuple, list)):
        return [inner for index, item in enumerate(value) for inner in _names_in(item, f"{name}.{index}")]
    return []


def _open_axes(name: str, example: Any, shapes: Shapes) -> Any:
    if name not in shapes:
        return torch.utils._pytree.tree_map(lambda _: None, example)
    if not isinstance(example, torch.Tensor) or example.ndim != len(shapes[name]):
        raise InvalidError(f"shapes[{name!r}] has {len(shapes[name])} axes, and its example does not")
    axes = {axis: dim for axis, dim in enumerate(shapes[name]) if isinstance(dim, str)}
    for axis, dim in axes.items():
        if example.shape[axis] < 2:
            raise InvalidError(
                f"PyTorch fixes an axis of size 0 or 1; give the example of {name!r} a {dim} of 2 or more"
            )
    return axes


def _require_traced(exported: Any, names: list[str], shapes: Shapes, dims: dict[str, tuple[int, int]]) -> None:
    """The export has only the branches that the examples took, and ONNX keeps no record of that."""
    values = {node.name: node.meta["val"] for node in exported.graph.find_nodes(op="placeholder")}
    tensors = [values[name] for name in exported.graph_signature.user_inputs if torch.is_tensor(values.get(name))]
    for name, tensor in zip(names, tensors, strict=True):
        for dim, size in zip(shapes.get(name, ()), tensor.shape, strict=False):
            if not isinstance(dim, str) or dim not in dims:
                continue
            if isinstance(size, torch.SymInt) and not size.node.expr.is_number:
                traced = size.node.shape_env.bound_sympy(size.node.expr)
                # PyTorch starts every range at 2, and means the smaller sizes too.
                least, most = traced.lower if traced.lower > 2 else 0, min(traced.upper, LARGEST_SIZE)
            else:
                least = most = int(size)
            if dims[dim][0] < least or dims[dim][1] > most:
                raise InvalidError(
                    f"the module's code depends on {dim!r}, and what its example ran holds only for {least}..{most}; "
                    "narrow `dims`, and build other sizes from another example"
                )


def _forget_sources(model: Any) -> None:
    """Stack traces hold paths, and would give one module another key in each checkout."""
    for graph in (model.graph, *model.graph.subgraphs(), *(function.graph for function in model.functions.values())):
        graph.metadata_props.clear()
        for node in graph:
            node.metadata_props.clear()

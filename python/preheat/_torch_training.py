"""What the export of a torch.nn.Module needs to be trained as PyTorch would train it."""

import warnings
from typing import Any

import torch


class GradientStops(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Warns where a forward pass holds a gradient back, which ONNX cannot say."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        stops = func in (torch.detach, torch.Tensor.detach) or not torch.is_grad_enabled()
        operands = torch.utils._pytree.tree_leaves((args, kwargs))
        has_gradient = any(torch.is_tensor(one) and one.requires_grad for one in operands)
        if stops and has_gradient and torch.is_tensor(result) and result.is_floating_point():
            warnings.warn(
                "the module stops a gradient here, by detach(), no_grad() or an autograd.Function. ONNX cannot say "
                "that, so the step passes the gradient on; compute the value outside, and give it as an input",
                stacklevel=2,
            )
        return result


def resolve_sequences(model: Any) -> None:
    """The exporter writes split() and its kin as sequences, and leaves those to the optimizer that is turned off."""
    from onnxscript import optimizer

    optimizer.fold_constants(model, should_fold=lambda _: False)
    optimizer.remove_unused_nodes(model)


def train_batch_norms(module: Any, model: Any) -> None:
    """The exporter writes each in inference mode, whatever the module's."""
    from onnxscript import ir

    parts = module.named_modules(remove_duplicate=False)
    means = {f"{name}.running_mean".lstrip(".") for name, part in parts if part.training}
    for node in model.graph:
        if node.op_type == "BatchNormalization" and node.inputs[3].name in means:
            node.attributes["training_mode"] = ir.AttrInt64("training_mode", 1)
            node.resize_outputs(3)


def find_fixed(module: Any, model: Any) -> list[str]:
    """Buffers, constants, and parameters that need no gradient. ONNX makes initializers of them all."""
    moving = {name for name, weight in module.named_parameters(remove_duplicate=False) if weight.requires_grad}
    for node in model.graph:
        if node.op_type == "BatchNormalization" and node.attributes.get_int("training_mode"):
            moving.update(moment.name for moment in node.inputs[3:])
    floats = (name for name, value in model.graph.initializers.items() if value.dtype.is_floating_point())
    return sorted(name for name in floats if name not in moving)

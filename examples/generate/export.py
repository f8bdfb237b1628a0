"""Exports a causal language model to ONNX, with its key-value cache as inputs and outputs."""

import warnings
from pathlib import Path

import onnx
import torch
import transformers


class Decoder(torch.nn.Module):  # type: ignore[misc]
    """Gives the logits of the last position alone, which are all that generation reads."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.network(ids, attention_mask=mask, past_key_values=cache, use_cache=True, logits_to_keep=1).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def export(name: str, path: Path) -> None:
    network = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    with torch.no_grad():
        cache = network(torch.ones(1, 3, dtype=torch.int64), use_cache=True).past_key_values
    past = [part for layer in cache.layers for part in (layer.keys, layer.values)]
    parts = [f"{layer}.{part}" for layer in range(len(cache.layers)) for part in ("key", "value")]
    axes = [{1: "seq"}, {1: "total"}, *[{2: "past"}] * len(past)]
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            Decoder(network).eval(),
            (torch.ones(1, 5, dtype=torch.int64), torch.ones(1, 8, dtype=torch.int64), *past),
            input_names=["input_ids", "attention_mask", *(f"past_key_values.{part}" for part in parts)],
            output_names=["logits", *(f"present.{part}" for part in parts)],
            dynamic_shapes=(axes[0], axes[1], tuple(axes[2:])),
            verbose=False,
        )
    model = program.model_proto
    # The exporter may name a dim by a formula of the others.
    for port, dims in zip(model.graph.input, axes, strict=True):
        for axis, dim in dims.items():
            port.type.tensor_type.shape.dim[axis].dim_param = dim
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path.with_suffix(".partial"), format="protobuf")
    path.with_suffix(".partial").rename(path)

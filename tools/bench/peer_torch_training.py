"""PyTorch's side of train_bench.py: `export` writes the model into a folder, and `eager` and `compile` train it."""

import json
import os
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import BertModel

from exports import HiddenStates
from zoo import TEXT_INPUTS

CLASSES = 4


class Classifier(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, dropout: float) -> None:
        super().__init__()
        shares = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
        bert = BertModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False, **shares)
        self.states = HiddenStates(bert)
        self.head = torch.nn.Linear(bert.config.hidden_size, CLASSES)

    def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any) -> Any:
        return self.head(self.states(input_ids, attention_mask, token_type_ids)[:, 0])


def export(folder: Path, dropout: float) -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    network = Classifier(dropout).train()
    torch.save(network, folder / "network.pt")
    batch = load_file(folder / "batch.safetensors")
    torch.onnx.export(
        network,
        tuple(batch[name] for name in TEXT_INPUTS),
        str(folder / "model.onnx"),
        input_names=TEXT_INPUTS,
        output_names=["logits"],
        dynamic_axes={name: {0: "batch", 1: "length"} for name in TEXT_INPUTS},
        training=torch.onnx.TrainingMode.TRAINING,
        do_constant_folding=False,
        dynamo=False,
        opset_version=18,
    )
    print("null")


def train(folder: Path, is_compiled: bool, steps: int) -> None:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")
    network, batch = torch.load(folder / "network.pt", weights_only=False), load_file(folder / "batch.safetensors")
    optimizer = torch.optim.AdamW(network.parameters(), lr=batch["learning_rate"].item(), fused=True)
    if is_compiled:
        torch._inductor.config.cpp.vec_isa_ok = True  # or each process spends seconds on probes of the CPU
        network = torch.compile(network)
    losses, times = [], []
    for _ in range(steps):
        start = time.perf_counter()
        loss = torch.nn.functional.cross_entropy(network(*(batch[name] for name in TEXT_INPUTS)), batch["labels"])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        times.append((time.perf_counter() - start) * 1000)
    print(json.dumps({"losses": losses, "times": times}), flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "export":
        export(Path(sys.argv[2]), float(sys.argv[3]))
    else:
        train(Path(sys.argv[2]), sys.argv[1] == "compile", int(sys.argv[3]))

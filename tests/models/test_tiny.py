"""Tiny models from both of PyTorch's exporters (make_tiny.py), against ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from support.cli import dim_flags
from support.interpreter import Interpreter
from support.oracle import Oracle, assert_matches

FOLDER = Path(__file__).parent / "tiny"
MODELS = [f"{name}-{exporter}" for name in ("bert", "resnet", "inception") for exporter in ("torchscript", "dynamo")]


def dims_of(name):
    return {"batch": (1, 4), "seq": (1, 40)} if name.startswith("bert") else {"batch": (1, 4)}


def samples(name):
    random = np.random.default_rng(0)
    if not name.startswith("bert"):
        return [{"image": random.standard_normal((batch, 3, 32, 32), np.float32)} for batch in (1, 3)]
    texts = []
    for batch, seq in [(1, 1), (3, 17), (4, 40)]:
        mask = (np.arange(seq) < random.integers(1, max(seq, 2), (batch, 1))).astype(np.int64)
        ids, types = random.integers(50, size=(batch, seq)), random.integers(2, size=(batch, seq))
        texts.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": types})
    return texts


def check_compiled(preheat, name, target, precision="f32", run_options=((),)):
    path = FOLDER / f"{name}.onnx"
    ranges = dim_flags(**{dim: f"{least}..{greatest}" for dim, (least, greatest) in dims_of(name).items()})
    preheat.call("build", path, "--target", target, "--precision", precision, *ranges, "--tag", "tiny")
    oracle = Oracle(path)
    for inputs in samples(name):
        for options in run_options:
            assert_matches(preheat.run("tiny", inputs, "--target", target, *options), oracle(inputs), precision)


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_resnet_keeps_its_batch_norm_and_external_data(exporter):
    graph = onnx.load(FOLDER / f"resnet-{exporter}.onnx", load_external_data=False).graph
    assert any(node.op_type == "BatchNormalization" for node in graph.node)
    assert any(tensor.external_data for tensor in graph.initializer)


@pytest.mark.parametrize("name", MODELS)
def test_interpreted(tmp_path, name):
    interpreter, path = Interpreter(tmp_path), FOLDER / f"{name}.onnx"
    for inputs in samples(name):
        assert_matches(interpreter.run(path, inputs, dims_of(name)), Oracle(path)(inputs))


@pytest.mark.parametrize("name", MODELS)
def test_compiled(preheat, name, target):
    other_way = ["--no-graph"] if target == "cuda" else ["--threads", "1"]
    check_compiled(preheat, name, target, run_options=[[], other_way])


@pytest.mark.parametrize("precision", ["tf32", "f16", "bf16"])
@pytest.mark.parametrize("name", ["bert-torchscript", "resnet-dynamo"])
def test_reduced_precision(preheat, name, precision, target):
    check_compiled(preheat, name, target, precision)

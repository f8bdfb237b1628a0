"""examples/generate: a tiny decoder beside ONNX Runtime, and the published one beside transformers."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

import zoo
from support.cli import BUILD, ROOT, dim_flags
from support.oracle import Oracle


@pytest.mark.parametrize(("name", "head_size"), [("gpt2", 8), ("llama", 4)])
def test_a_tiny_decoder_gives_onnx_runtimes_tokens(preheat, target, name, head_size):
    path, prompt = ROOT / f"tests/models/tiny/{name}.onnx", [3, 14, 15, 9, 2]
    dims = dim_flags(batch="1..2", seq="1..8", past="0..20", total="1..28")
    preheat.call("build", path, *dims, "--state", "present.*=past.*", "--target", target, "--tag", "decoder")
    assert all(state["in_place"] for state in preheat.json("inspect", "decoder")["variants"][0]["states"])
    command = [BUILD / "bin/generate", "decoder", target, *map(str, [12, -1, *prompt])]
    tokens = subprocess.check_output(command, env=preheat.environment([target]), text=True).split()

    oracle, text = Oracle(path), list(prompt)
    empty = {f"past.0.{part}": np.zeros((1, 2, 0, head_size), np.float32) for part in ("key", "value")}
    for _ in range(12):
        ids = np.array([text])
        text.append(oracle({"input_ids": ids, "attention_mask": np.ones_like(ids)} | empty)["y"][0, -1].argmax())
    assert list(map(int, tokens)) == text[len(prompt) :]


@pytest.mark.models
def test_the_published_model_gives_the_tokens_of_transformers(preheat):
    if zoo.RANDOM_WEIGHTS:
        pytest.skip("needs the published weights, and PREHEAT_RANDOM_MODELS=1 asks for no downloads")
    command = [sys.executable, ROOT / "examples/generate/generate.py", "--compare"]
    variables = preheat.environment([])
    del variables["XDG_CACHE_HOME"]  # the hub's downloads are there
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    shutil.rmtree(preheat.store, ignore_errors=True)
    assert result.returncode == 0 and "transformers gives the same" in result.stderr, result.stderr

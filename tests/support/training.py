"""Takes training steps with the `preheat` command."""

import json

import numpy as np
from safetensors.numpy import load_file

from support.mpi import run_on_ranks

# After one step, its moments are the gradients.
MOMENTUM = {"type": "sgd", "momentum": 0.5}


def train(preheat, model, settings, inputs, *options, steps=1, ranks=1, rate=0.1, env=None):
    """Returns the last step's outputs, and the checkpoint after it. `model` is a path, or has `save`."""
    path = model.save(preheat.folder / "model.onnx") if hasattr(model, "save") else model
    defaults = {"loss": "loss", "trainable": ["*"], "optimizer": MOMENTUM}
    (preheat.folder / "train.json").write_text(json.dumps(defaults | settings))
    options = [*options] if "--target" in options else [*options, "--target", "cpu"]
    flags = ["--steps", steps, "--save-state", "state.safetensors"]
    inputs = inputs | {"learning_rate": np.array(rate, np.float32)}
    if ranks == 1:
        outputs = preheat.run(path, inputs, "--train", "train.json", *options, *flags, env=env)
    else:
        preheat.call("build", path, "--train", "train.json", *options, "--tag", "step")
        target = options[options.index("--target") + 1]
        outputs = run_on_ranks(preheat, ranks, "step", inputs, "--target", target, *flags, env=env)
    return outputs, load_file(preheat.folder / "state.safetensors")


def gradients_in(state):
    prefix = "optimizer.momentum."
    return {name.removeprefix(prefix): array for name, array in state.items() if name.startswith(prefix)}

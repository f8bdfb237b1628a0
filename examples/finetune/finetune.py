"""Fine-tunes the digit classifier to read digits that lie on their side.

    PYTHONPATH=build/python .venv/bin/python examples/finetune/finetune.py FOLDER [--stop-at STEP]

It goes on from the checkpoint in FOLDER, if there is one, and leaves the tuned model there.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import preheat

DIGITS = Path(__file__).parents[1] / "digits"
MODEL = DIGITS / "digits.onnx"
LOGITS = "/0/0.9/Gemm_output_0"  # what the model's last node, a softmax, reads
SIDE, SHADES, LABELS = 14, " .+#", np.array([3, 1, 4, 5, 9, 2, 6, 8, 7, 0])  # of samples.txt
STEPS, WARM_UP, BATCH, TEST_BATCH, CHECKPOINT_EVERY = 120, 10, 32, 500, 20
TRAINING = {
    "loss": {"type": "cross_entropy", "output": LOGITS},
    "trainable": ["*"],
    "optimizer": {"type": "adamw", "weight_decay": 0.01},
    "clip_norm": 1.0,
}


def read_samples() -> NDArray[np.float32]:
    rows = (DIGITS / "samples.txt").read_text().splitlines()
    ink = [[SHADES.index(shade) / (len(SHADES) - 1) for shade in row.ljust(SIDE)] for row in rows]
    return np.array(ink, np.float32).reshape(-1, 1, SIDE, SIDE)


def draw_batch(samples: NDArray[np.float32], count: int, seed: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Turned, moved and speckled. A batch depends only on its seed, so a resumed job sees the same ones."""
    random = np.random.default_rng(seed)
    picks = random.integers(len(samples), size=count)
    images = [np.roll(np.rot90(samples[pick], axes=(1, 2)), random.integers(-1, 2, 2), (1, 2)) for pick in picks]
    return (np.stack(images) + random.normal(0, 0.1, (count, 1, SIDE, SIDE))).astype(np.float32), LABELS[picks]


def learning_rate(step: int) -> float:
    """It is an input, so any schedule runs on the one program."""
    return 0.02 * min((step + 1) / WARM_UP, (1 + math.cos(math.pi * step / STEPS)) / 2)


def report(name: str, model: Path, samples: NDArray[np.float32]) -> None:
    built = preheat.build(model, target="cpu", dims={"batch": TEST_BATCH})
    images, labels = draw_batch(samples, TEST_BATCH, seed=STEPS)
    right = preheat.load(built["manifest"])(images)["probabilities"].argmax(axis=1) == labels
    print(f"{name}: {right.mean():.0%} right; its build compiled {built['variants'][0]['kernels_compiled']} kernels")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--stop-at", type=int, help="stop after this step, as a preempted job would")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    checkpoint, weights, tuned = (
        arguments.folder / name for name in ("checkpoint.safetensors", "weights.safetensors", "tuned.onnx")
    )
    samples = read_samples()
    report("before", MODEL, samples)

    built = preheat.build(MODEL, target="cpu", dims={"batch": BATCH}, keep=LOGITS, train=TRAINING)
    with preheat.load(built["manifest"]).context() as context:
        if checkpoint.exists():
            context.restore_state(checkpoint)
            print(f"resumed at step {context.steps}")
        while context.steps < STEPS:
            images, labels = draw_batch(samples, BATCH, seed=context.steps)
            rate = learning_rate(context.steps)
            loss = context(image=images, labels=labels, learning_rate=rate)["loss"]
            if context.steps == 1 or context.steps % CHECKPOINT_EVERY == 0:
                context.save_state(checkpoint)
                print(f"step {context.steps:3}: loss {loss:.4f}, learning rate {rate:.4f}")
            if context.steps == arguments.stop_at:
                return
        context.export_weights(weights)

    preheat.set_weights(MODEL, weights, tuned)
    report("after", tuned, samples)


if __name__ == "__main__":
    main()

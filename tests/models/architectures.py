"""The inputs of a sample of architectures, each in a tiny and a full size. make_architectures.py exports them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

TINY_FOLDER = Path(__file__).parent / "tiny"
DIMS = {"batch": (1, 2), "seq": (1, 24), "past": (0, 40), "total": (1, 64), "source": (1, 24)}
TINY_VOCABULARY = 32


@dataclass(frozen=True)
class Inputs:
    floats: dict  # name to shape
    tokens: str | None = None  # the dim along `input_ids`
    masks: tuple = ()  # (name, dim) for each
    cache: tuple | None = None  # layers, heads, head size

    def shapes(self):
        shapes = {"input_ids": ["batch", self.tokens]} if self.tokens else {}
        shapes |= {name: ["batch", dim] for name, dim in self.masks} | self.floats
        return shapes | {f"past.{name}": ["batch", self.cache[1], "past", self.cache[2]] for name in self.cached()}

    def cached(self):
        return [f"{layer}.{part}" for layer in range(self.cache[0] if self.cache else 0) for part in ("key", "value")]

    def dims(self):
        return {dim: DIMS[dim] for shape in self.shapes().values() for dim in shape if isinstance(dim, str)}

    def sample(self, batch, seq, past=0, source=9):
        """Seeded. In the last of several rows, each mask hides the second position."""
        random = np.random.default_rng([batch, seq, past])
        sizes = {"batch": batch, "seq": seq, "past": past, "total": past + seq, "source": source}
        inputs = {}
        for name, axes in self.shapes().items():
            shape = [sizes.get(axis, axis) for axis in axes]
            if name == "input_ids":
                inputs[name] = random.integers(TINY_VOCABULARY, size=shape)
            elif name in dict(self.masks):
                inputs[name] = np.ones(shape, np.int64)
                inputs[name][1:, 1:2] = 0
            else:
                inputs[name] = random.standard_normal(shape, np.float32)
        return inputs


def image(*shape):
    return Inputs({"pixels": ["batch", *shape]})


def decoder(*cache):
    return Inputs({}, "seq", (("attention_mask", "total"),), cache)


def t5_decoder(width, *cache):
    return Inputs({"encoded": ["batch", "source", width]}, "seq", (("encoder_mask", "source"),), cache)


def whisper_decoder(frames, width, *cache):
    return Inputs({"encoded": ["batch", frames, width]}, "seq", cache=cache)


T5_ENCODER = Inputs({}, "seq", (("attention_mask", "seq"),))

# Each as (tiny, full).
ARCHITECTURES = {
    "vit": (image(3, 16, 16), image(3, 224, 224)),
    "mobilenet-v3": (image(3, 32, 32), image(3, 224, 224)),
    "detr": (image(3, 32, 48), image(3, 256, 320)),
    "gpt2": (decoder(1, 2, 8), decoder(6, 12, 64)),
    "llama": (decoder(1, 2, 4), decoder(30, 3, 64)),
    "t5-encoder": (T5_ENCODER, T5_ENCODER),
    "t5-decoder": (t5_decoder(16, 1, 2, 8), t5_decoder(512, 6, 8, 64)),
    "whisper-encoder": (image(8, 20), image(80, 3000)),
    "whisper-decoder": (whisper_decoder(10, 16, 1, 2, 8), whisper_decoder(1500, 384, 4, 6, 64)),
}

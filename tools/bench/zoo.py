"""The real models that the benchmark and `make test-models` use: `python zoo.py NAME...` prints their paths.

Each is made once, under build/models or $PREHEAT_MODELS. With PREHEAT_RANDOM_MODELS=1 they get seeded random weights
and the TorchScript exporter, which needs no network, timm or onnxscript.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tensors = dict[str, NDArray[Any]]

RANDOM_WEIGHTS = os.environ.get("PREHEAT_RANDOM_MODELS") == "1"
FOLDER = Path(os.environ.get("PREHEAT_MODELS", Path(__file__).resolve().parents[2] / "build/models"))
TEXT_MODELS = ["minilm", "bert-base"]
IMAGE_MODELS = ["resnet18", "resnet50", "googlenet"]
TEXT_INPUTS = ["input_ids", "attention_mask", "token_type_ids"]
TEXT_DIMS = ["--dim", "batch_size=1..8", "--dim", "sequence_length=1..512"]


def build_options(name: str) -> list[str]:
    return TEXT_DIMS if name in TEXT_MODELS else []


def sample_inputs(name: str, batch: int = 1, length: int = 128) -> Tensors:
    """Seeded. Each row of text is padded, after its own number of tokens."""
    random = np.random.default_rng([batch, length])
    if name in IMAGE_MODELS:
        return {"image": random.standard_normal((1, 3, 224, 224), dtype=np.float32)}
    tokens = random.integers((length + 1) // 2, max(length, 2), (batch, 1))
    mask = (np.arange(length) < tokens).astype(np.int64)
    ids = random.integers(1000, 30000, (batch, length)) * mask
    return dict(zip(TEXT_INPUTS, [ids, mask, np.zeros_like(ids)], strict=True))


def model_path(name: str) -> Path:
    """Makes the model in another process if it is missing. Its folder holds it and its external data, nothing else."""
    path = path_of(name)
    if not path.exists():
        subprocess.run([sys.executable, __file__, name], check=True, stdout=sys.stderr)
    return path


def path_of(name: str) -> Path:
    return FOLDER / (f"{name}-random" if RANDOM_WEIGHTS else name) / "model.onnx"


def make(name: str) -> None:
    folder = path_of(name).parent
    draft = folder.with_suffix(".partial")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    if name == "minilm" and not RANDOM_WEIGHTS:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), draft / "model.onnx")
    else:
        from exports import export

        export(name, draft / "model.onnx")
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)


def main() -> None:
    names = sys.argv[1:]
    if not names or not set(names) <= {*TEXT_MODELS, *IMAGE_MODELS}:
        sys.exit(f"usage: zoo.py NAME...   with names from: {' '.join(TEXT_MODELS + IMAGE_MODELS)}")
    for name in names:
        if not path_of(name).exists():
            print(f"zoo: making {name}", file=sys.stderr)
            make(name)
        print(path_of(name))


if __name__ == "__main__":
    main()

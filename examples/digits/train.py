"""Trains digits.onnx on digits that it draws itself, and writes a few new ones to samples.txt.

Run it with .venv-models/bin/python, which `scripts/setup.sh models` makes.
"""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

FOLDER = Path(__file__).parent
SIDE = 14
SHADES = " .+#"  # samples.txt has one of these for each pixel, from paper to ink
SAMPLES = [3, 1, 4, 5, 9, 2, 6, 8, 7, 0]

# The pen's path for each digit, as xy points on a 10 by 10 grid, y pointing down.
PATHS = [
    "50 21 15 28 59 88 95 81 50",
    "32 50 59",
    "22 40 71 73 19 89",
    "21 50 72 44 76 68 49 28",
    "69 60 16 96",
    "80 30 24 54 86 68 49 28",
    "70 41 25 28 59 78 76 55 26",
    "10 80 49",
    "50 22 44 77 68 49 27 54 72 50",
    "73 45 23 31 60 73 76 59",
]


def draw(digit: int, random: np.random.Generator) -> NDArray[np.float32]:
    """With a shaky hand, and a random slant, size, place and pen."""
    points = np.array([[int(x), int(y)] for x, y in (tuple(point) for point in PATHS[digit].split())]) - 4.5
    points = (points + random.normal(0, 0.4, points.shape)) @ (np.eye(2) * 1.1 + random.normal(0, 0.11, (2, 2)))
    points += (SIDE - 1) / 2 + random.normal(0, 0.6, 2)
    pen = np.linspace(points[:-1], points[1:], 16).reshape(-1, 2)
    rows, columns = np.indices((SIDE, SIDE))[..., None]
    distance = np.hypot(columns - pen[:, 0], rows - pen[:, 1]).min(axis=-1)
    ink = np.clip(random.uniform(1.0, 1.5) - distance, 0, 1)
    levels = len(SHADES) - 1
    return np.asarray(np.round(ink * levels) / levels, np.float32)


def examples(count: int, random: np.random.Generator) -> tuple[Any, Any]:
    digits = random.integers(10, size=count)
    return torch.from_numpy(np.stack([draw(digit, random) for digit in digits])[:, None]), torch.from_numpy(digits)


def train(images: Any, digits: Any) -> Any:
    network = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True)),
        *(nn.Flatten(), nn.Linear(32 * 3 * 3, 10)),
    )
    optimiser = torch.optim.Adam(network.parameters(), 2e-3)
    for _ in range(3):
        for batch in torch.randperm(len(digits)).split(64):
            optimiser.zero_grad()
            loss: Any = nn.functional.cross_entropy(network(images[batch]), digits[batch])
            loss.backward()
            optimiser.step()
    return nn.Sequential(network, nn.Softmax(dim=1)).eval()


def main() -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    network = train(*examples(10000, random))
    images, digits = examples(2000, random)
    print(f"accuracy on 2000 new digits: {(network(images).argmax(1) == digits).float().mean():.1%}")

    ports: dict[str, Any] = {"input_names": ["image"], "output_names": ["probabilities"]}
    path = str(FOLDER / "digits.onnx")
    torch.onnx.export(network, (images[:2],), path, dynamo=False, dynamic_axes={"image": {0: "batch"}}, **ports)

    pictures = [draw(digit, random) for digit in SAMPLES]
    rows = ["".join(SHADES[round(ink * (len(SHADES) - 1))] for ink in row) for picture in pictures for row in picture]
    (FOLDER / "samples.txt").write_text("".join(f"{row.rstrip()}\n" for row in rows))


if __name__ == "__main__":
    main()

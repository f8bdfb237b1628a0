"""Times an AdamW step of a MiniLM classifier on the CPU beside eager PyTorch, and its start beside torch.compile."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

import zoo
from process import PREHEAT, Finished, positive, script, spawn

SETTINGS = {"loss": {"type": "cross_entropy", "output": "logits"}, "trainable": ["*"], "optimizer": {"type": "adamw"}}
STEP_GOAL, START_GOAL = 1, 0.1
CHECKED_STEPS, MOST_DRIFT = 3, 1e-3
NOTES = """\
Times are medians in ms, of processes that run in turn. PyTorch has its fused AdamW. A start is from the spawn to the
first step's loss, with warm caches."""


def write_batch(folder: Path, size: str) -> None:
    rows, length = map(int, size.split("x"))
    extra = {"labels": np.arange(rows) % 4, "learning_rate": np.array(2e-5, np.float32)}
    save_file(zoo.sample_inputs("minilm", rows, length) | extra, folder / "batch.safetensors")


def ours(folder: Path, *flags: object) -> Finished:
    files = ["--cache", folder / "store", "--inputs", folder / "batch.safetensors"]
    return spawn(PREHEAT, "run", "step", *files, "--json", *flags)


def theirs(folder: Path, mode: str, number: float) -> Finished:
    return spawn(*script("peer_torch_training.py"), mode, folder, number)


def prepare(folder: Path, dropout: float) -> None:
    write_batch(folder, "2x16")
    theirs(folder, "export", dropout)
    (folder / "train.json").write_text(json.dumps(SETTINGS))
    flags = ["--train", folder / "train.json", "--dim", "batch=1..8", "--dim", "length=1..128", "--target", "cpu"]
    built = spawn(
        PREHEAT, "build", folder / "model.onnx", *flags, "--cache", folder / "store", "--tag", "step", "--json"
    )
    print(f"dropout {dropout}: built in {built.milliseconds / 1000:.1f} s", flush=True)


def require_equal_losses(folder: Path) -> None:
    ours(folder, "--steps", CHECKED_STEPS, "--outputs", folder / "outputs.safetensors")
    actual = load_file(folder / "outputs.safetensors")["loss"].item()
    expected = theirs(folder, "eager", CHECKED_STEPS).report["losses"][-1]
    if not abs(actual - expected) <= MOST_DRIFT * expected:
        raise SystemExit(f"bench: after {CHECKED_STEPS} steps the loss is {actual}, and PyTorch's is {expected}")


def print_row(label: str, samples: list[tuple[float, float]], goal: float) -> None:
    own, peer = np.median(samples, axis=0)
    verdict = "met" if own <= goal * peer else "MISSED"
    print(f"  {label:42}{own:9.1f}{peer:10.1f}{own / peer:7.3f}   at most {goal}: {verdict}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--sizes", nargs="+", default=["1x128", "8x32", "8x128"], help="the last also times the start")
    parser.add_argument("--dropouts", nargs="+", type=float, default=[0, 0.1], help="the first also times the start")
    parser.add_argument("--rounds", type=positive, default=3, help="processes of each side")
    parser.add_argument("--repeat", type=positive, default=7, help="steps in each, after the first")
    parser.add_argument("--no-start", action="store_true", help="leave out torch.compile, which takes minutes")
    options = parser.parse_args()
    print(f"{'':44}{'Preheat':>9}{'PyTorch':>10}  ratio")
    for dropout in options.dropouts:
        with tempfile.TemporaryDirectory(prefix="bench-", dir=PREHEAT.parents[1]) as name:
            folder = Path(name)
            prepare(folder, dropout)
            if dropout == 0:
                require_equal_losses(folder)
            for size in options.sizes:
                write_batch(folder, size)
                steps = [
                    (
                        ours(folder, "--repeat", options.repeat).report["steady_run_ms"],
                        float(np.median(theirs(folder, "eager", 1 + options.repeat).report["times"][1:])),
                    )
                    for _ in range(options.rounds)
                ]
                print_row(f"a step at {size}, beside eager", steps, STEP_GOAL)
            if options.no_start or dropout != options.dropouts[0]:
                continue
            theirs(folder, "compile", 1)
            starts = [(ours(folder).to_report, theirs(folder, "compile", 1).to_report) for _ in range(options.rounds)]
            print_row(f"a start at {options.sizes[-1]}, beside torch.compile", starts, START_GOAL)
    print(NOTES)


if __name__ == "__main__":
    main()

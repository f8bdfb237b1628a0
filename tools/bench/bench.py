"""Times Preheat beside ONNX Runtime on real models, in alternating new processes, and checks that they agree."""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

import zoo

HERE = Path(__file__).resolve().parent
PREHEAT = Path(os.environ.get("PREHEAT_BIN", HERE.parents[1] / "build/bin/preheat")).resolve()
ROWS = {
    "build": "build, from an empty store (ms)",
    "to_result": "spawn to first result (ms)",
    "startup": "before the first run (ms)",
    "first": "first run (ms)",
    "steady": "steady run (ms)",
    "memory": "peak host memory (MiB)",
}
NOTES = """\
Each figure is a median, with files in the page cache. Preheat's spawn to first result is a whole `preheat run`, its
exit included, and its memory is the whole process's, mapped weights included. ONNX Runtime has its default options
but for the threads, and is timed inside Python, leaving out the interpreter's start and its imports: its spawn to
first result is session creation plus the first run, and its memory is the growth from before the session. It
computes in f32, except on a GPU with a reduced --precision, where it uses tf32."""

Figures = dict[str, float]


@dataclass
class Finished:
    report: Any
    milliseconds: float
    peak_mib: float


@dataclass
class Comparison:
    ours: Figures
    theirs: Figures
    our_name: str
    their_name: str
    error: float


def spawn(*command: object) -> Finished:
    """Runs a command that prints JSON. Linux starts a child's peak memory at ours, so this process stays small."""
    words = [str(word) for word in command]
    start = time.perf_counter()
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        text = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    milliseconds = (time.perf_counter() - start) * 1000
    if status != 0:
        sys.exit(f"bench: this failed: {' '.join(words)}")
    return Finished(json.loads(text), milliseconds, usage.ru_maxrss / 1024)


def medians(samples: list[Figures]) -> Figures:
    return {key: statistics.median(sample[key] for sample in samples) for key in samples[0]}


def relative_error(actual_file: Path, expected_file: Path) -> float:
    actual, expected = load_file(actual_file), load_file(expected_file)
    return float(np.max([np.linalg.norm(actual[name] - x) / np.linalg.norm(x) for name, x in expected.items()]))


def compare(name: str, options: argparse.Namespace, folder: Path) -> Comparison:
    model, store = zoo.model_path(name), folder / "store"
    inputs, our_outputs, their_outputs = (folder / f"{stem}.safetensors" for stem in ("inputs", "ours", "theirs"))
    save_file(zoo.sample_inputs(name), inputs)
    common = [model, "--cache", store, "--json", "--target", options.target, "--precision", options.precision]
    run = [PREHEAT, "run", *common, "--require-hit", "--inputs", inputs, "--threads", options.threads]
    provider = "CUDAExecutionProvider" if options.target.startswith("cuda") else "CPUExecutionProvider"
    peer = [sys.executable, HERE / "peer.py", model, inputs, their_outputs, provider]
    peer += [options.precision, options.threads, options.repeat]

    builds = []
    for _ in range(options.builds):
        shutil.rmtree(store, ignore_errors=True)
        builds.append(spawn(PREHEAT, "build", *common, *zoo.build_options(name)).milliseconds)
    # The digest memo vouches for no file changed in the last 2 s. The first run after that fills it.
    time.sleep(2.1)
    spawn(*run)

    ours, theirs, errors = [], [], []
    for _ in range(options.rounds):
        once = spawn(*run)
        repeated = spawn(*run, "--repeat", options.repeat, "--outputs", our_outputs).report
        ours.append(
            {
                "build": statistics.median(builds),
                "to_result": once.milliseconds,
                "startup": repeated["startup_ms"],
                "first": repeated["first_run_ms"],
                "steady": repeated["steady_run_ms"],
                "memory": once.peak_mib,
            }
        )
        their_report = spawn(*peer).report
        theirs.append(their_report["figures"])
        errors.append(relative_error(our_outputs, their_outputs))
    return Comparison(medians(ours), medians(theirs), repeated["target"], their_report["name"], float(np.max(errors)))


def print_comparison(result: Comparison, with_goals: bool) -> None:
    ours, theirs = result.ours, result.theirs
    print(f"  Preheat ({result.our_name}) and ONNX Runtime ({result.their_name})")
    print(f"  {'':34}{'Preheat':>10}{'ONNX Runtime':>14}")
    for key, label in ROWS.items():
        print(f"  {label:34}{ours[key]:10.1f}{f'{theirs[key]:.1f}' if key in theirs else '-':>14}")
    for label, ratio, goal in [
        ("before the first run / theirs", ours["startup"] / theirs["startup"], 0.1),
        ("steady run / theirs", ours["steady"] / theirs["steady"], 1.5),
        ("first run / our steady run", ours["first"] / ours["steady"], 1.5),
    ]:
        verdict = f"   goal {goal}: {'met' if ratio <= goal else 'MISSED'}" if with_goals else ""
        print(f"  {label:34}{ratio:10.3f}{verdict}")
    print(f"  {'relative L2 error of the outputs':34}{result.error:10.1e}", flush=True)


def describe_device(options: argparse.Namespace) -> str:
    if not options.target.startswith("cuda"):
        names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        return f"{names[0] if names else 'the CPU'}, {options.threads} threads"
    asked = subprocess.run([sys.executable, HERE / "gpu_name.py"], stdout=subprocess.PIPE, text=True)
    if asked.returncode != 0:
        sys.exit(1)
    return asked.stdout.strip() + (": NOT A GPU'S TIMES" if "simulator" in asked.stdout else "")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    models = zoo.TEXT_MODELS + zoo.IMAGE_MODELS
    parser.add_argument("--models", nargs="+", choices=models, default=["minilm", "resnet50"], help="what to time")
    parser.add_argument("--target", default="cpu", help="as for preheat")
    parser.add_argument("--precision", choices=["f32", "tf32", "f16", "bf16"], default="f32", help="as for preheat")
    parser.add_argument("--threads", type=positive, default=2, help="CPU threads for each")
    parser.add_argument("--builds", type=positive, default=3, help="cold builds")
    parser.add_argument("--rounds", type=positive, default=7, help="starts of each")
    parser.add_argument("--repeat", type=positive, default=20, help="steady runs in each start")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    device = describe_device(options)
    tolerance = 1e-4 if options.precision == "f32" else 2e-2
    wrong = []
    for name in options.models:
        size = "1x128, built for 1..8 x 1..512" if name in zoo.TEXT_MODELS else "1x3x224x224"
        weights = ", random weights" if zoo.RANDOM_WEIGHTS else ""
        print(f"{name} ({size}{weights}) in {options.precision} on {device}", flush=True)
        # Not in /tmp, which may be a tmpfs, where the digest memo is off.
        with tempfile.TemporaryDirectory(prefix="bench-", dir=PREHEAT.parents[1]) as folder:
            result = compare(name, options, Path(folder))
        print_comparison(result, with_goals=options.target.startswith("cpu"))
        print()
        if not result.error <= tolerance:
            wrong.append(name)
    print(NOTES)
    if wrong:
        sys.exit(f"bench: the outputs of {', '.join(wrong)} differ from ONNX Runtime's by more than {tolerance:g}")


if __name__ == "__main__":
    main()

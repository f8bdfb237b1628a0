#!/usr/bin/env python3
"""Runs Preheat's GPU tests, then the benchmark, then compute-sanitizer if there is one, on device 0."""

import argparse
import contextlib
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

BUNDLE = Path(__file__).resolve().parent
NEEDED = ["numpy", "onnxruntime", "safetensors", "torch", "torchvision", "transformers"]
CUDA_HOME = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))

# On a GPU, each stage is stopped this many seconds after the start, so that the whole stays under 8 minutes.
TESTS_END, BENCHMARK_END, SANITIZER_END = 270, 420, 465

TESTED_MODELS = ["minilm", "resnet18", "googlenet"]
TIMED_MODELS = ["minilm", "resnet50"]
PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-k"]
KERNELS_TEST = "tests/bin/kernels_test"
SANITIZED = "--gtest_filter=*Products*/cuda:*Convolutions/cuda:*Reductions*/cuda"


@dataclass
class Step:
    name: str
    command: list[str]
    shows_output: bool = False  # even when it passes
    skipped_on: str | None = None  # words in the output which mean that it cannot run here


def test_steps() -> list[Step]:
    def real_model(name: str) -> Step:
        return Step(f"{name} against ONNX Runtime", [*PYTEST, f"cuda and {name}", "tests/models/test_real.py"])

    return [
        *map(real_model, TESTED_MODELS),
        Step("operators against ONNX Runtime", [*PYTEST, "cuda", "tests/compiler/onnx/test_operators.py"]),
        Step("sorting and scatters", [*PYTEST, "cuda", "tests/compiler/onnx/test_line_operators.py"]),
        Step("quantised weights", [*PYTEST, "cuda", "tests/compiler/onnx/test_quantised_operators.py"]),
        Step("calls of cuBLASLt", [*PYTEST, "cublaslt", "tests/compiler/onnx/test_cublaslt.py"]),
        Step("control flow", [*PYTEST, "cuda", "tests/compiler/onnx/test_control_flow.py"]),
        Step(
            "loops and states", [*PYTEST, "cuda", "tests/compiler/onnx/test_loops.py", "tests/library/test_states.py"]
        ),
        Step("training steps", [*PYTEST, "cuda", "tests/training/test_steps.py"]),
        Step("gradients against PyTorch", [*PYTEST, "cuda and not True", "tests/training/test_against_pytorch.py"]),
        Step("tiny models against ONNX Runtime", [*PYTEST, "cuda", "tests/models/test_tiny.py"]),
        Step("generated kernels against the interpreter", [KERNELS_TEST, "--gtest_filter=*/cuda"]),
        Step("the loader", ["tests/bin/loader_test", "--gtest_filter=OnGpu.*:*/cuda_*"]),
        Step("instructions as the simulator expects them", ["tests/bin/gpusim_test", "--gtest_filter=-Hostility.*"]),
        Step("export of resnet50 for the benchmark", [sys.executable, "tools/bench/zoo.py", "resnet50"]),
    ]


def sanitizer_steps(sanitizer: str) -> list[Step]:
    return [
        Step(
            f"compute-sanitizer {tool}",
            [sanitizer, "--tool", tool, "--error-exitcode", "1", KERNELS_TEST, SANITIZED],
            skipped_on="Device not supported",
        )
        for tool in ("memcheck", "racecheck", "synccheck")
    ]


def benchmark_steps(simulated: bool) -> list[Step]:
    """f16 comes first: it measures both targets, and the time may run out."""
    effort = ["--builds", "1", "--rounds", "1" if simulated else "3", "--repeat", "1" if simulated else "20"]
    bench = [sys.executable, "tools/bench/bench.py", "--target", "cuda", "--models", *TIMED_MODELS, *effort]
    return [Step(f"benchmark in {p}", [*bench, "--precision", p], shows_output=True) for p in ("f16", "f32")]


def find_nvrtc() -> Path:
    """The toolkit's, or the one that PyTorch's wheels bring."""
    for folder in [CUDA_HOME / "lib64", *(Path(entry, "nvidia/cu13/lib") for entry in sys.path)]:
        if (folder / "libnvrtc.so.13").exists():
            return folder
    sys.exit(f"check: {CUDA_HOME}/lib64 has no libnvrtc.so.13; set CUDA_HOME to a CUDA 13 toolkit")


def make_environment(work: Path, simulated: bool) -> dict[str, str]:
    """Adds to the search paths only what the machine lacks, so that its own packages keep their versions."""
    libraries, packages = work / "lib", work / "python"
    libraries.mkdir()
    packages.mkdir()
    toolkit = find_nvrtc()
    on_device = (BUNDLE / "lib/gpusim").iterdir() if simulated else toolkit.glob("libcublasLt.so.13")
    for library in [*toolkit.glob("libnvrtc*.so*"), *on_device]:
        (libraries / library.name).symlink_to(library)
    for package in (BUNDLE / "python").iterdir():
        if importlib.util.find_spec(package.name.partition("-")[0].removesuffix(".py")) is None:
            (packages / package.name).symlink_to(package)

    def prepended(name: str, folder: Path) -> dict[str, str]:
        return {name: os.pathsep.join(filter(None, [str(folder), os.environ.get(name)]))}

    return {
        **os.environ,
        **prepended("LD_LIBRARY_PATH", libraries),
        **prepended("PYTHONPATH", packages),
        "PREHEAT_BIN": str(BUNDLE / "bin/preheat"),
        "PREHEAT_MODELS": str(work / "models"),
        "PREHEAT_RANDOM_MODELS": "1",
        "PREHEAT_TEST_GPU": "0" if simulated else "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",
        "TMPDIR": str(work),
    }


class Runner:
    def __init__(self, environment: dict[str, str], logs: Path, has_deadlines: bool) -> None:
        self.environment, self.logs, self.has_deadlines = environment, logs, has_deadlines
        self.start = time.monotonic()
        self.verdicts: list[str] = []
        self.running: set[int] = set()
        self.interrupted = False

    def stage(self, steps: list[Step], end: float, workers: int) -> None:
        with ThreadPoolExecutor(workers) as pool:
            try:
                self.verdicts += pool.map(lambda step: self.run(step, end), steps)
            except KeyboardInterrupt:
                self.interrupted = True
                for group in list(self.running):
                    stop(group)
                raise

    def run(self, step: Step, end: float) -> str:
        began, log = time.monotonic(), self.logs / f"{step.name.replace(' ', '-')}.log"
        limit = max(self.start + end - began, 0) if self.has_deadlines else None
        verdict = "FAILED" if self.interrupted else self.execute(step.command, log, limit)
        if self.interrupted:
            return verdict
        output = log.read_text(errors="replace")
        if step.skipped_on and step.skipped_on in output:
            verdict = "skipped"
        shown = output if step.shows_output else output[-3000:] if verdict != "passed" else ""
        print(f"{verdict:9} {step.name} ({time.monotonic() - began:.0f} s)\n{shown}", end="", flush=True)
        return verdict

    def execute(self, command: list[str], log: Path, limit: float | None) -> str:
        with log.open("w") as file:
            process = subprocess.Popen(
                command, cwd=BUNDLE, env=self.environment, stdout=file, stderr=file, start_new_session=True
            )
        self.running.add(process.pid)
        try:
            return "passed" if process.wait(limit) == 0 else "FAILED"
        except subprocess.TimeoutExpired:
            stop(process.pid)
            process.wait()
            return "TIMED OUT"
        finally:
            self.running.remove(process.pid)


def stop(group: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


def describe_device(environment: dict[str, str], simulated: bool) -> str:
    command = [sys.executable, str(BUNDLE / "tools/bench/gpu_name.py")]
    asked = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    name = asked.stdout.strip()
    if asked.returncode != 0 or ("simulator" in name) != simulated:
        sys.exit("check: found no real GPU; to rehearse without one, pass --simulator")
    return f"{name}, which is NOT A GPU" if simulated else f"{name}, a real GPU"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulator", action="store_true", help="rehearse on the simulator, with no time limit")
    parser.add_argument("--logs", type=Path, default=BUNDLE / "logs", help="folder for each step's whole output")
    options = parser.parse_args()
    if missing := [name for name in NEEDED if importlib.util.find_spec(name) is None]:
        sys.exit(f"check: {sys.executable} lacks {', '.join(missing)}; run this with a Python that has them")
    options.logs.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory(prefix="work-", dir=BUNDLE) as work:
        environment = make_environment(Path(work), options.simulator)
        runner = Runner(environment, options.logs, has_deadlines=not options.simulator)
        device = describe_device(environment, options.simulator)
        print(f"Running on {device}", flush=True)
        workers = len(os.sched_getaffinity(0))
        runner.stage(test_steps(), TESTS_END, workers)
        runner.stage(benchmark_steps(options.simulator), BENCHMARK_END, workers=1)
        sanitizer = shutil.which("compute-sanitizer") or shutil.which(CUDA_HOME / "bin/compute-sanitizer")
        if sanitizer and not options.simulator:
            runner.stage(sanitizer_steps(str(sanitizer)), SANITIZER_END, workers)
        else:
            print(f"skipped   compute-sanitizer: {'it needs a GPU' if options.simulator else 'not installed'}")
            runner.verdicts.append("skipped")

    passed, skipped = runner.verdicts.count("passed"), runner.verdicts.count("skipped")
    failed = len(runner.verdicts) - passed - skipped
    seconds = time.monotonic() - runner.start
    print(f"{passed} passed, {failed} failed, {skipped} skipped in {seconds:.0f} s on {device}. Logs: {options.logs}")
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)

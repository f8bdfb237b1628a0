"""The command line of each peer_*.py: `prepare JOB` does what a setting needs once, and `start JOB` times one start.

Each prints JSON. Neither the times nor the memory include the interpreter and its imports.
"""

import contextlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from safetensors.numpy import load_file

import cases
from process import memory_mib
from zoo import Tensors

T = TypeVar("T")
Run = Callable[[Tensors], Tensors]  # the first output is the one that is checked


@dataclass
class Job:
    setting: str
    model: str
    path: str
    folder: str  # for this setting's own files
    inputs: str
    target: str
    precision: str
    threads: int
    repeat: int = 0

    def file(self, name: str) -> str:
        return str(Path(self.folder, name))


@dataclass
class Prepared:
    name: str  # with its version
    build: float | None = None  # milliseconds, if it compiles ahead of time


def timed(function: Callable[..., T], *arguments: object) -> tuple[T, float]:
    start = time.perf_counter()
    result = function(*arguments)
    return result, (time.perf_counter() - start) * 1000


def repeat_runs(run: Run, inputs: Tensors, count: int) -> tuple[Tensors, list[float]]:
    times = []
    for _ in range(count):
        outputs, milliseconds = timed(run, inputs)
        times.append(milliseconds)
    return outputs, times


def decode(run: Run, steps: int) -> tuple[Tensors, list[float]]:
    """As decode_steps.cc does."""
    tokens, times = cases.tokens(steps), []
    outputs = run(cases.decoder_inputs(tokens[: cases.PROMPT_LENGTH], cases.PROMPT_LENGTH) | cases.empty_cache())
    for at in range(cases.PROMPT_LENGTH, len(tokens)):
        cache = {name.replace("present.", "past."): x for name, x in outputs.items() if name.startswith("present.")}
        outputs, milliseconds = timed(run, cases.decoder_inputs([tokens[at]], at + 1) | cache)
        times.append(milliseconds)
    return outputs, times


def time_start(job: Job, load: Callable[[Job], Run]) -> dict[str, float]:
    decodes = job.model == cases.DECODER
    inputs = load_file(job.inputs) | (cases.empty_cache() if decodes else {})
    imported = memory_mib()["VmRSS"]
    run, before_run = timed(load, job)
    outputs, first = timed(run, inputs)
    peak = memory_mib()["VmHWM"] - imported
    outputs, times = decode(run, job.repeat) if decodes else repeat_runs(run, inputs, job.repeat)
    np.save(job.file("output.npy"), next(iter(outputs.values())))
    steady = statistics.median(times)
    return {"to_result": before_run + first, "before_run": before_run, "first": first, "steady": steady, "peak": peak}


def main(prepare: Callable[[Job], Prepared], load: Callable[[Job], Run]) -> None:
    verb, job = sys.argv[1], Job(**json.loads(sys.argv[2]))
    with contextlib.redirect_stdout(sys.stderr):
        report = time_start(job, load) if verb == "start" else asdict(prepare(job))
    print(json.dumps(report))

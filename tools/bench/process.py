"""What the benchmarks share: where `preheat` is, and how they start and time a process."""

import json
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PREHEAT = Path(os.environ.get("PREHEAT_BIN", HERE.parents[1] / "build/bin/preheat")).resolve()


class Failed(SystemExit):
    """Ends the benchmark with a message, unless it is caught."""

    def __init__(self, words: list[str]) -> None:
        super().__init__(f"bench: this failed: {' '.join(words)}")


@dataclass
class Finished:
    report: Any
    milliseconds: float  # until it has exited
    to_report: float  # until its first output


def spawn(*command: object) -> Finished:
    """Runs a command that prints JSON."""
    words = [str(word) for word in command]
    start = time.perf_counter()
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        text = process.stdout.read(1)
        reported = time.perf_counter()
        text += process.stdout.read()
    end = time.perf_counter()
    if process.returncode != 0:
        raise Failed(words)
    return Finished(json.loads(text), (end - start) * 1000, (reported - start) * 1000)


def script(name: str) -> list[object]:
    return [sys.executable, HERE / name]


def driver(name: str) -> Path:
    """One of the C++ programs of this folder."""
    for path in (PREHEAT.parent / name, HERE.parents[1] / "build/bin" / name):
        if path.exists():
            return path
    sys.exit(f"bench: there is no {PREHEAT.parent / name}; `make bench` builds it")


def memory_mib(process: int | str = "self") -> dict[str, float]:
    """By the names of /proc/PID/status. A process that has ended has none."""
    status = Path(f"/proc/{process}/status").read_text()
    return {name: int(size) / 1024 for name, size in re.findall(r"(\w+):\s*(\d+) kB", status)}


def peak_memory_mib(*command: object) -> dict[str, float]:
    """The most of each of memory_mib()'s figures, sampled every millisecond."""
    words = [str(word) for word in command]
    peaks: dict[str, float] = {}
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peaks |= {name: max(size, peaks.get(name, 0)) for name, size in memory_mib(process.pid).items()}
            time.sleep(0.001)
    if process.returncode != 0:
        raise Failed(words)
    return peaks


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)

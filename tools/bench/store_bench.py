"""Measures how the store scales: with its entries, with a model's size, and with processes that share a model."""

import argparse
import contextlib
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from process import PREHEAT, positive, spawn

FILL_STORE = PREHEAT.parent / "fill_store"
MB = 1_000_000
LAYERS = 40
PROCESSES = 8
MEMO_SETTLES_SECONDS = 2.1


def save_chain(path: Path, width: int, layers: int, seed: int = 0, external: bool = True) -> Path:
    """`layers` square Gemms with transposed weights, as PyTorch exports them."""
    random = np.random.default_rng(seed)
    weights = [
        numpy_helper.from_array((random.random((width, width), dtype=np.float32) - 0.5) / width, f"w{i}")
        for i in range(layers)
    ]
    nodes = [helper.make_node("Gemm", [f"x{i}", f"w{i}"], [f"x{i + 1}"], transB=1) for i in range(layers)]
    first, last = (helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, [1, width]) for i in (0, layers))
    model = helper.make_model(helper.make_graph(nodes, "chain", [first], [last]))
    model.graph.initializer.extend(weights)
    onnx.save(model, path, save_as_external_data=external, location=path.stem + ".data")
    return path


def width_for(weight_bytes: int, layers: int) -> int:
    return math.isqrt(weight_bytes // layers // 4)


def preheat(command: str, store: Path, *words: object) -> list[str]:
    return [str(word) for word in (PREHEAT, command, "--cache", store, "--json", *words)]


def hit(store: Path, reference: object) -> list[str]:
    return preheat("run", store, reference, "--target", "cpu", "--random-inputs", "--require-hit")


def compare(label: str, measure: Callable[[Path, int], float], small: Path, large: Path, rounds: int) -> None:
    """Takes turns, so that both see the same machine."""
    pairs = [(measure(small, turn), measure(large, turn)) for turn in range(rounds)]
    first, second = (statistics.median(times) for times in zip(*pairs, strict=True))
    verdict = "met" if second <= 1.5 * first else "MISSED"
    print(f"  {label:40}{first:9.2f}{second:9.2f}{second / first:7.2f}   goal 1.5: {verdict}", flush=True)


def bench_entries(folder: Path, options: argparse.Namespace) -> None:
    print(f"{'Entries in the store (ms)':42}{100:9}{options.entries:9}  ratio", flush=True)
    model = save_chain(folder / "tiny.onnx", 16, 1, external=False)
    tuned = [save_chain(folder / f"{turn}.onnx", 16, 1, turn + 1, external=False) for turn in range(options.rounds)]
    few, many = folder / "few", folder / "many"
    for store, entries in ((few, 100), (many, options.entries)):
        spawn(*preheat("build", store, model, "--target", "cpu", "--tag", "tiny"))
        subprocess.run([FILL_STORE, store, "tiny", "1", str(entries - 1), "fill"], check=True)
    os.sync()
    time.sleep(MEMO_SETTLES_SECONDS)
    # The filling went round the record of the store's size, which this scan restores.
    scan = [spawn(*preheat("gc", store)).milliseconds for store in (few, many)]

    def publish(store: Path, turn: int) -> float:
        words = [str(word) for word in (FILL_STORE, store, "tiny", options.entries + turn, 1, "publish")]
        return float(subprocess.check_output(words, env=os.environ | {"PREHEAT_MAX_SIZE": "1T"}))

    def build(store: Path, turn: int) -> float:
        return spawn(*preheat("build", store, tuned[turn], "--target", "cpu", "--max-size", "1T")).milliseconds

    for label, measure in {
        "hit by model, main to ready": lambda store, _: float(spawn(*hit(store, model)).report["startup_ms"]),
        "hit by tag, main to ready": lambda store, _: float(spawn(*hit(store, "tiny")).report["startup_ms"]),
        "publish, with a size limit set": publish,
        "whole build of new weights": build,
    }.items():
        compare(label, measure, few, many, options.rounds)
    print(f"  {'gc with nothing to remove, once':40}{scan[0]:9.0f}{scan[1]:9.0f}", flush=True)


def proc_bytes(pid: int, file: str, field: str) -> int:
    """0 once the process has ended."""
    with contextlib.suppress(OSError, IndexError):
        return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/{file}").read_text())[0]) * 1024
    return 0


def build_and_report_memory(label: str, store: Path, model: Path, largest_tensor: int) -> None:
    peak = 0
    with subprocess.Popen(preheat("build", store, model, "--target", "cpu"), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, proc_bytes(process.pid, "status", "RssAnon"))
            time.sleep(0.001)
    if process.returncode != 0:
        sys.exit(f"store_bench: building {model.name} failed")
    limit = 2 * largest_tensor + 300 * MB
    print(f"  {label:40}{peak / MB:9.0f}   goal {limit / MB:.0f}: {'met' if peak <= limit else 'MISSED'}", flush=True)


def mapped_from(pid: int, folder: Path) -> tuple[int, int]:
    """The resident bytes of the files under `folder`, and this process's share of them."""
    mappings = re.split(r"^(?=[0-9a-f]+-[0-9a-f]+ )", Path(f"/proc/{pid}/smaps").read_text(), flags=re.MULTILINE)
    text = "".join(mapping for mapping in mappings if str(folder) in mapping)
    resident, share = (sum(map(int, re.findall(rf"^{name}:\s*(\d+)", text, re.MULTILINE))) for name in ("Rss", "Pss"))
    return resident * 1024, share * 1024


def bench_sharing(store: Path, model: Path) -> None:
    weights = spawn(*preheat("inspect", store, model)).report["variants"][0]["weight_bytes"]
    words = [*hit(store, model), "--threads", "1", "--repeat", "100000"]
    processes = [subprocess.Popen(words, stdout=subprocess.DEVNULL) for _ in range(PROCESSES)]
    try:
        while any(mapped_from(process.pid, store)[0] < 0.99 * weights for process in processes):
            if any(process.poll() is not None for process in processes):
                sys.exit("store_bench: a run ended before it had read its weights")
            time.sleep(0.1)
        shared = sum(mapped_from(process.pid, store)[1] for process in processes)
        private = max(proc_bytes(process.pid, "status", "RssAnon") for process in processes)
    finally:
        for process in processes:
            process.kill()
            process.wait()
    print(f"{PROCESSES} processes running a model with {weights / MB:.0f} MB of weights")
    print(f"  {'copies of the weights in memory':40}{shared / weights:9.2f}")
    print(f"  {'private memory of each (MB)':40}{private / MB:9.1f}", flush=True)


def bench_sizes(folder: Path, options: argparse.Namespace) -> None:
    store = folder / "sizes"
    small, large, lumpy = (folder / f"{name}.onnx" for name in ("small", "large", "lumpy"))
    print("A build's peak memory beyond mapped files (MB)", flush=True)
    for label, model, size, layers in (
        (f"200 MB in {LAYERS} tensors, external", small, 200 * MB, LAYERS),
        (f"2 GB in {LAYERS} tensors, external", large, 2000 * MB, LAYERS),
        ("1.5 GB in 3 tensors, inline", lumpy, 1500 * MB, 3),
    ):
        save_chain(model, width_for(size, layers), layers, external=model != lumpy)
        build_and_report_memory(label, store, model, size // layers)

    time.sleep(MEMO_SETTLES_SECONDS)
    for model in (small, large):
        spawn(*hit(store, model))
    print(f"{'Weights, with the memo warm (ms)':42}{'200 MB':>9}{'2 GB':>9}  ratio")
    compare(
        "hit by model, main to ready",
        lambda model, _: float(spawn(*hit(store, model)).report["startup_ms"]),
        small,
        large,
        options.rounds,
    )
    bench_sharing(store, small)


def main() -> None:
    parts = {"entries": bench_entries, "sizes": bench_sizes}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts), help="what to measure")
    parser.add_argument("--entries", type=positive, default=100_000, help="in the large store")
    parser.add_argument("--rounds", type=positive, default=41, help="samples of each figure, which is their median")
    options = parser.parse_args()
    for part in options.parts:
        # Not in /tmp, which may be a tmpfs, where the digest memo is off.
        with tempfile.TemporaryDirectory(prefix="bench-", dir=PREHEAT.parents[1]) as folder:
            parts[part](Path(folder), options)


if __name__ == "__main__":
    main()

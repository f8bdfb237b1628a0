"""One start of ONNX Runtime, for bench.py: `peer.py MODEL INPUTS OUTPUTS PROVIDER PRECISION THREADS REPEAT`.

It prints JSON. Neither the times nor the memory include the interpreter and its imports.
"""

import itertools
import json
import re
import statistics
import sys
import time
from pathlib import Path

import onnxruntime
from safetensors.numpy import load_file, save_file


def memory_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def main() -> None:
    model, inputs_file, outputs_file, wanted_provider, precision, threads, repeat = sys.argv[1:]
    provider = wanted_provider if wanted_provider in onnxruntime.get_available_providers() else "CPUExecutionProvider"
    settings = {}
    if provider == "CUDAExecutionProvider":
        onnxruntime.preload_dlls()
        # By default it computes f32 products in tf32, which could not check an f32 result.
        settings["use_tf32"] = "0" if precision == "f32" else "1"
    inputs = load_file(inputs_file)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    imported = memory_mib("VmRSS")

    marks = [time.perf_counter()]
    session = onnxruntime.InferenceSession(model, options, providers=[(provider, settings)])
    marks.append(time.perf_counter())
    for _ in range(1 + int(repeat)):
        outputs = session.run(None, inputs)
        marks.append(time.perf_counter())
    startup, first, *steady = [(end - start) * 1000 for start, end in itertools.pairwise(marks)]

    figures = {
        "to_result": startup + first,
        "startup": startup,
        "first": first,
        "steady": statistics.median(steady),
        "memory": memory_mib("VmHWM") - imported,
    }
    save_file({port.name: array for port, array in zip(session.get_outputs(), outputs, strict=True)}, outputs_file)
    print(json.dumps({"name": f"{onnxruntime.__version__}, {session.get_providers()[0]}", "figures": figures}))


if __name__ == "__main__":
    main()

"""Imports and interprets a model through tests/compiler/onnx/onnx_interpret.cc, which compiles no kernel."""

import subprocess

import ml_dtypes
import numpy as np

from support.cli import BUILD

DTYPES = {
    "bool": np.bool_,
    "bf16": ml_dtypes.bfloat16,
    **{f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}") for kind in "iu" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"f{bits // 8}") for bits in (16, 32, 64)},
}


class RefusedError(Exception):
    """Exit status 2, with its message."""


class Interpreter:
    def __init__(self, folder):
        self.folder = folder / "interpreter"
        self.folder.mkdir()

    def run(self, path, inputs, dims=None, bindings=None):
        """`dims` maps names to (least, greatest). Returns the outputs as a dict of arrays."""
        words = [word for name, sizes in (dims or {}).items() for word in ("dim", name, *map(str, sizes))]
        for kind, arrays in (("input", inputs), ("bind", bindings or {})):
            for i, (name, array) in enumerate(arrays.items()):
                file = self.folder / f"{kind}{i}"
                file.write_bytes(array.tobytes())
                words += [kind, name, " ".join(map(str, array.shape)), file]
        command = [BUILD / "tests/bin/onnx_interpret", path, self.folder, *words]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode == 2:
            raise RefusedError(result.stderr)
        assert result.returncode == 0, f"exit {result.returncode}: {result.stderr}"
        outputs = {}
        for i, line in enumerate(result.stdout.splitlines()):
            dtype, sizes, name = line.split(" ", 2)
            shape = [int(size) for size in sizes.split(",") if size]
            outputs[name] = np.fromfile(self.folder / str(i), DTYPES[dtype]).reshape(shape)
        return outputs

    def graph(self, path, dims=None):
        """The imported graph as text."""
        self.run(path, {}, dims)
        return (self.folder / "graph").read_text()

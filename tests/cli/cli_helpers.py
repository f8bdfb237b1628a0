"""What the tests of the command line share."""

import os
import subprocess
import time

import numpy as np

from support.cli import BINARY
from support.graphs import Model

CPU = ("--target", "cpu")
BATCH = ("--dim", "batch=1..8")


def save_dense(path, seed=0, shape=("batch", 4), external_data=None):
    """y = relu(x @ w), for x of [batch, 4]."""
    model = Model(seed=seed)
    model.output(model.Relu(model.MatMul(model.input("x", list(shape)), model.weight(4, 3))), "y")
    path.parent.mkdir(parents=True, exist_ok=True)
    return model.save(path, external_data)


def rows(count):
    return {"x": np.linspace(-1, 1, count * 4, dtype=np.float32).reshape(count, 4)}


def save_input(folder, name, array):
    """The flags that pass the array as that input."""
    path = folder / f"{len(list(folder.glob('*.npy')))}.npy"
    np.save(path, array)
    return "--input", f"{name}={path}"


def build(preheat, model, *options, env=None):
    """The one variant of a build for the CPU."""
    (variant,) = preheat.json("build", model, *CPU, *options, env=env)["variants"]
    return variant


def stored_files(preheat, *areas):
    return sorted(path for area in areas for path in (preheat.store / "v1" / area).rglob("*") if path.is_file())


def flip_byte(path, position):
    """In place, with the size and the modification time kept."""
    before = path.stat()
    with path.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, position)
        os.pwrite(file.fileno(), bytes([byte[0] ^ 1]), position)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def start(preheat, *arguments, env=None, **options):
    words = [str(argument) for argument in arguments]
    variables = preheat.environment(words) | (env or {})
    return subprocess.Popen([BINARY, *words], env=variables, stdout=subprocess.PIPE, text=True, **options)


class GatedCompiler:
    """A C compiler that holds each kernel back until the test opens the gate."""

    def __init__(self, folder):
        self.reached, self.gate, script = folder / "reached", folder / "gate", folder / "gated-cc"
        script.write_text(
            f"""#!/bin/sh
case " $* " in *" -c "*)
  touch '{self.reached}'
  for try in $(seq 3000); do [ -e '{self.gate}' ] && break; sleep 0.02; done
esac
exec cc "$@"
"""
        )
        script.chmod(0o755)
        (folder / "tmp").mkdir()
        self.temporary = folder / "tmp"
        self.env = {"CC": str(script), "TMPDIR": str(self.temporary)}

    def wait(self, process):
        while not self.reached.exists():
            assert process.poll() is None, "the build ended without compiling"
            time.sleep(0.01)

    def open(self):
        self.gate.touch()

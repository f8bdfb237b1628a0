"""Runs the `preheat` command as a user would.

PREHEAT_BIN        the command (default: build/bin/preheat)
PREHEAT_TEST_GPU   1 to run `cuda` on the machine's GPU; otherwise it runs on the simulator
"""

import json
import os
import subprocess
from pathlib import Path

from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("PREHEAT_BIN", ROOT / "build/bin/preheat")).resolve()
BUILD = BINARY.parents[1]
SIMULATOR = BUILD / "lib/gpusim"
REAL_GPU = os.environ.get("PREHEAT_TEST_GPU") == "1"
SETTINGS = [
    *(f"PREHEAT_{name}" for name in ("CONFIG", "READ_ONLY_CACHES", "MAX_SIZE", "SHARED", "VERIFY", "NVRTC", "TOKEN")),
    *(f"PREHEAT_{name}" for name in ("TRUSTED_KEYS", "SIGN_KEY", "REMOTE", "REMOTE_TIMEOUT", "ALLOW_UNSIGNED")),
    "PREHEAT_RANK_TIMEOUT",
]


def dim_flags(**dims):
    """dim_flags(seq="1..8") is ["--dim", "seq=1..8"]."""
    return [word for name, sizes in dims.items() for word in ("--dim", f"{name}={sizes}")]


class Preheat:
    def __init__(self, folder, binary=BINARY):
        self.folder = Path(folder)
        self.binary = binary
        self.store = self.folder / "store"

    @staticmethod
    def cuda_device():
        return "a real GPU" if REAL_GPU else "the simulator, not a GPU"

    def environment(self, arguments):
        """The simulator is visible only to commands that name a CUDA target, so the default target stays the CPU."""
        variables = {name: value for name, value in os.environ.items() if name not in SETTINGS}
        variables["PREHEAT_CACHE"] = str(self.store)
        variables["no_proxy"] = "127.0.0.1,localhost"
        variables["XDG_CACHE_HOME"] = variables["XDG_CONFIG_HOME"] = str(self.folder / "xdg")
        if not REAL_GPU and any(word.split(":")[0] == "cuda" for word in arguments):
            variables["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [str(SIMULATOR), os.getenv("LD_LIBRARY_PATH")]))
        return variables

    def call(self, *arguments, status=0, env=None, **options):
        """Returns the finished process. Its exit status must be `status`, unless that is None."""
        words = [str(argument) for argument in arguments]
        variables = self.environment(words) | (env or {})
        result = subprocess.run(
            [self.binary, *words], env=variables, capture_output=True, text=True, cwd=self.folder, **options
        )
        if status is not None:
            assert result.returncode == status, f"preheat {' '.join(words)}: exit {result.returncode}\n{result.stderr}"
        return result

    def json(self, *arguments, **options):
        return json.loads(self.call(*arguments, "--json", **options).stdout)

    def build_project(self, entries):
        (self.folder / "preheat.json").write_text(json.dumps({"models": entries}))
        return self.json("build", "-f", "preheat.json")

    def refusal(self, *arguments):
        """The message of a command that must end with exit status 2."""
        return self.call(*arguments, status=2).stderr

    def try_run(self, reference, inputs, *options, status=None, env=None):
        """Runs a model on a dict of arrays, and returns the finished process."""
        inputs_file, outputs_file = self.folder / "inputs.safetensors", self.folder / "outputs.safetensors"
        outputs_file.unlink(missing_ok=True)
        save_file({name: array.copy(order="C") for name, array in inputs.items()}, inputs_file)
        files = ["--inputs", inputs_file, "--outputs", outputs_file]
        return self.call("run", reference, *files, *options, status=status, env=env)

    def outputs(self):
        """Those of the last run, as a dict of arrays."""
        return load_file(self.folder / "outputs.safetensors")

    def run(self, reference, inputs, *options, env=None):
        """The outputs of a run that must succeed."""
        self.try_run(reference, inputs, *options, status=0, env=env)
        return self.outputs()

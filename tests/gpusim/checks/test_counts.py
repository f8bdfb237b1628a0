"""The counts that the simulator writes at exit."""

import json
import os
import subprocess
import sys

from support.cli import SIMULATOR


def test_counts_are_written_at_exit(tmp_path):
    script = "import ctypes; cuda = ctypes.CDLL('libcuda.so.1'); cuda.cuInit(0); cuda.cuInit(0)"
    counts = tmp_path / "counts.json"
    variables = {**os.environ, "LD_LIBRARY_PATH": str(SIMULATOR), "PREHEAT_GPUSIM_COUNTS": str(counts)}
    subprocess.run([sys.executable, "-c", script], env=variables, check=True)
    assert json.loads(counts.read_text()) == {"cuInit": 2}

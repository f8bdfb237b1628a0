"""Several runs of one Context, through the C++ library."""

import subprocess

from safetensors.numpy import load_file, save_file

from support.cli import BUILD

RESET = "reset"


def run_steps(preheat, reference, target, steps, launcher="graph"):
    """Each step is RESET or a dict of inputs. Gives for each run its outputs and states, or why it was refused."""
    words = [step if step is RESET else f"step{i}.safetensors" for i, step in enumerate(steps)]
    files = [preheat.folder / word for word in words if word is not RESET]
    for file, inputs in zip(files, [step for step in steps if step is not RESET], strict=True):
        file.with_suffix(".safetensors.error").unlink(missing_ok=True)
        save_file({name: array.copy(order="C") for name, array in inputs.items()}, file)
    command = [BUILD / "tests/bin/run_steps", reference, target, launcher, *words]
    result = subprocess.run(command, env=preheat.environment([target]), cwd=preheat.folder, capture_output=True)
    assert result.returncode == 0, result.stderr
    errors = [file.with_suffix(".safetensors.error") for file in files]
    return [error.read_text() if error.exists() else load_file(error.with_suffix(".out")) for error in errors]

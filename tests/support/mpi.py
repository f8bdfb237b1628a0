"""Starts jobs with Open MPI's `mpirun`, on this machine alone."""

import shutil
import subprocess

import pytest
from safetensors.numpy import save_file

needs_mpi = pytest.mark.skipif(shutil.which("mpirun") is None, reason="no mpirun; scripts/setup.sh test installs it")

OPTIONS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    # Shared memory alone, without the calls that containers forbid. Probing for networks takes longer than most tests.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
}
# No test waits for this unless a job hangs.
DEADLINE = 120


def start_job(preheat, *programs, env=None):
    """Each program is a number of ranks and then the words that start them."""
    words = [str(word) for count, *command in programs for word in (":", "-n", count, *command)][1:]
    variables = preheat.environment(words) | OPTIONS | (env or {})
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(["mpirun", *words], env=variables, cwd=preheat.folder, text=True, **pipes)


def finish_job(job, status=0):
    """Returns it as a finished process. Its exit status must be `status`, unless that is None."""
    with job:
        try:
            output, errors = job.communicate(timeout=DEADLINE)
        finally:
            job.terminate()
    assert status in (None, job.returncode), f"{' '.join(job.args)}: exit {job.returncode}\n{output}{errors}"
    return subprocess.CompletedProcess(job.args, job.returncode, output, errors)


def mpirun(preheat, *programs, status=0, env=None):
    return finish_job(start_job(preheat, *programs, env=env), status)


def run_on_ranks(preheat, ranks, reference, inputs, *options, env=None):
    """As `Preheat.run`, in a job."""
    (preheat.folder / "outputs.safetensors").unlink(missing_ok=True)
    save_file({name: array.copy(order="C") for name, array in inputs.items()}, preheat.folder / "inputs.safetensors")
    files = ["--inputs", "inputs.safetensors", "--outputs", "outputs.safetensors"]
    mpirun(preheat, (ranks, preheat.binary, "run", reference, *files, *options), env=env)
    return preheat.outputs()

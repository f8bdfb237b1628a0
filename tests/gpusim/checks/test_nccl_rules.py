"""The stand-in for NCCL refuses what the real library's documents forbid, and its declarations are the real ones."""

import os
import re
import subprocess
import sys
from ctypes import CDLL, Structure, byref, c_char, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path

import pytest

from support.cli import BUILD, ROOT, SIMULATOR

F32, SUM, IN_PROGRESS = 7, 0, 7
MISTAKES = {
    "none": "",
    "same_gpu": "the same GPU",
    "other_count": "do not match",
    "other_collective": "do not match",
    "no_wait": "in progress",
    "two_at_once": "race: nothing orders a kernel of NCCL",
    "overlap": "writes what it reads",
    "past_the_end": "touches 16 bytes",
    "peer": "not a rank",
    "both_send_first": "still waiting",
    "destroyed_early": "before its kernels have ended",
}


class UniqueId(Structure):
    _fields_ = (("bytes", c_char * 128),)


class Config(Structure):
    _fields_ = (("size", c_size_t), ("magic", c_uint), ("version", c_uint), ("blocking", c_int))


def take_part(folder, rank, mistake):
    """One of two ranks. Mistakes show on standard error."""
    cuda, nccl = CDLL("libcuda.so.1"), CDLL("libnccl.so.2")
    context, memory, four = c_void_p(), c_void_p(), c_size_t(4)
    cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(byref(context), 0 if mistake == "same_gpu" else rank)
    cuda.cuCtxPushCurrent_v2(context), cuda.cuMemAlloc_v2(byref(memory), c_size_t(256))

    def at(offset):
        return c_void_p(memory.value + offset)

    def settle(comm):
        state = c_int(IN_PROGRESS)
        while state.value == IN_PROGRESS:
            nccl.ncclCommGetAsyncError(comm, byref(state))
        return state.value == 0

    def connect(name):
        comm, stream, config = c_void_p(), c_void_p(), Config(24, 0xCAFEBEEF, 21400, 0)
        nccl.ncclCommInitRankConfig(byref(comm), 2, UniqueId(f"{folder}/{name}".encode()), rank, byref(config))
        cuda.cuStreamCreate(byref(stream), 1)
        return (comm, stream) if settle(comm) else sys.exit()

    comm, stream = where = connect("first")
    other = connect("second")
    if mistake == "other_collective" and rank == 1:
        nccl.ncclAllGather(at(0), at(64), four, F32, *where)
    else:
        count = c_size_t(4 + rank * (mistake == "other_count"))
        nccl.ncclAllReduce(at(0), at({"overlap": 4, "past_the_end": 244}.get(mistake, 64)), count, F32, SUM, *where)
    if mistake == "two_at_once":
        nccl.ncclAllReduce(at(128), at(128), four, F32, SUM, *other), settle(other[0])
    if mistake != "no_wait":
        settle(comm)
    for call in [nccl.ncclSend, nccl.ncclRecv][:: 1 if rank == 0 or mistake == "both_send_first" else -1]:
        call(at(0), four, F32, 2 if mistake == "peer" else 1 - rank, *where), settle(comm)
    if mistake in ("destroyed_early", "no_wait"):
        return nccl.ncclCommDestroy(comm)
    for _ in range(2000 if mistake == "both_send_first" else sys.maxsize):
        if not settle(comm) or 600 not in (cuda.cuStreamQuery(stream), cuda.cuStreamQuery(other[1])):
            return None
    return print("still waiting", file=sys.stderr)


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named(mistake, tmp_path_factory):
    env = {"LD_LIBRARY_PATH": str(SIMULATOR), "PYTHONPATH": str(ROOT / "tests"), "PREHEAT_GPUSIM_DEVICE_COUNT": "2"}
    command = [sys.executable, __file__, tmp_path_factory.mktemp("nccl"), mistake]
    ranks = [subprocess.Popen([*command, r], env=os.environ | env, stderr=subprocess.PIPE, text=True) for r in "01"]
    try:
        errors = ranks[0].communicate(timeout=60)[1]
    finally:
        for rank in ranks:
            rank.kill(), rank.communicate()
    assert MISTAKES[mistake] in errors and bool(errors) == (mistake != "none")


def test_the_declarations_are_those_of_the_header():
    found = re.search("PREHEAT_CUDA_INCLUDE_DIR:PATH=(.*)", (BUILD / "CMakeCache.txt").read_text())
    if not (Path(found[1]) / "nccl.h").exists():
        pytest.skip("the CUDA headers that this build found do not include nccl.h")
    flags = ["-std=c++20", "-fsyntax-only", f"-I{ROOT / 'src'}", f"-I{ROOT / 'tests'}", "-isystem", found[1], "-xc++"]
    source = Path(__file__).with_name("nccl_declarations.cu")
    assert subprocess.run([os.getenv("CXX", "c++"), *flags, source], check=False).returncode == 0


if __name__ == "__main__":
    take_part(sys.argv[1], int(sys.argv[3]), sys.argv[2])

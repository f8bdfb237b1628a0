"""What a start does and does not do, shown by counts and mappings instead of by times."""

import json
import re
import subprocess
import time

import numpy as np
import pytest
from cli_helpers import CPU, build, compile_shim, flip_byte, running, stored_files

from support.cli import REAL_GPU, Preheat
from support.graphs import Model

WEIGHT_KIB = 32 << 10
MEMO_WAITS_SECONDS = 2.1


def kib(text, field):
    return int(re.search(rf"^{field}: *\t? *(\d+) kB", text, re.MULTILINE)[1])


def mapping_of(process, name):
    """Its part of smaps."""
    mappings = re.split(r"^(?=[0-9a-f]+-)", (process / "smaps").read_text(), flags=re.MULTILINE)
    return max((text for text in mappings if name in text.split("\n")[0]), key=lambda text: kib(text, "Size"))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """table.onnx reads a few rows of its weights, and matmul.onnx, packaged as matmul.heat, all of them."""
    preheat = Preheat(tmp_path_factory.mktemp("large"))
    table, matmul = Model(), Model()
    table.output(table.Gather(table.weight(WEIGHT_KIB, 256), table.input("ids", [2048], np.int64)), "y")
    table.save(preheat.folder / "table.onnx", external_data="table.data")
    matmul.output(matmul.MatMul(matmul.input("x", [1, 2048]), matmul.weight(2048, WEIGHT_KIB // 8)), "y")
    build(preheat, matmul.save(preheat.folder / "matmul.onnx"), "--tag", "matmul", "-o", "matmul.heat")
    return preheat


def wait_for_a_whole_run(process, name):
    while kib(mapping_of(process, name), "Rss") < WEIGHT_KIB:
        time.sleep(0.005)


@pytest.mark.parametrize(("reference", "name"), [("matmul", "/blobs/"), ("matmul.heat", "matmul.heat")])
def test_weights_are_used_in_place(large, reference, name):
    with running(large, reference, "--verify", "code") as process:
        wait_for_a_whole_run(process, name)
        assert kib(mapping_of(process, name), "Anonymous") == 0
        assert kib((process / "status").read_text(), "RssAnon") < WEIGHT_KIB / 2


def test_a_package_starts_no_process_and_unpacks_nothing(stocked, target, tmp_path):
    (tmp_path / "trace").mkdir()
    env = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": str(tmp_path / "trace/log"), "TMPDIR": str(tmp_path / "trace")}
    stocked.call("run", "dense.heat", "--target", target, "--random-inputs", "--cache", "fresh", env=env)
    (log,) = (tmp_path / "trace").iterdir()  # the dynamic linker writes one for each process
    assert "libc.so" in log.read_text() and not re.search("libpreheat_build|nvrtc", log.read_text())
    assert not (tmp_path / "fresh").exists()


def test_a_loaded_model_outlives_its_files(large, preheat):
    preheat.call("import", large.folder / "matmul.heat", "--tag", "matmul")
    with running(preheat, "matmul", "--verify", "code") as process:
        preheat.call("gc", "--max-size", "0")
        assert stored_files(preheat, "blobs") == []
        wait_for_a_whole_run(process, "(deleted)")


def test_the_memo_spares_a_hit_the_weights_and_still_sees_an_edit(large):
    if subprocess.check_output(["stat", "-f", "-c%T", large.folder], text=True).strip() == "tmpfs":
        pytest.skip("the memo trusts no file on tmpfs")
    data = large.folder / "table.data"
    time.sleep(max(0, data.stat().st_ctime + MEMO_WAITS_SECONDS - time.time()))
    build(large, "table.onnx")

    def peak_kib(*options):
        with running(large, "table.onnx", "--require-hit", *options) as process:
            return kib((process / "status").read_text(), "VmHWM")

    assert peak_kib() < WEIGHT_KIB < peak_kib("--verify", "all")
    flip_byte(data, 0)
    large.call("run", "table.onnx", *CPU, "--random-inputs", "--require-hit", status=3)


def test_the_phases_cover_the_start(stocked, target, tmp_path):
    if target == "cuda" and REAL_GPU:
        pytest.skip("a real driver needs a real clock")
    env = {"LD_PRELOAD": compile_shim("counting_clock", tmp_path / "clock.so"), "CLOCK_STOPS_AT": "results/"}
    (tmp_path / "results").mkdir()
    for reference in ("split.onnx", "dense", "dense.heat"):
        flags = ("--target", target, "--threads", 1, "--random-inputs", "--outputs", "results/y.safetensors", "--json")
        result = stocked.call("run", reference, *flags, env=env)
        whole = int(result.stderr.split()[0])
        assert 0 < 0.95 * whole <= sum(json.loads(result.stdout)["phases_ms"].values()) <= whole

"""Whatever can change a program changes its key."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from cli_helpers import BATCH, CPU, GPU, assert_runs_as, compile_shim, copy_programs, digest_of, help_flags
from forge import read_variant
from safetensors.numpy import save_file

from support.cli import BUILD, ROOT, Preheat
from support.graphs import Model

NVRTC = Path(re.search("PREHEAT_NVRTC_LIBRARY:FILEPATH=(.*)", (BUILD / "CMakeCache.txt").read_text())[1])
BASE = {"--target": "cpu", "--dim": "batch=1..8", "--bind": "to=flat.npy", "--cache": "store"}
IN_THE_KEY = {
    "--target": "cuda:sm_80",
    "--dim": "batch=1..7",
    "--shape": "x=batch,4",
    "--bind": "to=column.npy",
    "--keep": "Relu_0_0",
    "--state": "next=count",
    "--max-trips": "9",
    "--custom-op": str(ROOT / "examples/custom_op/soft_threshold.json"),
    "--precision": "bf16",
    "--streams": "2",
    "--tuning": "tuning.json",
    "--mesh": "data=1",
    "--micro-batches": "2",
    "--bucket-size": "1M",
    "--bucket-end": "3",
}
IN_A_CUDA_KEY = {"--library": "cublaslt"}
# Each changes the key of the flags beside it, which it needs. A `run` would need a job too.
IN_THE_KEY_OF_RANKS = {
    "--sharding": ("plan.json", {"--mesh": "data=2"}),
    "--stages": ("2", {}),
    "--chunks": ("2", {"--stages": "2"}),
    "--cut": ("Relu_0_0", {"--stages": "2"}),
}
# None stands for a flag without a value.
NOT_IN_THE_KEY = {
    "--json": None,
    "--cache": "elsewhere",
    "--read-only-cache": "lower",
    "--max-size": "1G",
    "--verify": "all",
    "--config": "config.json",
    "--shared": None,
    "--trusted-key": "ci.pub",
    "--sign-key": "ci.key",
    "--remote": "remote",
    "--remote-timeout": "1m",
    "--rank-timeout": "1m",
    "--allow-unsigned": None,
    "--push": None,
    "--nvrtc": str(NVRTC),  # the toolchain is in the variant instead
    "--tag": "name",
    "--output": "model.heat",
    "--dump-ir": "dump",
    "--input": "x=x.npy",
    "--inputs": "x.safetensors",
    "--random-inputs": None,
    "--outputs": "y.safetensors",
    "--trace": "trace.json",
    "--threads": "3",
    "--device": "1",
    "--repeat": "2",
    "--no-graph": None,
}
# They need a model that trains, which tests/training builds with and without each.
FOR_TRAINING = {
    "--train",
    "--schedule",
    "--learning-rate",
    "--steps",
    "--restore-state",
    "--save-state",
    "--export-weights",
}
BUILD_NOTHING = {"--help", "--require-hit", "--check"}
# Their own tests compare their digests with those of a plain build.
BUILD_ANOTHER_WAY = {"--file", "--shard", "--server", "--export-strategy"}


def test_every_flag_changes_the_key_or_leaves_the_program_alone(preheat, tmp_path):
    network = Model()
    network.output(network.Reshape(network.Relu(network.input("x", ["batch", 4])), "to"), "y")
    network.input("to", [2], np.int64)
    network.output(network.Neg(network.Exp(network.Sin(network.input("count", [1])))), "next")
    network.save(tmp_path / "model.onnx")
    x = np.ones((2, 4), np.float32)
    for name, array in (("flat", np.array([1, -1])), ("column", np.array([-1, 1])), ("x", x)):
        np.save(tmp_path / f"{name}.npy", array)
    np.save(tmp_path / "count.npy", x[0, :1])
    save_file({"x": x, "count": x[0, :1]}, tmp_path / "x.safetensors")
    targets = [f"cpu:{level}" for level in ("x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64")] + ["cuda:sm_80"]
    records = [{"target": target, "kernel": "matmul", "schedule": "default"} for target in targets]
    (tmp_path / "tuning.json").write_text(json.dumps({"version": 1, "records": records}))
    (tmp_path / "config.json").write_text('{"verify": "code"}')
    (tmp_path / "plan.json").write_text('{"tensors": {"x": [null, "data"]}}')
    preheat.call("keygen", "ci")

    def build_afresh(command, change):
        """With no kernel cache either, so that the whole compiler runs."""
        flags = BASE | change
        if command == "run" and not {"--input", "--inputs"} & set(flags):
            flags["--random-inputs"] = None
        words = [word for pair in flags.items() for word in pair if word]
        preheat.call(command, "model.onnx", *words, *(["--input", "count=count.npy"] if "--input" in flags else []))
        (variant,) = preheat.json("ls", "--cache", flags["--cache"])["variants"]
        shutil.rmtree(tmp_path / flags["--cache"])
        shutil.rmtree(tmp_path / "remote", ignore_errors=True)
        return variant["key"], variant["digest"]

    base = build_afresh("build", {})
    for flag, (value, beside) in IN_THE_KEY_OF_RANKS.items():
        assert build_afresh("build", beside | {flag: value})[0] != build_afresh("build", beside)[0], flag
    for command in ("build", "run"):
        flags = help_flags(preheat, command) - BUILD_NOTHING - BUILD_ANOTHER_WAY - FOR_TRAINING
        unknown = flags - {*IN_THE_KEY, *IN_A_CUDA_KEY, *IN_THE_KEY_OF_RANKS, *NOT_IN_THE_KEY}
        assert not unknown, "say in this file whether a new flag is in the key"
        cuda = {"--target": "cuda:sm_80"}
        assert build_afresh(command, cuda | IN_A_CUDA_KEY)[0] != build_afresh(command, cuda)[0]
        assert build_afresh(command, IN_A_CUDA_KEY) == base
        assert flags >= set(IN_THE_KEY)
        for flag, value in IN_THE_KEY.items():
            assert build_afresh(command, {flag: value})[0] != base[0], flag
        others = {flag: value for flag, value in NOT_IN_THE_KEY.items() if flag in flags}
        sources = {flag: others.pop(flag) for flag in ("--input", "--inputs", "--random-inputs") if flag in others}
        for change in [{flag: value} for flag, value in sources.items()] + [others]:
            assert build_afresh(command, change) == base, change


def test_a_library_is_asked_only_of_cuda_variants(stocked):
    library = ("--library", "cublaslt")
    cpu, cuda = stocked.json("build", "dense.onnx", *CPU, *GPU, *BATCH, *library, "--tag", "both")["variants"]
    assert cpu["hit"] and not cuda["hit"]
    for reference in ("both", "dense.onnx"):
        for target in (CPU, GPU):
            stocked.call("run", reference, *target, *library, "--random-inputs", "--require-hit")
    stocked.call("rm", cuda["digest"])
    message = stocked.call("run", "dense", *GPU, *library, "--random-inputs", status=3).stderr
    assert "library: built none, wanted cublaslt" in message
    message = stocked.call("build", "dense.onnx", *GPU, *BATCH, "--library", "cudnn", status=2).stderr
    assert "unknown library 'cudnn'; --library takes cublaslt" in message


def digest_of_sources(root, names, output):
    files = ";".join(str(root / name) for name in names)
    script = ROOT / "cmake/compiler_digest.cmake"
    subprocess.run(["cmake", f"-DROOT={root}", f"-DFILES={files}", f"-DOUT={output}", "-P", script], check=True)
    return re.search("[0-9a-f]{64}", output.read_text())[0]


def test_an_edited_pass_misses_by_model_and_hits_by_tag(stocked, tmp_path):
    """Takes the digest as the build does, and puts it in a copy of the command instead of compiling one."""
    listing = subprocess.check_output(["ninja", "-C", BUILD, "-t", "query", "cache/compiler_digest.cc"], text=True)
    paths = [Path(word) for word in listing.split() if word.startswith(f"{ROOT}/")]
    names = sorted(
        str(path.relative_to(ROOT)) for path in paths if path.suffix != ".cmake" and BUILD not in path.parents
    )
    sources = [path for path in (ROOT / "compiler").rglob("*") if path.is_file() and path.suffix not in (".txt", ".md")]
    assert set(sources) - set(paths) == set()
    for name in names:
        (tmp_path / "edited" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "edited" / name)
    old = read_variant(stocked, digest_of(stocked, "dense")).request.compiler
    assert digest_of_sources(tmp_path / "edited", names, tmp_path / "digest.cc") == old, "the build is out of date"
    with next((tmp_path / "edited/compiler/passes").glob("*.cc")).open("a") as source:
        source.write("\n")
    new = digest_of_sources(tmp_path / "edited", names, tmp_path / "digest.cc")

    upgraded = Preheat(tmp_path, copy_programs(tmp_path / "upgraded"))
    for path in (upgraded.binary, tmp_path / "upgraded/lib/libpreheat_build.so"):
        path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
    message = upgraded.call("run", "dense.onnx", *CPU, "--random-inputs", "--require-hit", status=3).stderr
    assert f"compiler: built {old[:12]}, wanted {new[:12]}" in message
    assert_runs_as(upgraded, "dense", "dense.onnx")
    assert not upgraded.json("build", "dense.onnx", *CPU, *BATCH)["variants"][0]["hit"]


@pytest.fixture
def other_nvrtc(tmp_path):
    library = tmp_path / "cuda/lib" / NVRTC.name
    compile_shim("other_nvrtc", library, "-Wl,--no-as-needed", NVRTC, f"-Wl,-rpath,{NVRTC.parent}")
    return library


def test_another_nvrtc_makes_build_miss_and_not_run(stocked, other_nvrtc):
    env = {"CUDA_HOME": str(other_nvrtc.parents[1])}
    assert_runs_as(stocked, "dense.onnx", "dense.onnx", target="cuda", env=env)
    (difference,) = stocked.json("explain", "dense.onnx", *GPU, env=env)["build_differences"]
    assert difference["field"] == "toolchain"
    (variant,) = stocked.json("build", "dense.onnx", *GPU, *BATCH, env=env)["variants"]
    assert not variant["hit"] and variant["kernels_reused"] == 0
    assert stocked.json("stats")["changed_fields"] == {"toolchain": 1}


def test_the_nvrtc_setting_beats_the_search_and_never_falls_back(stocked, other_nvrtc):
    command = ("build", "dense.onnx", *GPU, *BATCH, "--check", "--nvrtc")
    for spelling in (other_nvrtc, other_nvrtc.parent, other_nvrtc.parents[1], other_nvrtc.relative_to(stocked.folder)):
        stocked.call(*command, spelling, status=3)
    stocked.call(*command, NVRTC, env={"CUDA_HOME": str(other_nvrtc.parents[1])})
    for wrong in ("absent", "dense.onnx", BUILD / "lib/libpreheat.so"):
        assert "the nvrtc setting leads to no NVRTC" in stocked.refusal(*command, wrong)

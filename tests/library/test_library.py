"""libpreheat.so, through the program in examples/cpp."""

import re
import subprocess

import numpy as np
import pytest

from support.cli import BUILD, ROOT
from support.graphs import Model

LIBRARY = BUILD / "lib/libpreheat.so"


def run_example(preheat, *words):
    command = [BUILD / "examples/run_on_ones", *words]
    return subprocess.run(command, env=preheat.environment(words), cwd=preheat.folder, capture_output=True, text=True)


@pytest.fixture
def model():
    """On ones, its output sums to 105."""
    model = Model()
    x = model.input("x", [model.dim("batch", 1, 5), 2])
    model.output(model.MatMul(x, np.array([[1, 2, 3], [4, 5, 6]], np.float32)), "y")
    return model


def test_the_example_misses_until_the_model_is_built(preheat, model, target):
    path = model.save(preheat.folder / "model.onnx")
    assert run_example(preheat, str(path), target).returncode == 3

    preheat.call("build", path, "--target", target, "--tag", "example", *model.dim_flags())
    by_file = run_example(preheat, str(path), target)
    path.unlink()
    for result in (by_file, run_example(preheat, "example", target)):
        assert result.stdout.startswith(f"y sums to 105 on {target}:"), result.stderr


def test_it_loads_packages_and_follows_the_config_file(preheat, model, target):
    path = model.save(preheat.folder / "model.onnx", external_data="weights.bin")
    flags = ("--target", target, "--cache", "lower", "-o", "model.heat")
    preheat.call("build", path, *flags, *model.dim_flags())
    assert run_example(preheat, "model.onnx", target).returncode == 3
    config = preheat.folder / "xdg/preheat/config.json"
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_text('{"read_only_caches": ["../../lower"]}')
    for reference in ("model.onnx", "model.heat"):
        assert run_example(preheat, reference, target).stdout.startswith(f"y sums to 105 on {target}:")
    assert preheat.json("stats")["hits"] == 1


def test_each_error_has_its_kind(preheat):
    (preheat.folder / "short.heat").write_bytes(b"\x89HEAT\r\n\n")
    assert run_example(preheat, "short.heat").returncode == 4
    (preheat.store / "v2").mkdir(parents=True)
    newer = run_example(preheat, "example")
    assert newer.returncode == 2 and "format version 2" in newer.stderr


def test_it_exports_the_public_api_alone():
    lines = subprocess.check_output(["nm", "-DCj", "--defined-only", LIBRARY], text=True).splitlines()
    names = {re.split(r"[(\[@]", line)[0].replace("preheat::", "") for line in lines}
    assert names == {
        *(f"Model::{name}" for name in ("load", "target", "inputs", "outputs", "states", "trains")),
        *(f"Context::{name}" for name in ("Context", "~Context", "operator=", "run", "reset", "read_states")),
        *(f"Context::{name}" for name in ("steps", "save_state", "restore_state", "export_weights")),
        *("size_of", "name_of", "typeinfo for Error", "typeinfo name for Error"),
        *re.findall(r"(preheat_\w+)\(", (ROOT / "include/preheat/preheat_c.h").read_text()),
        "PREHEAT_0",
    }


def test_it_links_nothing_slow_to_start():
    needed = subprocess.check_output(["ldd", LIBRARY], text=True)
    assert "libprotobuf-lite" in needed
    assert not re.search(r"rocksdb|nvrtc|libcuda|libcrypto|libprotobuf\.|preheat_build", needed)


def test_an_installed_tree_builds_both_examples_after_it_is_moved(preheat, model, tmp_path):
    def run(*words, **variables):
        result = subprocess.run(
            words, cwd=tmp_path, env=preheat.environment([]) | variables, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    run("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    (library,) = prefix.rglob("libpreheat.so")
    assert library.resolve().name == "libpreheat.so.0.1.0" and "[libpreheat.so.0]" in run("readelf", "-d", library)
    run(
        prefix / "bin/preheat",
        "build",
        model.save(tmp_path / "model.onnx"),
        "--tag",
        "example",
        "--target",
        "cpu",
        *model.dim_flags(),
    )

    run("cmake", "-S", ROOT / "examples/cpp", "-B", "cpp", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "cpp")
    flags = run(
        "pkg-config", "--cflags", "--libs", "preheat", PKG_CONFIG_PATH=str(library.parent / "pkgconfig")
    ).split()
    run(
        "cc",
        "-std=c99",
        "-Wall",
        "-Wextra",
        "-pedantic",
        "-Werror",
        ROOT / "examples/c/run_on_ones.c",
        *flags,
        "-o",
        "c",
    )
    for example in ("cpp/examples/run_on_ones", "./c"):
        assert run(example, "example", LD_LIBRARY_PATH=str(library.parent)).startswith("y sums to 105 on cpu:")

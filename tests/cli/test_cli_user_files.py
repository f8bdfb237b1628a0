"""Tensor files as users save them, and names as models spell them."""

import json
import os
import subprocess
import unicodedata

import numpy as np
import pytest
from safetensors.numpy import load_file, save, save_file

from support.cli import BINARY
from support.graphs import Model
from support.oracle import Oracle, assert_matches

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 176\n"
NAMES = [
    "with space",
    "/encoder/layer.0/out:0",
    "../../up",
    "größe_入力_🙂",
    "a=b",
    "quote\"'`$(x){0}%s\\",
    "*/ MARKER /*",
    "line\n#error MARKER\r",
    "\x1b[31m\x1b]0;title\x07",
    "c1\x9b31m\x85",
    "bidi\u202e\u2066\u200f\u2028",
]
# In a saved model, each takes the place of the ASCII word of its length.
NOT_UTF8 = {b"BADINPUT": b"in\xff\x9b31m\xc2", b"BADDIM": b"\xe0\x80\x9bdim", b"BADNODE": b"\xed\xa0\x80node"}


def assert_plain_text(data):
    """UTF-8, with no control but the line feed, and no mark that reorders or breaks a line."""
    categories = {unicodedata.category(character) for character in data.decode().replace("\n", "")}
    assert not categories & {"Cc", "Cf", "Zl", "Zp"}, data


def call(preheat, *words, status=0):
    """Takes bytes too, requires all that is printed to be plain text, and returns it."""
    environment = preheat.environment([os.fsdecode(word) for word in words])
    result = subprocess.run([BINARY, *words], env=environment, capture_output=True, cwd=preheat.folder)
    assert result.returncode == status, result.stderr
    assert_plain_text(result.stdout + result.stderr)
    return (result.stdout + result.stderr).decode()


def save_negation(folder, dtypes):
    model = Model()
    for dtype in dtypes:
        model.output(model.Neg(model.input(dtype, [2, 3, 4], np.dtype(dtype))), f"minus_{dtype}")
    return model.save(folder / "model.onnx")


def test_npy_in_every_form(preheat, tmp_path, target):
    arrays = {dtype: np.arange(-9, 15).astype(dtype).reshape(2, 3, 4) for dtype in ("f2", "f4", "f8", "i1", "i4", "i8")}
    path = save_negation(tmp_path, arrays)
    for version, order, ends in [(v, order, ends) for v in (1, 2, 3) for order in "CF" for ends in "<>"]:
        flags = []
        for name, array in arrays.items():
            with (tmp_path / f"{name}.npy").open("wb") as file:
                np.lib.format.write_array(file, array.astype(ends + name, order=order), version=(version, 0))
            flags += ["--input", f"{name}={name}.npy"]
        preheat.call("run", path, "--target", target, *flags, "--outputs", "out.safetensors")
        for name, array in arrays.items():
            assert np.array_equal(load_file(tmp_path / "out.safetensors")[f"minus_{name}"], -array)


@pytest.mark.parametrize("flags", [("--input", "f4=pointer"), ("--bind", "f4=pointer"), ("--inputs", "pointer")])
def test_lfs_pointer_is_named(preheat, tmp_path, flags):
    (tmp_path / "pointer").write_bytes(LFS_POINTER)
    message = preheat.refusal("run", save_negation(tmp_path, ["f4"]), *flags)
    assert "'pointer'" in message and "Git LFS pointer" in message and "git lfs pull" in message


def test_safetensors_with_converted_line_ends_is_refused(preheat, tmp_path):
    values = np.full((2, 3, 4), 10, np.int32)
    (tmp_path / "in.safetensors").write_bytes(save({"i4": values}).replace(b"\n", b"\r\n"))
    assert "do not fill" in preheat.refusal("run", save_negation(tmp_path, ["i4"]), "--inputs", "in.safetensors")


def oddly_named_model():
    """Each name is that of an input, a dim, a node and an output."""
    model = Model()
    for name in NAMES:
        x = model.input(name, [model.dim(f"dim {name}", 1, 4), 3])
        model.output(model.Add(x, model.weight(3), name=f"node {name}"), f"out {name}")
    model.keep(model.Add(NAMES[-3], NAMES[-4], name=NAMES[-1]))  # its check holds names
    return model


def test_any_name_works_and_stays_text(preheat, tmp_path, target):
    folder = tmp_path / "mes modèles" / "lr=0.1 入力"
    folder.mkdir(parents=True)
    model = oddly_named_model()
    path = model.save(folder / "a model\x1b[31m.onnx", external_data="poids é.bin")
    inputs = model.feeds(**dict.fromkeys(model.dims, 2))
    options = ("--target", target, "--cache", folder / "a store")
    assert "größe_入力_🙂" in call(preheat, "inspect", path, *options)
    call(preheat, "build", path, *options, status=2)
    call(preheat, "build", path, *options, *model.dim_flags(), "--dump-ir", folder / "ir")

    flags = []
    for i, (name, array) in enumerate(inputs.items()):
        np.save(folder / f"{i}.npy", array)
        flags += ["--input", f"{name}={folder}/{i}.npy"]
    save_file(inputs, folder / "in.safetensors")
    onnx_copy = model.save(tmp_path / "inline.onnx")
    for given in (flags, ["--inputs", folder / "in.safetensors"]):
        call(preheat, "run", path, *options, *given, "--require-hit", "--outputs", folder / "out é.safetensors")
        assert_matches(load_file(folder / "out é.safetensors"), Oracle(onnx_copy)(inputs))

    call(preheat, "inspect", path, *options, *model.dim_flags())
    (variant,) = json.loads(call(preheat, "inspect", path, *options, *model.dim_flags(), "--json"))["variants"]
    assert [tensor["name"] for tensor in variant["inputs"]] == NAMES
    call(preheat, "ls", "--cache", folder / "a store")
    call(preheat, "run", variant["digest"], *options, *flags[:2], status=2)
    np.save(folder / f"{len(NAMES) - 3}.npy", np.zeros((3, 3), np.float32))
    assert "must be equal" in call(preheat, "run", path, *options, *flags, status=2)
    np.save(folder / f"{len(NAMES) - 1}.npy", np.zeros((9, 3), np.float32))
    call(preheat, "run", path, *options, *flags, "--require-hit", status=3)

    dumped = [file for file in (folder / "ir").rglob("*") if file.is_file()]
    assert {file.suffix for file in dumped} == {".txt", ".cu" if target == "cuda" else ".c"}
    for file in dumped:
        assert file.stem.replace("-", "_").replace("_", "").isalnum() and file.name.isascii()
        assert_plain_text(file.read_bytes())
        assert "\n#error MARKER" not in file.read_text()
        assert file.suffix == ".txt" or not any(word in file.read_text() for word in ("MARKER", "größe", "encoder"))


def test_names_that_are_not_utf8(preheat, tmp_path, target):
    model = Model()
    model.output(model.Neg(model.input("BADINPUT", ["BADDIM"]), name="BADNODE"), "y")
    data = model.proto().SerializeToString()
    for word, replacement in NOT_UTF8.items():
        data = data.replace(word, replacement)
    path = os.fsencode(tmp_path) + b"/mod\xe8le.onnx"
    with open(path, "wb") as file:
        file.write(data)
    np.save(tmp_path / "x.npy", np.float32([1, -2]))
    assert r"in\xff\x9b31m\xc2" in call(preheat, "inspect", path)
    flags = ("--target", target, "--input", NOT_UTF8[b"BADINPUT"] + b"=x.npy", "--outputs", "y.safetensors")
    call(preheat, "run", path, *flags)
    assert load_file(tmp_path / "y.safetensors")["y"].tolist() == [-1, 2]
    call(preheat, "inspect", path, "--target", target)
    call(preheat, "inspect", path, "--target", target, "--json")
    call(preheat, "ls")


def test_a_name_that_safetensors_reserves(preheat, tmp_path):
    model = Model()
    model.output(model.Neg(model.input("x", [2])), "__metadata__")
    path = model.save(tmp_path / "model.onnx")
    assert "__metadata__" in call(preheat, "run", path, "--random-inputs")
    assert "rename" in call(preheat, "run", path, "--random-inputs", "--outputs", "y.safetensors", status=2)
    assert not (tmp_path / "y.safetensors").exists()

"""export, import, build -o, and running a package in place."""

import shutil
import struct

import pytest
from cli_helpers import BATCH, CPU, GPU, assert_runs_as, digest_of, flip_byte, listed, rows, snapshot, stored_files
from forge import weight_pack_of

PAGE = 4096
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"


def test_a_package_runs_with_no_store_and_no_model(stocked, target):
    stocked.call("export", "split.onnx", "-o", "my split (1).heat")
    stored = stocked.run("split.onnx", rows(3), "--target", target, "--require-hit")
    for path in ("split.onnx", "split.data"):
        (stocked.folder / path).unlink()
    shutil.rmtree(stocked.store)
    assert stocked.run("my split (1).heat", rows(3), "--target", target)["y"].tobytes() == stored["y"].tobytes()
    assert len(stocked.json("inspect", "my split (1).heat", *CPU, *GPU)["variants"]) == 2
    assert not stocked.store.exists()


def test_equal_variants_give_equal_bytes(stocked):
    shutil.copy(stocked.folder / "dense.onnx", stocked.folder / "renamed.onnx")
    manifest = stocked.json("tag", "dense")["manifest"]
    stocked.call("import", "dense.heat", "--cache", "imported")
    for command in (
        ("build", "renamed.onnx", *GPU, *CPU, *BATCH, "--cache", "fresh"),
        ("export", "dense"),
        ("export", "dense.onnx", *GPU, *CPU),
        ("export", "dense.heat"),
        ("export", manifest, "--cache", "imported"),
    ):
        assert stocked.json(*command, "-o", "again.heat")["manifest"] == manifest
        assert (stocked.folder / "again.heat").read_bytes() == (stocked.folder / "dense.heat").read_bytes()
        (stocked.folder / "again.heat").unlink()


def test_export_picks_variants_and_may_replace_its_source(stocked):
    result = stocked.json("export", "dense.heat", "dense.heat", "--target", "cuda")
    assert result["bytes"] == (stocked.folder / "dense.heat").stat().st_size
    assert listed(stocked, "dense.heat") == ["dense cuda"]
    assert_runs_as(stocked, "dense.heat", "dense.onnx", target="cuda")
    assert "built cuda:sm_80" in stocked.call("run", "dense.heat", *CPU, "--random-inputs", status=3).stderr


def test_after_import_the_model_hits(stocked, target):
    exported = stocked.json("export", "split.onnx", "-o", "split.heat")
    shutil.rmtree(stocked.store)
    imported = stocked.json("import", "split.heat", "--tag", "split")
    assert imported["manifest"] == exported["manifest"] and len(imported["variants"]) == 2
    (stocked.folder / "split.heat").unlink()
    for reference in ("split", "split.onnx"):
        assert_runs_as(stocked, reference, "split.onnx", target=target)
    assert stocked.json("verify")["ok"]


def test_damage_is_not_exported_and_an_import_repairs_it(stocked):
    flip_byte(weight_pack_of(stocked, digest_of(stocked, "dense")), 0)
    before = snapshot(stocked.folder, without=["store"])
    for flags in ((), ("--verify", "code")):
        assert "damaged" in stocked.call("export", "dense", "-o", "dense.heat", *flags, status=4).stderr
    assert snapshot(stocked.folder, without=["store"]) == before
    assert "preheat run dense --random-inputs" in stocked.call("import", "dense.heat", "--tag", "dense").stdout
    assert stocked.json("verify")["ok"]


def test_a_bad_name_is_refused_before_the_build(stocked):
    (stocked.folder / "folder.heat").mkdir()
    for name, hint in (("dense.onnx", ".heat"), ("absent/x.heat", "folder"), ("folder.heat", "not a regular file")):
        assert hint in stocked.refusal("export", "dense", "-o", name)
        assert hint in stocked.refusal("build", "dense.onnx", *CPU, *BATCH, "--cache", "fresh", "-o", name)
    assert not (stocked.folder / "fresh").exists()


@pytest.mark.parametrize(
    ("edit", "status", "cause"),
    [
        pytest.param(lambda data: data[:20], 4, "cut short", id="cut in the header"),
        pytest.param(lambda data: data[:100], 4, "cut short", id="cut in the index"),
        pytest.param(lambda data: data[:-1], 4, "cut short", id="cut by a byte"),
        pytest.param(lambda data: data + b"\n", 4, "goes on", id="longer"),
        pytest.param(lambda data: data.replace(b"\r\n", b"\n"), 4, "copied as text", id="line ends"),
        pytest.param(lambda data: b"", 2, "empty", id="empty"),
        pytest.param(lambda data: b"<html>404</html>", 2, "not a Preheat package", id="web page"),
        pytest.param(lambda data: LFS_POINTER.encode(), 2, "Git LFS pointer", id="lfs"),
        pytest.param(lambda data: data[:8] + struct.pack("<I", 2) + data[12:], 2, "format version 2", id="newer"),
    ],
)
def test_a_file_that_is_no_whole_package(preheat, stock, edit, status, cause):
    (preheat.folder / "bad.heat").write_bytes(edit((stock / "dense.heat").read_bytes()))
    before = snapshot(preheat.folder)
    for name, *words in (
        ("run", "--random-inputs"),
        ("import",),
        ("inspect",),
        ("ls",),
        ("pin",),
        ("export", "x.heat"),
    ):
        message = preheat.call(name, "bad.heat", *words, status=status).stderr
        assert "'bad.heat'" in message and cause in message
    assert snapshot(preheat.folder) == before


def test_a_flipped_bit_in_any_page_is_never_imported_or_run(stocked):
    stocked.call("export", "dense", *CPU, "-o", "cpu.heat")
    package = stocked.folder / "cpu.heat"
    good = stocked.run(package, rows(3))["y"].tobytes()
    shutil.rmtree(stocked.store)
    size, unread = package.stat().st_size, 0
    # Each page starts with a blob's bytes, not with padding.
    for position in (12, 16, 48, *range(PAGE, size, PAGE), size - 1):
        flip_byte(package, position)
        stocked.call("import", package, status=4)
        assert stored_files(stocked, "blobs", "variants", "entries") == []
        if stocked.call("run", package, "--random-inputs", status=None).returncode != 4:
            assert stocked.run(package, rows(3))["y"].tobytes() == good
            unread += 1
        flip_byte(package, position)
    assert unread <= 2, "a run reads every blob but the model's outline"

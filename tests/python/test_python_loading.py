"""build, load, and the other commands."""

import gc
import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from cli_helpers import flip_byte, stored_files
from python_helpers import DIMS, feeds, save_pair

import preheat as ph
from support.graphs import Model
from support.oracle import Oracle, assert_matches


def assert_runs(model, batch, path="pair.onnx", width=4):
    assert_matches(model(feeds(batch, width)), Oracle(path)(feeds(batch, width)))


def built_dims(preheat):
    return sorted(variant["dims"]["batch"]["max"] for variant in preheat.json("ls")["variants"])


def build_ranges(preheat, target, *ranges):
    entry = {"model": "pair.onnx", "targets": ["cuda:sm_80" if target == "cuda" else "cpu"]}
    return preheat.build_project([entry | {"dims": {"batch": sizes}} for sizes in ranges])


def test_every_form_of_a_model_gives_the_commands_variant(preheat):
    path = Path(save_pair())
    expected = preheat.json("build", path, "--target", "cpu", "--target", "cuda:sm_90", "--dim", "batch=1..8")
    for form in (path, str(path), path.read_bytes(), onnx.load(path)):
        result = ph.build(
            form, target=["cpu", "cuda:sm_90"], dims={"batch": [np.int64(1), 8]}, tag="pair", output="pair.heat"
        )
        assert result["manifest"] == expected["manifest"] and all(one["hit"] for one in result["variants"])
    for reference in (path, "pair", "pair.heat", result["manifest"], result["manifest"][:12]):
        assert_runs(ph.load(reference, target="cpu", require_hit=True), 8)


def test_names_stay_text():
    graph = Model()
    graph.output(graph.Neg(graph.input("--x y=$(z)", ["-n x"])), "out\n")
    graph.save("-model.onnx")
    ph.build("-model.onnx", target="cpu", dims={"-n x": 2}, cache="- a, store")
    model = ph.load("-model.onnx", target="cpu", cache="- a, store", require_hit=True)
    assert model({"--x y=$(z)": [1, 2]})["out\n"].tolist() == [-1, -2]


def test_errors_have_the_commands_kinds_and_messages(preheat):
    ph.build(save_pair(), target="cpu", dims=DIMS, tag="encoder")
    Path("bad.onnx").write_text("no model")
    Path("short.heat").write_bytes(b"\x89HEAT\r\n\n")
    for reference, options, flags, kind, cause in (
        ("encodr", {}, (), ph.MissError, "did you mean 'encoder'"),
        ("encoder", {"dims": {"bacth": 2}}, ("--dim", "bacth=2"), ph.InvalidError, "did you mean 'batch'"),
        ("pair.onnx", {"dims": {"bacth": 2}}, ("--dim", "bacth=2"), ph.InvalidError, "did you mean 'batch'"),
        (
            "pair.onnx",
            {"precision": "bf16", "require_hit": True},
            ("--precision", "bf16", "--require-hit"),
            ph.MissError,
            "precision",
        ),
        ("bad.onnx", {}, (), ph.InvalidError, "bad.onnx"),
        ("short.heat", {}, (), ph.CorruptError, "short.heat"),
    ):
        with pytest.raises(kind, match=cause) as raised:
            ph.load(reference, target="cpu", **options)
        said = preheat.call("run", reference, "--target", "cpu", "--random-inputs", *flags, status=None).stderr
        assert said.split(": ", 2)[2] == f"{raised.value}\n" and isinstance(raised.value, ph.Error)
    for call, kind, cause in (
        (lambda: ph.build("pair.onnx", target="cpu"), ph.InvalidError, "no range: 'batch'"),
        (lambda: ph.build("pair.onnx", dims={"batch": (8, 1)}), ph.InvalidError, "the least and the greatest"),
        (lambda: ph.build("pair.onnx", dims={"batch": "8"}), ph.InvalidError, "the least and the greatest"),
        (lambda: ph.build(42), ph.InvalidError, "is no model"),
        (lambda: ph.load("encoder\0x"), ph.InvalidError, "NUL"),
        (lambda: ph.load({"manifest": "a"}), ph.InvalidError, "is no reference"),
        (lambda: ph.load("encoder", device="cuda:0"), ph.InvalidError, "as `target`"),
        (lambda: ph.InferenceSession("encoder", providers=["CudaExecutionProvider"]), ph.InvalidError, "no provider"),
        (lambda: ph.load("encoder", threads=-1), ph.InvalidError, "threads"),
        (lambda: ph.load("encoder", chache="x"), TypeError, "chache"),
        (lambda: ph.command("ls", colour=True), ph.InvalidError, "--colour"),
    ):
        with pytest.raises(kind, match=cause):
            call()


def test_a_model_file_is_built_for_its_calls_as_run_does(preheat, target):
    model = ph.load(save_pair(), target=target)
    assert model.target is None and [info.shape for info in model.inputs] == [("batch", 4), (3,)]
    os.chdir("/")
    for batch in (3, 1, 4, 7):
        assert_runs(model, batch, preheat.folder / "pair.onnx")
    assert built_dims(preheat) == [4, 8] and model.target.startswith(target)
    os.chdir(preheat.folder)
    strict = ph.load("pair.onnx", target=target, require_hit=True)
    assert_runs(strict, 8)
    with pytest.raises(ph.MissError, match="dim 'batch'"):
        strict(feeds(9))
    save_pair(seed=1)
    with pytest.raises(ph.InvalidError, match="changed since it was loaded"):
        model(feeds(9))


def test_declared_dims_are_built_at_once_and_are_a_limit(preheat):
    model = ph.load(save_pair(), target="cpu", dims={"batch": (2, 6)})
    assert built_dims(preheat) == [6]
    with pytest.raises(ph.InvalidError, match=r"outside the range 2\.\.6"):
        model(feeds(7))
    assert built_dims(preheat) == [6]


def test_a_tags_variants_serve_the_calls_that_they_fit_after_the_store_is_gone(preheat, target):
    save_pair()
    build_ranges(preheat, target, 1, [2, 8], [12, 20])
    model = ph.load("pair", target=target)
    shutil.rmtree(preheat.store)
    assert model.inputs[0].shape == ("batch", 4)
    for batch in (20, 1, 5, 12, 1):
        assert_runs(model, batch)
    with pytest.raises(ph.InvalidError, match="'pair' does not accept this"):
        model(feeds(10))


def count_loaded():
    maps = Path("/proc/self/maps").read_text().splitlines()
    return len({line.split()[4] for line in maps if "preheat-kernels" in line})


def test_the_tightest_variant_is_taken(preheat):
    save_pair()
    build_ranges(preheat, "cpu", [1, 20], [1, 4])
    gc.collect()
    before = count_loaded()
    model = ph.load("pair", target="cpu")
    for batch, loaded in ((4, 1), (5, 2), (1, 2)):
        assert_runs(model, batch)
        assert count_loaded() - before == loaded
    model.close()
    assert count_loaded() == before


def test_variants_share_their_weights_on_the_gpu(preheat, gpu):
    save_pair(width=4096)
    build_ranges(preheat, "cuda", [1, 2], [3, 8])
    before = gpu.count("bytes_uploaded")
    model = ph.load("pair", target="cuda")
    first = gpu.count("bytes_uploaded") - before
    model.warmup()
    inputs = (1 + 3) * 4096 * 4 + 2 * 3 * 4
    assert first >= 4096 * 3 * 4 and gpu.count("bytes_uploaded") - before == first + inputs
    assert_runs(model, 8, width=4096)
    with pytest.raises(ph.InvalidError, match="did you mean 'batch'"):
        model.warmup({"bach": 2})


def test_a_call_never_moves_to_the_cpu(preheat, gpu):
    save_pair()
    entries = [{"targets": ["cuda:sm_80"], "dims": {"batch": 1}}, {"targets": ["cpu"], "dims": {"batch": [1, 8]}}]
    preheat.build_project([{"model": "pair.onnx"} | entry for entry in entries])
    with pytest.raises(ph.Error, match="batch"):
        ph.load("pair")(feeds(2))


def test_damage_is_repaired_where_the_model_is_at_hand(preheat):
    ph.build(save_pair(), target="cpu", dims=DIMS, tag="pair")
    for blob in stored_files(preheat, "blobs"):
        flip_byte(blob, 0)
    with pytest.raises(ph.CorruptError):
        ph.load("pair", target="cpu")
    with pytest.warns(RuntimeWarning, match="damaged") as warned:
        assert_runs(ph.load("pair.onnx", target="cpu"), 8)
    assert warned[0].filename == __file__


def test_a_store_that_cannot_be_written_stops_no_job():
    Path("file").touch()
    with pytest.warns(RuntimeWarning, match="without storing"):
        assert_runs(ph.load(save_pair(), target="cpu", cache="file/store"), 2)


def test_remotes_and_the_cache_commands(preheat):
    save_pair()
    build_ranges(preheat, "cpu", [1, 2], [3, 8])
    ph.command("keygen", "ci")
    pushed = ph.push("pair", remote="remote", sign_key=Path("ci.key").read_text())
    with pytest.raises(ph.CorruptError, match="nothing vouches"):
        ph.load("pair", target="cpu", remote="remote", cache="node")
    model = ph.load("pair", target="cpu", remote="remote", trusted_keys="ci.pub", cache="node", require_hit=True)
    assert len(ph.command("ls", cache="node")["variants"]) == 1
    ph.command("tag", "pair", delete=True, remote="remote")
    for batch in (1, 8):
        assert_runs(model, batch)
    pulled = ph.pull(pushed["manifest"], remote="remote", tag="again", cache="other")
    assert len(pulled["variants"]) == len(ph.command("gc", max_size=1, dry_run=True, cache="other")["removed"]) == 2


def test_each_load_counts_once():
    for _ in range(3):
        ph.load(save_pair(), target="cpu", dims=DIMS)
    stats = ph.command("stats")
    assert (stats["hits"], stats["misses"]) == (2, 1)


def test_a_model_file_looks_the_same_whatever_is_built_of_it():
    graph = Model()
    graph.output(graph.Reshape(graph.input("x", ["batch", 6]), graph.input("to", [2], np.int64)), "y")
    graph.save("reshape.onnx")
    for _ in range(2):
        model = ph.load("reshape.onnx", target="cpu")
        assert model([[1, 2, 3, 4, 5, 6.5]], [2, 3])["y"].tolist() == [[1, 2, 3], [4, 5, 6.5]]
        assert [(info.name, info.shape) for info in model.inputs] == [("x", ("batch", 6)), ("to", (2,))]
        with pytest.raises(ph.InvalidError, match="'to' is missing"):
            model(x=np.ones((1, 6), np.float32))
    for _ in range(2):
        model = ph.load(save_pair(), target="cpu")
        assert_runs(model, 1)
        assert model.inputs[0].shape == ("batch", 4)


def test_warmup_builds_what_a_call_would(preheat):
    model = ph.load(save_pair(), target="cpu")
    with pytest.raises(ph.InvalidError, match="until it is built"):
        model.context(arena=bytearray(model.arena_bytes))
    for batch in (4, 3, 7):
        model.warmup({"batch": batch})
    assert built_dims(preheat) == [4, 8]
    with pytest.raises(ph.MissError, match="dim 'batch'"):
        ph.load("pair.onnx", target="cpu", require_hit=True).warmup({"batch": 100})


def test_build_takes_a_mesh_and_a_plan_as_dicts(preheat):
    plan = {"tensors": {"x": [None, "model"]}}
    mesh = {"model": 2, "data": 2}
    ph.build(
        save_pair(), target="cpu", dims=DIMS, mesh=mesh, sharding=plan, export_strategy="strategy.json", tag="wide"
    )
    assert len(preheat.json("inspect", "wide")["variants"][0]["ranks"]) == 4
    strategy = json.loads(Path("strategy.json").read_text())
    assert strategy["mesh"] == "model=2,data=2" and strategy["tensors"] == plan["tensors"]

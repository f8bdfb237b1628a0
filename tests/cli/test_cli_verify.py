"""verify and --repair."""

import shutil

from cli_helpers import (
    BATCH,
    CPU,
    GPU,
    assert_runs_as,
    build,
    digest_of,
    flip_byte,
    listed,
    path_of,
    save_dense,
    short_names,
    snapshot,
    stored_files,
)
from forge import rewrite, weight_pack_of

from support.graphs import Model


def test_a_sound_store_is_counted_and_loses_nothing(stocked):
    blobs = stored_files(stocked, "blobs")
    result = stocked.json("verify")
    assert result["ok"] and (result["variants"], result["tags"], result["blobs"]) == (5, 1, len(blobs))
    assert result["bytes"] == sum(path.stat().st_size for path in blobs)
    assert "5 variants and 1 tag: no damage" in stocked.call("verify").stdout
    assert stocked.json("verify", "--repair")["removed"] == [] and stored_files(stocked, "blobs") == blobs


def test_repair_drops_the_damaged_variant_with_its_tag_and_pin(stocked):
    stocked.call("pin", "dense", *CPU)
    digest = digest_of(stocked, "dense")
    pack = weight_pack_of(stocked, digest)
    flip_byte(pack, 0)
    before = snapshot(stocked.store, without=["index", "memo"])
    result = stocked.json("verify", status=4)
    assert not result["ok"] and not result["repaired"]
    assert {one["path"] for one in result["damage"]} == {str(pack), str(path_of(stocked, "variants", digest))}
    text = stocked.call("verify", status=4)
    assert "of 'dense.onnx' cannot run" in text.stdout and "--repair" in text.stderr
    assert snapshot(stocked.store, without=["index", "memo"]) == before

    repair = stocked.json("verify", "--repair")
    assert (short_names(repair["removed"]), repair["removed_tags"]) == (["dense cpu"], ["dense"])
    assert stocked.json("verify")["ok"] and not pack.exists() and stored_files(stocked, "pins") == []
    assert_runs_as(stocked, "dense.onnx", "dense.onnx", target="cuda")


def test_repair_restores_the_records_that_lead_to_sound_variants(stocked):
    for path in stored_files(stocked, "entries", "external"):
        flip_byte(path, 3)
    assert len(stocked.json("verify", status=4)["damage"]) == 6
    assert stocked.json("verify", "--repair")["removed"] == []
    assert stocked.json("verify")["ok"]
    assert_runs_as(stocked, "split.onnx", "split.onnx")


def test_a_tag_or_a_pin_that_leads_nowhere_is_damage(stocked):
    stocked.call("pin", "tuned.onnx")
    path_of(stocked, "variants", digest_of(stocked, "tuned.onnx")).unlink()
    path_of(stocked, "manifests", stocked.json("tag", "dense")["manifest"]).unlink()
    text = stocked.call("verify", status=4).stdout
    assert "the tag 'dense' leads to no variant" in text and "the pinned variant" in text
    assert stocked.json("verify", "--repair")["removed_tags"] == ["dense"]
    assert stocked.json("verify")["ok"] and len(listed(stocked)) == 4


def test_repair_rebuilds_the_index(stocked):
    stocked.call("verify", "--repair")
    assert build(stocked, save_dense(stocked.folder / "new.onnx", seed=3), *BATCH)["kernels_compiled"] == 0
    for path in stored_files(stocked, "index"):
        path.write_bytes(b"junk")
    assert "the index is damaged" in stocked.call("verify", status=4).stdout
    assert stocked.json("verify", "--repair")["removed"] == []
    assert stocked.json("verify")["ok"]
    shutil.rmtree(stocked.store / "v1/index")
    assert stocked.json("verify")["ok"]


def test_a_race_is_found_though_every_digest_fits(preheat):
    network = Model()
    network.output(network.Softmax(network.MatMul(network.input("x", [2, 4]), network.weight(4, 3))), "y")
    model = network.save(preheat.folder / "model.onnx")
    (built,) = preheat.json("build", model, *GPU, "--streams", 1, "--tag", "racy")["variants"]
    kernels = [launch["kernel"] for launch in preheat.json("inspect", "racy")["variants"][0]["launches"]]
    assert rewrite(preheat, built["digest"], lambda variant, program: None) == built["digest"]

    def move_the_reader_to_its_own_stream(variant, program):
        program.plan.streams = 2
        program.plan.launches[-1].stream = 1

    digest = rewrite(preheat, built["digest"], move_the_reader_to_its_own_stream)
    assert preheat.json("inspect", "racy")["variants"][0]["streams"] == 2
    (damage,) = preheat.json("verify", status=4)["damage"]
    assert damage["path"].endswith(digest) and all(name in damage["message"] for name in kernels[-2:])
    assert preheat.json("verify", "--repair")["removed_tags"] == ["racy"]
    assert preheat.json("verify")["ok"] and listed(preheat) == []


def test_a_lost_list_of_external_files_is_found_and_written_anew(preheat, tmp_path):
    model = save_dense(tmp_path / "model.onnx", external_data="weights.bin")
    preheat.call("build", model, *BATCH)
    (record,) = stored_files(preheat, "external")
    record.unlink()
    assert "external files for 'model.onnx' is missing" in preheat.call("verify", status=4).stdout
    preheat.call("verify", "--repair")
    assert preheat.json("run", model, "--random-inputs", "--require-hit")["hit"]

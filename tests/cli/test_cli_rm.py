"""rm."""

from cli_helpers import CPU, assert_runs_as, digest_of, listed, short_names, snapshot, stored_files


def remove(preheat, *words):
    """Also that a dry run foretells the result."""
    before = snapshot(preheat.store)
    foretold = preheat.json("rm", *words, "--dry-run")
    assert snapshot(preheat.store) == before
    result = preheat.json("rm", *words)
    assert foretold == result | {"dry_run": True}
    assert preheat.json("verify")["ok"]
    return short_names(result["removed"]), result["removed_tags"]


def test_a_tag_takes_the_variants_that_nothing_else_holds(stocked):
    stocked.call("tag", "dense", "second")
    stocked.call("pin", "dense", *CPU)
    assert remove(stocked, "dense") == ([], ["dense"])
    assert remove(stocked, "second") == (["dense cuda"], ["second"])
    assert_runs_as(stocked, "dense.onnx", "dense.onnx")


def test_a_tag_goes_with_its_last_variant(stocked):
    assert remove(stocked, digest_of(stocked, "dense", "cuda")[:8]) == (["dense cuda"], [])
    assert_runs_as(stocked, "dense", "dense.onnx")
    assert remove(stocked, digest_of(stocked, "dense")) == (["dense cpu"], ["dense"])
    assert "by `preheat rm`" in stocked.call("run", "dense", *CPU, "--random-inputs", status=3).stderr


def test_shared_blobs_stay_until_the_last_model_goes(stocked):
    assert remove(stocked, "split.onnx", "dense.onnx")[0] == ["dense cpu", "dense cuda", "split cpu", "split cuda"]
    assert_runs_as(stocked, "tuned.onnx", "tuned.onnx")
    (stocked.folder / "tuned.onnx").unlink()
    assert "--model tuned.onnx" in stocked.refusal("rm", "tuned.onnx")
    assert "Removed 1 variant: " in stocked.call("rm", "--model", "tuned.onnx").stdout
    assert stored_files(stocked, "blobs", "variants", "manifests", "entries", "external", "tags") == []


def test_one_bad_reference_stops_them_all(stocked):
    stocked.call("pin", "split.onnx", *CPU)
    before = listed(stocked)
    manifest = stocked.json("tag", "dense")["manifest"]
    for words, status, hint in [
        (("nothing",), 3, "'nothing'"),
        (("--model", "nothing.onnx"), 3, "'nothing.onnx'"),
        (("split.onnx",), 2, "preheat unpin"),
        (("dense.heat",), 2, f"its manifest, {manifest[:12]}"),
    ]:
        assert hint in stocked.call("rm", "tuned.onnx", *words, status=status).stderr
    assert "--model" in stocked.refusal("rm")
    assert listed(stocked) == before


def test_it_warns_of_a_tag_that_is_left_in_part(stocked):
    assert "tag 'dense' with only some" in stocked.call("rm", digest_of(stocked, "dense", "cuda")).stderr
    assert stocked.call("rm", digest_of(stocked, "dense")).stderr == ""

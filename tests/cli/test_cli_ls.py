"""ls and its filters."""

import time

import pytest
from cli_helpers import CPU, digest_of, listed, set_last_use

DENSE, SPLIT, TUNED = ["dense cpu", "dense cuda"], ["split cpu", "split cuda"], ["tuned cpu"]


def test_filters(stocked):
    stocked.call("pin", "split.onnx", *CPU)
    set_last_use(stocked, "tuned.onnx", days_ago=3)
    for filters, expected in [
        ((), DENSE + SPLIT + TUNED),
        (("dense",), DENSE),
        (("dense.heat",), DENSE),
        (("split.onnx",), SPLIT),
        ((digest_of(stocked, "tuned.onnx")[:8],), TUNED),
        (("--model", "[st]*"), SPLIT + TUNED),
        (("--model", "tuned"), []),
        (("--tag", "d*"), DENSE),
        (("--untagged",), SPLIT + TUNED),
        (("--pinned",), ["split cpu"]),
        (("--target", "cuda"), ["dense cuda", "split cuda"]),
        (("--target", "cuda:sm_90"), []),
        (("dense", "--target", "cuda:sm_80", *CPU), DENSE),
        (("--unused-for", "2d"), TUNED),
        (("--unused-for", "1w"), []),
        (("--untagged", *CPU), ["split cpu", *TUNED]),
    ]:
        assert listed(stocked, *filters) == expected, filters


def test_a_row_shows_model_tags_target_dims_size_and_last_use(stocked):
    set_last_use(stocked, "dense", days_ago=3)
    (row,) = stocked.json("ls", "dense", "--target", "cuda")["variants"]
    assert row["last_used"] == pytest.approx(time.time() - 3 * 86400, abs=3600)
    size = f"{row['bytes'] / 1024:.1f} KiB"
    line = stocked.call("ls", "dense", "--target", "cuda").stdout.splitlines()[1]
    assert (
        " ".join(line.split())
        == f"{row['digest'][:12]} dense.onnx dense cuda:sm_80 model batch=1..8 {size} 3 days ago -"
    )


def test_the_last_used_comes_first_and_looking_is_no_use(stocked):
    for days, model in enumerate(("split.onnx", "dense.onnx", "tuned.onnx"), 1):
        set_last_use(stocked, model, days_ago=days)
    stocked.call("run", "tuned.onnx", *CPU, "--random-inputs")
    for command in (("explain", "dense.onnx"), ("inspect", "dense"), ("verify",)):
        stocked.call(*command)
    models = [row["model"] for row in stocked.json("ls")["variants"]]
    assert models == ["tuned.onnx", *2 * ["split.onnx"], *2 * ["dense.onnx"]]


def test_nothing_to_list_is_said_on_standard_error(preheat):
    for command, hint in (("ls", "is empty"), ("tag", "no tags")):
        result = preheat.call(command)
        assert result.stdout == "" and hint in result.stderr
    assert not preheat.store.exists()


def test_bad_filters(stocked):
    assert "7d" in stocked.refusal("ls", "--unused-for", "30")
    assert "'tpu'" in stocked.refusal("ls", "--target", "tpu")
    assert "--untagged" in stocked.refusal("ls", "--tag", "dense", "--untagged")
    assert "'nothing'" in stocked.call("ls", "nothing", status=3).stderr

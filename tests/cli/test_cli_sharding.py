"""Building for many devices: the flags, the plan file, the strategy, and what `inspect` says."""

import json

import numpy as np
import pytest
from cli_helpers import CPU

from support.cli import Preheat
from support.graphs import Model

MESH = ("--mesh", "data=2,model=2")
PLAN = {"tensors": {"constant_0": [None, "model"]}}


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    """A store, and four equal layers as `m.onnx`."""
    preheat, model = Preheat(tmp_path_factory.mktemp("layers")), Model()
    x = model.input("x", ["batch", 256])
    for layer in range(4):
        x = model.Relu(model.MatMul(x, model.weight(256, 256), name=f"layer{layer}"))
    model.output(x, "y")
    model.save(preheat.folder / "m.onnx")
    (preheat.folder / "plan.json").write_text(json.dumps(PLAN))
    return preheat


def words(*flags, batch="1..128"):
    return "m.onnx", *CPU, "--dim", f"batch={batch}", *flags


def build(preheat, *flags):
    return preheat.json("build", *words(*flags))["variants"][0]


def inspect(preheat, *flags):
    return preheat.json("inspect", build(preheat, *flags)["digest"])["variants"][0]


@pytest.mark.parametrize(
    "flags, plan, cause",
    [
        (
            "--mesh model=3 --sharding bad.json",
            PLAN,
            "axis 1 of 'constant_0' has size 256, which model=3 does not divide",
        ),
        ("--mesh model=2 --sharding bad.json", {"tensors": {"fc*": [None]}}, "the pattern 'fc*' matches nothing"),
        ("--mesh model=2 --sharding bad.json", {"tensors": {"layer9": [None]}}, "did you mean 'layer"),
        ("--mesh data=2 --sharding bad.json", PLAN, "--mesh has no axis 'model'"),
        ("--mesh model=2 --sharding bad.json", "{'tensors': {}}", "--sharding 'bad.json': it is not JSON"),
        ("--mesh model=2 --sharding bad.json", json.dumps(PLAN).encode("utf-16"), "save it as UTF-8"),
        ("--mesh model=2 --sharding absent.json", None, "absent.json"),
        ("--mesh model=3 --sharding auto", None, "no attention or MLP block that model=3 divides"),
        ("--mesh model=2 --sharding bad.json", {"auto": True, "batch": ["model"]}, "leaves none for 'auto'"),
        ("--sharding auto", None, "as in --mesh model=2"),
        ("--mesh data=200", None, "200 does not divide any size of the dim 'batch', which is 1..128"),
        ("--mesh data", None, "as in --mesh data=2,model=2"),
        ("--mesh data=0", None, "a size from 1 to 4096"),
        ("--mesh data=2,data=2", None, "the axis 'data' twice"),
        ("--mesh a=4096,b=4096,c=4096", None, "more than 4096 ranks"),
        ("--stages 9", None, "can be cut into at most 8"),
        ("--stages 200 --chunks 2", None, "more than 256"),
        ("--chunks 2", None, "add --stages"),
        ("--stages 2 --cut nowhere", None, "--cut: the pattern 'nowhere' matches nothing"),
        ("--mesh data=2 --bucket-size 1M --bucket-end 3", None, "keep one"),
        ("--export-strategy s.json", None, "add --mesh"),
        ("--mesh data=2 --export-strategy m.onnx", None, "end it in .json"),
    ],
)
def test_refusals_name_their_cause(layers, flags, plan, cause):
    text = json.dumps(plan) if isinstance(plan, dict) else plan or ""
    (layers.folder / "bad.json").write_bytes(text if isinstance(text, bytes) else text.encode())
    assert cause in layers.refusal("build", *words(*flags.split()))


def test_a_fixed_batch_that_does_not_divide_is_refused(layers):
    message = layers.refusal("build", *words("--mesh", "data=2", "--stages", "2", "--micro-batches", "2", batch=6))
    assert "input 'x', is split by data=2 and --micro-batches 2, and 4 does not divide its size, 6" in message


def test_a_call_whose_batch_does_not_divide_is_refused(layers):
    digest = build(layers, "--micro-batches", "4")["digest"]
    layers.call("run", digest, "--random-inputs", "--dim", "batch=8")
    assert "'batch' is split into 4 equal parts" in layers.refusal("run", digest, "--random-inputs", "--dim", "batch=6")


def test_a_range_that_ends_between_multiples_is_narrowed_with_a_warning(layers):
    result = layers.call("build", *words("--mesh", "data=4", batch="1..7"))
    assert "so its largest size is 4, and not 7" in result.stderr and "mpirun -n 4 preheat run" in result.stdout
    assert "batch=1..7, 4 ranks" in layers.call("ls").stdout


def test_a_narrowed_range_runs_at_its_own_end_and_asks_for_a_multiple(layers):
    flags = words("--micro-batches", "2", batch="3..7")
    assert layers.json("run", *flags, "--random-inputs")["outputs"][0]["shape"] == [6, 256]
    for batch in (3, 7):
        message = layers.try_run(flags[0], {"x": np.zeros((batch, 256), np.float32)}, *flags[1:], status=2).stderr
        assert "must be a multiple of 2" in message and "--dim" not in message


def test_micro_batches_are_named_as_what_rewrites_a_state(preheat):
    model = Model()
    new = model.MatMul(model.Relu(model.MatMul(model.input("x", [2, 1, 4]), model.weight(4, 4))), model.weight(4, 4))
    model.output(model.Concat(model.input("past", [2, model.dim("n", 0, 8), 4]), new, axis=1), "present")
    flags = model.save(preheat.folder / "m.onnx"), *CPU, *model.dim_flags(), "--state", "present=past"
    assert "as micro-batches cannot append" in preheat.call("build", *flags, "--stages", 2, "--micro-batches", 2).stdout


def test_a_plan_has_one_key_however_it_is_typed(layers):
    key = build(layers, *MESH, "--sharding", "plan.json")["key"]
    typed = "\ufeff// The first layer.\r\n" + json.dumps(PLAN, indent="\t").replace("\n", "\r\n")
    (layers.folder / "typed.json").write_bytes(typed.encode())
    assert build(layers, "--mesh", "data = 2, model = 2", "--sharding", "typed.json", "--stages", "1")["key"] == key
    entry = {"model": "m.onnx", "targets": "cpu", "dims": {"batch": "1..128"}, "mesh": MESH[1], "sharding": "plan.json"}
    assert key in json.dumps(layers.build_project([entry]))


def test_explain_names_the_option_that_differs(layers):
    build(layers, *MESH, "--sharding", "plan.json")
    result = layers.call("explain", *words("--mesh", "data=4,model=2", "--sharding", "plan.json"))
    assert all(word in result.stdout for word in ("mesh", "data=2,model=2", "data=4,model=2"))


@pytest.mark.parametrize("sharding", ["auto", "plan.json"])
def test_building_from_the_exported_strategy_gives_the_same_programs(layers, sharding):
    first = inspect(layers, *MESH, "--sharding", sharding, "--export-strategy", "first.json")
    second = inspect(layers, *MESH, "--sharding", "first.json", "--export-strategy", "second.json")
    assert [rank["program"] for rank in second["ranks"]] == [rank["program"] for rank in first["ranks"]]
    strategy = json.loads((layers.folder / "first.json").read_text())
    assert json.loads((layers.folder / "second.json").read_text()) == strategy
    assert strategy["groups"] == {"data": [[0, 2], [1, 3]], "model": [[0, 1], [2, 3]]}
    assert strategy["nodes"]["layer0"] == ["data", "model"]
    assert strategy["nodes"]["layer1"] == {"axes": ["data", None], "summed": ["model"]}


def test_ranks_share_their_code_and_the_packs_that_they_have_in_common(layers):
    def stored_bytes(*flags):
        digest = build(layers, *flags)["digest"]
        return next(one["bytes"] for one in layers.json("ls")["variants"] if one["digest"] == digest)

    weights = 4 * 256 * 256 * 4
    assert weights < stored_bytes("--mesh", "data=64") < 1.2 * weights
    assert weights < stored_bytes(*MESH, "--sharding", "auto") < 1.2 * weights
    assert len({rank["code"] for rank in inspect(layers, "--mesh", "data=64")["ranks"]}) == 1


@pytest.mark.parametrize("chunks, micro_batches", [(1, 1), (1, 4), (2, 4)])
def test_inspect_shows_the_pipeline_and_its_idle_share(layers, chunks, micro_batches):
    flags = "--stages", 2, "--chunks", chunks, "--micro-batches", micro_batches
    variant = inspect(layers, *flags)
    turns = chunks * micro_batches
    assert variant["pipeline"]["idle_share"] == pytest.approx(1 / (turns + 1))
    assert [len(stage) for stage in variant["pipeline"]["timeline"]] == [turns, turns]
    first, last = variant["ranks"]
    activations = 128 * 256 * 4
    assert first["weight_bytes"] == last["weight_bytes"] == 2 * 256 * 256 * 4
    assert first["sent_bytes"] == last["received_bytes"] == chunks * activations == last["sent_bytes"]
    kinds = [
        {launch["collective"]["kind"] for launch in stage["launches"] if "collective" in launch}
        for stage in variant["stages"]
    ]
    assert "Send" in kinds[0] and "Recv" in kinds[1]
    text = layers.call("inspect", variant["digest"]).stdout
    assert f"{100 / (turns + 1):.0f}% idle" in text and "512.0 KiB" in text and "Stage 1:" in text

"""--state, against ONNX Runtime with each output fed back by hand."""

import numpy as np
import pytest

from support.graphs import Model
from support.oracle import Oracle, assert_matches
from support.steps import RESET, run_steps

STATE = ("--state", "present.*=past.*")


def build(preheat, m, target):
    """Gives the oracle, and whether each state is changed in place."""
    path = m.save(preheat.folder / "model.onnx")
    preheat.call("build", path, "--target", target, *m.dim_flags(), *STATE, "--tag", "model")
    states = preheat.json("inspect", "model")["variants"][0]["states"]
    return Oracle(path), {state["input"][len("past.") :]: state["in_place"] for state in states}


def as_states(outputs):
    return {name.replace("present.", "past."): array for name, array in outputs.items()}


def only(tensors, are_states):
    return {name: array for name, array in tensors.items() if name.startswith("past.") == are_states}


def follow(preheat, m, oracle, target, sizes, launcher="graph"):
    """`sizes` has RESET or the dims of each run."""
    steps, expected, state = [], [], None
    for dims in sizes:
        if dims is RESET:
            steps.append(RESET)
            state = None
            continue
        feeds = m.feeds(past=0, **dims)
        state = state or {name: np.zeros_like(array) for name, array in only(feeds, True).items()}
        steps.append(only(feeds, False))
        expected.append(as_states(oracle(steps[-1] | state)))
        state = only(expected[-1], True)
    for actual, wanted in zip(run_steps(preheat, "model", target, steps, launcher), expected, strict=True):
        assert_matches(actual, wanted)


def attention():
    """Keys grow along their last axis, and values along an inner one."""
    m = Model(18)
    x = m.input("x", [m.dim("batch", 1, 3), 2, m.dim("seq", 1, 5), 4])
    keys = m.input("past.keys", ["batch", 2, 4, m.dim("past", 0, 9)])
    keys = m.Concat(keys, m.Transpose(m.MatMul(x, m.weight(4, 4)), perm=[0, 1, 3, 2]), axis=3)
    values = m.Concat(m.input("past.values", ["batch", 2, "past", 4]), m.Tanh(x), axis=2)
    m.output(m.MatMul(m.Softmax(m.MatMul(x, keys)), values), "y")
    m.output(keys, "present.keys")
    m.output(values, "present.values")
    return m


@pytest.mark.parametrize(("target", "launcher"), [("cpu", "graph"), ("cuda", "graph"), ("cuda", "streams")])
def test_a_cache_grows_in_place_until_it_is_reset(preheat, target, launcher):
    m = attention()
    oracle, in_place = build(preheat, m, target)
    assert in_place == {"keys": True, "values": True}
    first = [{"batch": 2, "seq": seq} for seq in (5, 1, 1, 2, 5)]
    follow(preheat, m, oracle, target, [*first, RESET, {"batch": 3, "seq": 1}, {"batch": 3, "seq": 4}], launcher)


def test_a_step_writes_only_what_is_new(preheat):
    m = attention()
    m.dim("past", 0, 100_000)
    build(preheat, m, "cpu")
    updates = [one for one in preheat.json("inspect", "model")["variants"][0]["launches"] if "update" in one["kernel"]]
    assert len(updates) == 2 and all(one["bytes"] < 10_000 for one in updates)


def test_a_refused_run_leaves_the_state(preheat, target):
    m = attention()
    oracle, _ = build(preheat, m, target)
    calls = [only(m.feeds(batch=batch, seq=5, past=0), False) for batch in (2, 3, 2, 2)]
    first, other_batch, second, full, again = run_steps(preheat, "model", target, [*calls, RESET, calls[0]])
    assert "dim 'batch' is 3 in 'x' and 2 in state 'past.keys'" in other_batch
    assert_matches(second, as_states(oracle(calls[2] | only(first, True))))
    assert "state 'past.keys' is full: past is 10" in full
    assert_matches(again, first)


def test_a_given_state_replaces_the_held_one(preheat, target):
    m = attention()
    oracle, _ = build(preheat, m, target)
    start, given, after = (
        m.feeds(batch=3, seq=2, past=0),
        m.feeds(batch=2, seq=1, past=7),
        m.feeds(batch=2, seq=1, past=0),
    )
    _, restored, next_step = run_steps(preheat, "model", target, [start, given, only(after, False)])
    assert_matches(restored, as_states(oracle(given)))
    assert_matches(next_step, as_states(oracle(after | only(restored, True))))


def test_states_that_are_overwritten_see_only_old_values(preheat, target):
    m = Model(18)
    x, at = m.input("x", [m.dim("batch", 1, 3), 4]), m.input("at", [2, 1], np.int64, low=0, high=6)
    a, b = m.input("past.a", ["batch", 4]), m.input("past.b", ["batch", 4])
    window = m.Concat(m.input("past.window", [m.dim("past", 0, 4), 4]), x, axis=0)
    rows = m.Expand(m.ReduceSum(x, [0]), [2, 4])
    read_too = m.input("past.read", [6, 4])
    m.output(b, "present.a")
    m.output(m.Tanh(m.Add(m.MatMul(a, m.weight(4, 4)), x)), "present.b")
    m.output(m.Slice(window, [-4], [100], [0]), "present.window")
    m.output(m.input("past.same", [2]), "present.same")
    m.output(m.Add(m.input("past.count", [], np.int64), 1), "present.count")
    m.output(
        m.ScatterND(m.input("past.table", [6, 2, 2]), at, m.Reshape(rows, [2, 2, 2]), reduction="add"), "present.table"
    )
    m.output(m.ScatterND(read_too, at, rows, reduction="add"), "present.read")
    m.output(a, "old_a")
    m.output(m.Add(m.Neg(read_too), "present.read"), "change")
    oracle, in_place = build(preheat, m, target)
    assert {name for name, is_in_place in in_place.items() if is_in_place} == {"same", "table"}
    follow(preheat, m, oracle, target, [*[{"batch": 3}] * 4, RESET, *[{"batch": 1}] * 2])
    assert "rewrites all of present.window" in preheat.call("inspect", "model").stdout


def test_what_is_appended_may_come_from_the_state(preheat, target):
    m = Model(18)
    past = m.input("past.rows", [m.dim("past", 0, 20), 4])
    last = m.Neg(m.Slice(past, [-1], [100]))
    m.output(m.Concat(m.Concat(past, m.input("x", [m.dim("seq", 1, 3), 4]), axis=0), last, axis=0), "present.rows")
    oracle, in_place = build(preheat, m, target)
    assert in_place == {"rows": True}
    follow(preheat, m, oracle, target, [{"seq": 2}, {"seq": 1}, {"seq": 3}])


def test_the_caches_of_attention_operators_stay_in_place(preheat, target):
    m = Model(24)
    x = m.input("x", [2, m.dim("seq", 1, 4), 16])
    past = [m.input(f"past.{name}", [2, 1, m.dim("past", 0, 8), 8]) for name in ("key", "value")]
    total = m.Cast(m.Add(m.Gather(m.Shape(x), 1), m.Gather(m.Shape(past[0]), 2)), to=6)
    last = m.Expand(m.Sub(total, np.int32(1)), [2])
    new = [m.MatMul(x, m.weight(16, 8)) for _ in past]
    options = {"domain": "com.microsoft", "num_heads": 2}
    y, *present = m.GroupQueryAttention(x, *new, *past, last, total, kv_num_heads=1, outputs=3, **options)
    both = m.input("past.both", [2, 2, 2, "past", 8])
    z, both = m.Attention(x, m.weight(16, 48), m.weight(48), None, both, outputs=2, unidirectional=1, **options)
    at = m.Expand(m.Gather(m.Shape(past[0]), 2), [2])
    fixed = m.TensorScatter(m.input("past.fixed", [2, 12, 16]), x, at, axis=1)
    for name, value in zip(["key", "value", "both", "fixed"], [*present, both, fixed], strict=True):
        m.output(value, f"present.{name}")
    m.keep(y, z)
    oracle, in_place = build(preheat, m, target)
    assert all(in_place.values())
    follow(preheat, m, oracle, target, [{"seq": 4}, {"seq": 1}, {"seq": 1}, RESET, {"seq": 2}])


def test_the_command_line_starts_empty_and_writes_the_states(preheat, tmp_path):
    m = attention()
    path = m.save(tmp_path / "model.onnx")
    oracle, empty = Oracle(path), m.feeds(batch=2, seq=3, past=0)
    outputs = preheat.run(path, only(empty, False), *STATE, "--repeat", 2)
    assert_matches(outputs, oracle(empty))
    assert preheat.json("check", path, *STATE, "--inputs", "inputs.safetensors")["ok"]
    step = only(empty, False) | only(as_states(outputs), True)
    assert_matches(preheat.run(path, step, *STATE), oracle(step))
    assert "state: built 'present.*=past.*', wanted none" in preheat.try_run(path, step, "--require-hit").stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--state", "past.*=present.*"], "matches no output; write it as OUTPUT=INPUT"),
        (["--state", "present.*=cache.*"], "to input 'cache.keys', which the model lacks"),
        (["--state", "present.*=past.keys"], "as many \\* on each side"),
        (["--state", "present.keys"], "has no name"),
        (["--state", "present.keys=past.values"], "one dtype and rank"),
        ([*STATE, "--state", "y=past.keys"], "keep one"),
    ],
)
def test_a_tie_that_cannot_hold_is_refused(preheat, tmp_path, flags, message):
    m = attention()
    m.dim("past", 5, 9)
    with pytest.raises(AssertionError, match=f"exit 2\n.*{message}"):
        preheat.call("build", m.save(tmp_path / "model.onnx"), *m.dim_flags(), *flags)


def test_a_state_that_cannot_be_empty_must_be_given(preheat):
    m = attention()
    m.dim("past", 1, 9)
    build(preheat, m, "cpu")
    result = preheat.try_run("model", only(m.feeds(batch=1, seq=1, past=0), False), status=2)
    assert "build it with --dim past=0..9" in result.stderr

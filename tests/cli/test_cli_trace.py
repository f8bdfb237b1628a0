"""run --trace, and the makespan that inspect predicts."""

import json

import numpy as np
from random_control import BOOL, FLOAT, INT64, subgraph

from support.graphs import Model


def towers(preheat, target, *flags):
    m = Model()
    x = m.input("x", [3, 4])
    m.keep(*(m.MatMul(m.MatMul(x, m.weight(4, 4)), m.weight(4, 4)) for _ in range(3)))
    preheat.call("build", m.save(preheat.folder / "model.onnx"), "--target", target, "--tag", "model", *flags)
    return preheat.json("inspect", "model")["variants"][0]


def trace(preheat, reference, target):
    """The run's report, the slices of its phases and of its launches, and the name of its device."""
    report = preheat.json("run", reference, "--target", target, "--random-inputs", "--trace", "trace.json")
    events = json.loads((preheat.folder / "trace.json").read_text())["traceEvents"]
    phases, launches = ([event for event in events if event["ph"] == "X" and event["pid"] == pid] for pid in (1, 2))
    [device] = [event["args"]["name"] for event in events if event["name"] == "process_name" and event["pid"] == 2]
    return report, phases, launches, device


def test_a_trace_has_the_phases_and_each_launch_on_its_stream(preheat, target):
    planned = towers(preheat, target)["launches"]
    report, phases, launches, device = trace(preheat, "model", target)
    assert [phase["name"] for phase in phases] == list(report["phases_ms"])
    assert [(one["name"], one["tid"], one["args"]["nodes"]) for one in launches] == [
        (one["kernel"], one["stream"], one["nodes"]) for one in planned
    ]
    ends = dict.fromkeys((one["tid"] for one in launches), phases[-1]["ts"] + phases[-1]["dur"])
    for one in launches:
        assert one["dur"] > 0 and one["ts"] >= ends[one["tid"]] - 1e-3
        ends[one["tid"]] = one["ts"] + one["dur"]
    assert ("simulator" in device) == (target == "cuda" and "simulator" in preheat.cuda_device())
    assert "--trace" in preheat.refusal(
        "run", "model", "--target", target, "--random-inputs", "--trace", "no/such.json"
    )


def test_a_trace_has_every_trip_of_a_loop(preheat, target):
    m = Model(18)
    body = subgraph(m, lambda i, go, x: [go, m.Sin(x)], INT64, BOOL, FLOAT)
    m.keep(m.Loop(20, np.array(True), m.input("x", [4]), body=body))
    _, _, launches, _ = trace(preheat, m.save(preheat.folder / "loop.onnx"), target)
    assert sum("sin" in one["name"] for one in launches) == 20


def test_independent_work_is_predicted_to_overlap(preheat):
    serial = towers(preheat, "cuda:sm_90", "--streams", 1)["predicted_makespan_ms"]
    assert abs(towers(preheat, "cuda:sm_90")["predicted_makespan_ms"] * 3 - serial) < 1e-9
    assert towers(preheat, "cpu")["predicted_makespan_ms"] is None

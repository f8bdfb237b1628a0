"""Each collective under real MPI and on simulated GPUs, from graphs that are written by hand, against NumPy."""

import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support.cli import BUILD, ROOT
from support.mpi import mpirun, needs_mpi

pytestmark = needs_mpi
TARGETS = {"cpu": "cpu:x86-64-v2", "cuda": "cuda:sm_90"}
DTYPES = {
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": ml_dtypes.bfloat16,
    "bool": bool,
}
COMBINE = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
SQUARE = ["mesh a 2", "mesh b 2", "dim n 0..40000", "dim ra 0..1 coordinate(0)", "dim rb 0..1 coordinate(1)"]
GROUPS = {"0": [[0, 2], [1, 3]], "1": [[0, 1], [2, 3]], "0, 1": [[0, 1, 2, 3]]}


def run(preheat, target, ranks, stages, calls):
    """For each call, the outputs of each rank."""
    for stage, lines in enumerate(stages):
        (preheat.folder / f"{stage}.txt").write_text("\n".join(lines))
    for call, inputs in enumerate(calls):
        save_file(inputs, preheat.folder / f"call{call}")
    files = [f"{stage}.txt" for stage in range(len(stages))] + [f"call{call}" for call in range(len(calls))]
    command = (BUILD / "tests/bin/run_graphs", TARGETS[target], *files)
    mpirun(preheat, (ranks, *command), env={"PREHEAT_GPUSIM_DEVICE_COUNT": str(ranks)})
    return [[load_file(preheat.folder / f"call{call}.{rank}") for rank in range(ranks)] for call in range(len(calls))]


def test_the_declarations_are_those_of_the_header(tmp_path):
    source = Path(__file__).with_name("mpi_declarations.cpp")
    subprocess.run(["mpicxx", "-std=c++20", "-I", ROOT / "src", source, "-o", tmp_path / "check"], check=True)
    assert subprocess.run([tmp_path / "check"], check=False).returncode == 0


def test_each_collective_in_each_group_of_a_square_mesh(preheat, target):
    lines = [*SQUARE, "%x = input f32[4, 4, n] 'x'"]
    lines += [f"%own{size} = view f32[{size}, n] %x index(2*ra + rb, i0, i1)" for size in (2, 4)]
    for number, (axes, groups) in enumerate(GROUPS.items()):
        size = len(groups[0])
        for name, shape, more in [
            ("all_reduce", f"{size}, n", ""),
            ("all_gather", f"{size}, {size}, n", ""),
            ("reduce_scatter", "n", "combine(max)"),
            ("all_to_all", f"{size}, n", ""),
            ("broadcast", f"{size}, n", "index(1)"),
        ]:
            lines.append(f"%{name}{number} = {name} f32[{shape}] %own{size} axes({axes}) {more}")
            lines.append(f"output '{name}{number}' %{name}{number}")
    random = np.random.default_rng(0)
    # Past 32 KiB a send waits for its receiver.
    calls = [{"x": random.integers(-99, 99, (4, 4, n)).astype(np.float32)} for n in (3, 0, 40000, 1)]
    for inputs, outputs in zip(calls, run(preheat, target, 4, [lines], calls), strict=True):
        for number, groups in enumerate(GROUPS.values()):
            for members in groups:
                given = inputs["x"][members, : len(members)]
                for position, rank in enumerate(members):
                    for name, expected in {
                        "all_reduce": given.sum(0),
                        "all_gather": given,
                        "reduce_scatter": given.max(0)[position],
                        "all_to_all": given[:, position],
                        "broadcast": given[1],
                    }.items():
                        np.testing.assert_array_equal(outputs[rank][f"{name}{number}"], expected, name, strict=True)


def test_each_reduction_of_each_dtype_wraps_and_treats_nan_as_documented(preheat, target):
    lines = ["mesh a 2", "dim r 0..1 coordinate(0)"]
    random = np.random.default_rng(1)
    inputs = {}
    for name, dtype in DTYPES.items():
        if target == "cuda" and name in ("i16", "u16"):  # which NCCL lacks
            continue
        lines += [f"%{name} = input {name}[2, 300] '{name}'", f"%own{name} = view {name}[300] %{name} index(r, i0)"]
        for combine in COMBINE:
            lines.append(f"%{combine}{name} = all_reduce {name}[300] %own{name} axes(0) combine({combine})")
            lines.append(f"output '{combine} {name}' %{combine}{name}")
        if name[0] in "iu":
            inputs[name] = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (2, 300), dtype)
        elif name == "bool":
            inputs[name] = random.random((2, 300)) < 0.5
        else:
            inputs[name] = random.normal(size=(2, 300)).astype(dtype)
            inputs[name][0, 7] = inputs[name][1, 9] = np.nan
    (outputs,) = run(preheat, target, 2, [lines], [inputs])
    for name, array in inputs.items():
        for combine, function in COMBINE.items():
            with np.errstate(invalid="ignore"):
                drops_nan = target == "cuda" and combine in ("min", "max")
                expected = getattr(np, f"f{combine}")(*array) if drops_nan else function(*array)
            for rank in outputs:
                actual = rank[f"{combine} {name}"]
                assert actual.dtype == expected.dtype
                exact = np.float32 if name == "bf16" else expected.dtype
                np.testing.assert_array_equal(actual.astype(exact), expected.astype(exact), f"{combine} {name}")


@pytest.mark.parametrize("collective", ["all_reduce", "all_gather"])
def test_a_bucket_serves_every_size(preheat, target, collective):
    lines = [*SQUARE, "%x = input f32[4, 4, n] 'x'"]
    rows = {"p": 1, "q": 3, "r": 4}
    lead = "2, " if collective == "all_gather" else ""
    for name, count in rows.items():
        lines += [
            f"%own{name} = view f32[{count}, n] %x index(2*ra + rb, i0, i1)",
            f"%all{name} = {collective} f32[{lead}{count}, n] %own{name} axes(1)",
            f"%{name} = neg f32[{lead}{count}, n] %all{name}",
            f"output '{name}' %{name}",
        ]
    random = np.random.default_rng(2)
    calls = [{"x": random.integers(-99, 99, (4, 4, n)).astype(np.float32)} for n in (5, 40000, 0, 16)]
    for inputs, outputs in zip(calls, run(preheat, target, 4, [lines], calls), strict=True):
        for rank in range(4):
            given = inputs["x"][rank // 2 * 2 :][:2]
            for name, count in rows.items():
                expected = given[:, :count] if lead else given[:, :count].sum(0)
                np.testing.assert_array_equal(outputs[rank][name], -expected)


def test_stages_pass_tensors_on_and_all_get_the_result(preheat, target):
    start = ["mesh stage 3 stages", "dim n 1..100000", "%x = input f32[n] 'x'"]
    end = ["%y = broadcast f32[n] index(2) axes(0)", "output 'y' %y"]
    stages = [
        ["%a = neg f32[n] %x", "%s = send f32[n] %a index(1) axes(0) tag(1)", "%t = send f32[n] %x index(2) axes(0)"],
        ["%a = recv f32[n] index(0) axes(0) tag(1)", "%b = mul f32[n] %a %x", "%s = send f32[n] %b index(2) axes(0)"],
        ["%skip = recv f32[n] index(0) axes(0)", "%b = recv f32[n] index(1) axes(0)", "%c = sub f32[n] %b %skip"],
    ]
    graphs = [start + lines + end for lines in stages]
    graphs[2][-2] = "%y = broadcast f32[n] %c index(2) axes(0)"
    calls = [{"x": np.arange(n, dtype=np.float32) % 101} for n in (100000, 2)]
    for inputs, outputs in zip(calls, run(preheat, target, 3, graphs, calls), strict=True):
        for rank in outputs:
            np.testing.assert_array_equal(rank["y"], -inputs["x"] * inputs["x"] - inputs["x"])


def test_a_plan_with_host_steps_waits_for_its_collectives(preheat, target):
    lines = [
        *("mesh a 2", "dim r 0..1 coordinate(0)", "dim count 0..8"),
        *("%x = input i64[2] 'x'", "%own = view i64[] %x index(r)", "%sum = all_reduce i64[] %own axes(0)"),
        *("%m = measure i64[] %sum axes(1)", "%some = iota i64[count] index(i0 + r)"),
        *("%y = all_gather i64[2, count] %some axes(0)", "output 'y' %y"),
    ]
    (outputs,) = run(preheat, target, 2, [lines], [{"x": np.array([1, 2])}])
    assert [rank["y"].tolist() for rank in outputs] == [[[0, 1, 2], [1, 2, 3]]] * 2

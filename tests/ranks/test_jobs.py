"""`preheat run` and the libraries under mpirun: who reports, and how a job ends when a rank fails."""

import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from cli_helpers import wait_until
from random_control import BOOL, FLOAT, INT64, subgraph
from rank_helpers import BATCH, CPU, rows, run_python
from safetensors.numpy import load_file, save_file

from support.cli import BINARY, BUILD, ROOT
from support.graphs import Model
from support.mpi import finish_job, mpirun, needs_mpi, run_on_ranks, start_job
from support.oracle import Oracle, assert_matches

pytestmark = needs_mpi
RUN = (BINARY, "run", "data", "--random-inputs")


def expected(preheat, count):
    return Oracle(preheat.folder / "mlp.onnx")(rows(count))


def test_the_first_rank_alone_reports_and_writes(ranked):
    save_file(rows(4), ranked.folder / "x")
    programs = [
        (1, BINARY, "run", "pipe", "--inputs", "x", "--outputs", f"y{rank}", "--trace", f"t{rank}", "--json")
        for rank in range(2)
    ]
    report = json.loads(mpirun(ranked, *programs).stdout)
    assert report["hit"] and report["ranks"] == 2 and "ranks" in report["phases_ms"]
    assert_matches(load_file(ranked.folder / "y0"), expected(ranked, 4))
    assert not (ranked.folder / "y1").exists() and not (ranked.folder / "t1").exists()
    events = json.loads((ranked.folder / "t0").read_text())["traceEvents"]
    assert [event["tid"] for event in events if event["name"].startswith(("Send", "Broadcast"))] == [1, 1]


def test_check_reports_once_and_names_the_node_on_one_device(preheat):
    model = Model()
    model.output(model.Neg(model.Sqrt(model.input("x", [2, 4]), name="root")), "y")
    model.save(preheat.folder / "m.onnx")
    for value, status, node in ((1, 0, None), (-1, 1, "root")):
        np.save(preheat.folder / "x.npy", np.array([[4] * 4, [value] * 4], np.float32))
        check = (BINARY, "check", "m.onnx", *CPU, "--mesh", "data=2", "--input", "x=x.npy", "--json")
        first = json.loads(mpirun(preheat, (2, *check), status=status).stdout)["first"]
        assert (first and first["node"]) == node


def test_ranks_that_miss_a_model_build_it_once(ranked):
    options = ("--mesh", "data=2", "--dim", "batch=2..16", *CPU)
    assert_matches(run_on_ranks(ranked, 2, "mlp.onnx", rows(10), *options), expected(ranked, 10))
    assert len(ranked.json("ls")["variants"]) == 4
    assert ranked.json("explain", "mlp.onnx", *options)["hit"]


def test_mpi_loads_only_for_a_program_that_has_ranks(ranked):
    def libraries(tag):
        return mpirun(ranked, (2, "env", "LD_DEBUG=files", BINARY, "run", tag, "--random-inputs")).stderr

    assert "libmpi" not in libraries("one") and "libmpi" in libraries("data")


def test_the_wrong_number_of_ranks_is_refused_before_anything_is_built(ranked):
    assert "needs 2 ranks, and this is 1 process" in ranked.refusal(*RUN[1:])
    for count in (1, 3):
        message = mpirun(ranked, (count, *RUN), status=2).stderr
        assert f"needs 2 ranks, and the job has {count}; start it with `mpirun -n 2`" in message
    assert "needs 4 ranks" in ranked.refusal(
        "run", "mlp.onnx", "--random-inputs", *BATCH, "--mesh", "data=2", "--stages", 2
    )
    assert len(ranked.json("ls")["variants"]) == 3


def test_only_a_step_of_slurm_is_a_job(ranked):
    batch = {"SLURM_PROCID": "0", "SLURM_NTASKS": "2"}
    assert "no launcher started" in ranked.call(*RUN[1:], env=batch, status=2).stderr
    assert "the job has 3" in ranked.call(*RUN[1:], env=batch | {"SLURM_STEP_NUM_TASKS": "3"}, status=2).stderr


def test_a_machine_without_open_mpi_is_told_so(ranked):
    (ranked.folder / "libmpi.so.40").touch()
    env = {"LD_LIBRARY_PATH": str(ranked.folder), "OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"}
    assert "needs Open MPI, which did not load" in ranked.call(*RUN[1:], env=env, status=1).stderr


def test_a_rank_that_misses_ends_the_job(ranked):
    message = mpirun(ranked, (1, *RUN), (1, *RUN, "--cache", "empty"), status=3).stderr
    assert "miss: rank 1: 'data' is not a file, nor a tag" in message


def test_ranks_with_different_variants_are_refused(ranked):
    message = mpirun(ranked, (1, *RUN), (1, BINARY, "run", "pipe", "--random-inputs"), status=2).stderr
    assert "the ranks differ: rank 0 loads" in message


def test_a_rank_that_never_starts_is_waited_for_until_the_deadline(ranked):
    result = mpirun(ranked, (1, *RUN, "--rank-timeout", "1s"), (1, "sleep", 100), status=1)
    assert "rank 0: waited 1 s for the other ranks to start" in result.stderr


@pytest.mark.parametrize(
    ("fate", "timeout", "message"),
    [(signal.SIGKILL, "1h", "rank 1 with PID"), (signal.SIGSTOP, "4s", "rank 0: waited 4 s for the")],
    ids=["dies", "stalls"],
)
def test_a_rank_that_stops_in_the_middle_ends_the_job(ranked, fate, timeout, message):
    forever = (*RUN, "--repeat", 10_000_000, "--threads", 1, "--rank-timeout", timeout)
    job = start_job(
        ranked, (1, *forever), (1, "sh", "-c", 'echo $$ >pid.new; mv pid.new pid; exec "$@"', "-", *forever)
    )
    try:
        wait_until((ranked.folder / "pid").exists, job)
        process = int((ranked.folder / "pid").read_text())
        maps = Path(f"/proc/{process}/maps")
        wait_until(lambda: "memfd:preheat" in maps.read_text(), job)
        os.kill(process, fate)
    finally:
        result = finish_job(job, status=None)
    assert result.returncode != 0 and message in result.stderr + result.stdout


def test_python_ranks_all_get_the_outputs_and_outlive_a_refusal(ranked):
    run_python(
        ranked,
        """
        import threading
        data, pipe = preheat.load("data"), preheat.load("pipe")
        assert "with batch=2, and rank 1 runs" in refusal(lambda: data(x=rows(2 + 2 * rank)), preheat.InvalidError)
        assert "different values" in refusal(lambda: data(x=rows(2) + rank), preheat.InvalidError)
        assert "the ranks differ" in refusal(lambda: [data, pipe][rank](x=rows(2)))
        message = refusal(lambda: data(x=rows(2).astype([np.float32, np.float64][rank])), preheat.InvalidError)
        assert "is f64" in message and ("rank 1 failed" in message) == (rank == 0)

        if os.fork() == 0:
            sys.exit("forked from a rank" not in refusal(lambda: data(x=rows(2))))
        assert os.wait()[1] == 0

        data.warmup()
        results = {"data": data(x=rows(6))["y"]}
        thread = threading.Thread(target=lambda: results.update(pipe=pipe(x=rows(6))["y"]))
        thread.start()
        thread.join()
        np.savez(f"results{rank}.npz", **results)
        """,
    )
    for rank in range(2):
        with np.load(ranked.folder / f"results{rank}.npz") as results:
            assert_matches(dict(results), dict.fromkeys(("data", "pipe"), expected(ranked, 6)["y"]))


def test_a_second_thread_is_refused_while_one_waits(ranked):
    run_python(
        ranked,
        """
        from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
        model = preheat.load("data")
        if rank == 0:
            with ThreadPoolExecutor(2) as pool:
                (refused,), (waiting,) = wait([pool.submit(model, x=rows(2)) for _ in "ab"], None, FIRST_COMPLETED)
                open("go", "w").close()
                assert "another thread" in refusal(refused.result) and "y" in waiting.result()
        else:
            while not os.path.exists("go"):
                time.sleep(0.01)
            model(x=rows(2))
        """,
    )


def test_a_python_rank_that_leaves_or_raises_ends_the_others_calls(ranked):
    start = "model = preheat.load('data')\nmodel(x=rows(2))\n"
    run_python(ranked, start + "assert rank == 1 or 'rank 1 has exited' in refusal(lambda: model(x=rows(2)))")
    assert "ZeroDivisionError" in run_python(ranked, start + "1 / (1 - rank)\nmodel(x=rows(2))", status=1).stderr


def test_after_a_missed_deadline_every_call_fails_at_once(ranked):
    result = run_python(
        ranked,
        """
        preheat.load("pipe")
        model = preheat.load("data", rank_timeout="2s")
        time.sleep(100 * rank)
        assert "waited 2 s" in refusal(lambda: model(x=rows(2)))
        sys.exit(refusal(lambda: model(x=rows(2))))
        """,
        status=1,
    )
    assert "out of step" in result.stderr


def test_after_an_error_in_the_middle_of_a_run_every_call_fails_at_once(preheat):
    model = Model()
    x, trips = model.input("x", [2, 4]), model.input("trips", [], np.int64)
    body = subgraph(model, lambda i, go, value: [go, model.Neg(value)], INT64, BOOL, FLOAT)
    model.output(model.Loop(trips, np.array(True), model.MatMul(x, model.weight(4, 4)), body=body), "y")
    model.save(preheat.folder / "loop.onnx")
    preheat.call("build", "loop.onnx", *CPU, "--mesh", "data=2", "--max-trips", 4, "--tag", "loop")
    code = """
        model, x = preheat.load("loop"), np.ones((2, 4), np.float32)
        assert np.array_equal(model(x=x, trips=3)["y"], -model(x=x, trips=2)["y"])
        assert "--max-trips" in refusal(lambda: model(x=x, trips=9))
        sys.exit(refusal(lambda: model(x=x, trips=3)))
        """
    assert "out of step" in run_python(preheat, code, status=1).stderr


def test_the_cpp_library_runs_a_rank(ranked):
    for rank in range(2):
        save_file(rows(4), ranked.folder / f"x{rank}")
    mpirun(ranked, *[(1, BUILD / "tests/bin/run_steps", "pipe", "cpu", "graph", f"x{rank}") for rank in range(2)])
    for rank in range(2):
        assert_matches(load_file(ranked.folder / f"x{rank}.out"), expected(ranked, 4))


def test_a_c_program_that_starts_mpi_itself_keeps_it(ranked):
    source, library = Path(__file__).with_name("own_mpi.c"), BUILD / "lib"
    flags = ["-I", ROOT / "include", f"-L{library}", f"-Wl,-rpath,{library}", "-lpreheat"]
    subprocess.run(["mpicc", "-Wall", "-Werror", source, "-o", "own_mpi", *flags], check=True, cwd=ranked.folder)
    result = mpirun(ranked, (2, "./own_mpi", "pipe"))
    first = Oracle(ranked.folder / "mlp.onnx")({"x": np.ones_like(rows(2)["x"])})["y"][0, 0]
    assert [float(line) for line in result.stdout.split()] == pytest.approx([2 * first] * 2, rel=1e-4)

"""`preheat serve` as a builder: its clients, its queue and its child processes."""

import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from cli_helpers import BATCH, CPU, GPU, assert_runs_as, save_dense, start, wait_until
from serve_helpers import group_ends, serve_fixture, sha256  # noqa: F401

from support.cli import ROOT, Preheat
from support.graphs import Model

NO_COMPILER = {"CC": "/no/such/cc"}
UPLOADS = 'http_requests_total{route="uploads"'


def models(folder, count):
    return [Path(save_dense(folder / f"model{seed}.onnx", seed=seed)) for seed in range(count)]


def start_client(preheat, server):
    words = ("build", "dense.onnx", *CPU, *BATCH, *server.flags, "--json")
    return start(preheat, *words, cwd=preheat.folder, stderr=subprocess.PIPE)


def result_of(client):
    output, errors = client.communicate(timeout=120)
    assert client.returncode == 0, errors
    return json.loads(output)["variants"][0]


def test_a_client_without_compilers_gets_the_programs_that_it_would_have_built(preheat, stock, serve):
    server = serve()
    words = ("build", stock / "split.onnx", *CPU, *GPU, *BATCH, "--tag", "split", *server.flags)
    built = preheat.json(*words, env=NO_COMPILER)["variants"]
    assert [variant["source"] for variant in built] == ["server", "server"]
    local = Preheat(stock).json("ls", "split.onnx")["variants"]
    assert {variant["digest"] for variant in built} == {variant["digest"] for variant in local}
    assert server.metric(UPLOADS) == 2, "the model and its data, once for both targets"
    for target in ("cpu", "cuda:sm_80"):
        assert_runs_as(preheat, "split", stock / "split.onnx", target=target)

    again = preheat.json(*words, "--cache", "other")["variants"]
    assert [variant["kernels_compiled"] for variant in again] == [0, 0]
    assert (server.metric(UPLOADS), server.metric("builds_started_total")) == (2, 2)
    assert server.metric('builds_total{result="hit"') == 2
    assert len(server.preheat.json("ls")["variants"]) == 2
    assert not [path for path in (server.preheat.store / "service/store/v1/blobs").rglob("*") if path.is_file()]


def test_every_option_reaches_the_server(preheat, serve):
    model = Model()
    reshaped = model.Reshape(model.input("x", [None, 4]), model.input("to", [2], np.int64))
    inner = model.Tanh(reshaped)
    model.output(model.Relu(inner), "y")
    model.save(preheat.folder / "m.onnx")
    np.save(preheat.folder / "to.npy", np.array([-1, 2], np.int64))
    words = ("build", "m.onnx", *GPU, "--shape", "x=n,4", "--dim", "n=1..4", "--bind", "to=to.npy", "--keep", inner)
    words += ("--precision", "f16", "--streams", 2, "--max-trips", 3, "--library", "cublaslt")
    served = preheat.json(*words, *serve().flags)
    assert served["variants"][0]["source"] == "server"
    assert served["manifest"] == preheat.json(*words, "--cache", "other")["manifest"]


def test_the_options_for_ranks_reach_the_server(preheat, serve):
    model = Model()
    model.output(model.Relu(model.Tanh(model.Sin(model.Cos(model.input("x", [4, 4]))))), "y")
    model.save(preheat.folder / "m.onnx")
    (preheat.folder / "plan.json").write_text('{"tensors": {"x": [null, "model"]}}')
    words = ("build", "m.onnx", *CPU, "--mesh", "model=2", "--sharding", "plan.json", "--bucket-end", 1)
    words += ("--stages", 2, "--chunks", 2, "--micro-batches", 2, "--cut", "Cos*", "--cut", "[ST]*")
    served = preheat.json(*words, *serve().flags)
    assert served["variants"][0]["source"] == "server"
    assert served["manifest"] == preheat.json(*words, "--cache", "other")["manifest"]


def test_the_options_for_training_reach_the_server(preheat, serve):
    model = Model()
    hidden = model.Tanh(model.MatMul(model.input("x", [4, 4]), model.weight(4, 4)))
    model.output(model.MatMul(hidden, model.weight(4, 4)), "y")
    model.save(preheat.folder / "m.onnx")
    (preheat.folder / "train.json").write_text(
        '{"loss": {"type": "cross_entropy", "output": "y"}, "trainable": ["*"], "optimizer": {"type": "sgd"}}'
    )
    words = (
        "build",
        "m.onnx",
        *CPU,
        "--train",
        "train.json",
        "--stages",
        2,
        "--micro-batches",
        2,
        "--schedule",
        "gpipe",
    )
    served = preheat.json(*words, *serve().flags)
    assert served["variants"][0]["source"] == "server"
    assert served["manifest"] == preheat.json(*words, "--cache", "other")["manifest"]


def test_new_weights_reuse_the_servers_kernels(tmp_path, serve):
    server = serve()
    first, second = (server.outcome(server.order(model)) for model in models(tmp_path, 2))
    assert first["kernels_compiled"] == second["kernels_reused"] > 0
    assert second["kernels_compiled"] == 0


def test_results_are_signed_and_an_unsigned_one_is_no_hit(preheat, stock, serve):
    for name in ("server", "stranger"):
        preheat.call("keygen", name)
    server = serve("--sign-key", preheat.folder / "server.key")
    Preheat(stock).call("push", "dense", "--remote", server.url)
    words = ("build", stock / "dense.onnx", *CPU, *BATCH, "--server", server.url)
    assert "--trusted-key" in preheat.call(*words, status=4).stderr
    preheat.call(*words, "--trusted-key", "stranger.pub", status=4)
    assert preheat.json("ls")["variants"] == []
    preheat.call(*words, "--trusted-key", "server.pub")
    assert server.metric("builds_started_total") == 1


def test_equal_requests_in_flight_share_one_build(preheat, serve, compiler):
    save_dense(preheat.folder / "dense.onnx")
    server = serve(env=compiler.env)
    clients = [start_client(Preheat(preheat.folder), server)]
    for number in range(5):
        other = Preheat(preheat.folder)
        other.store = preheat.folder / f"store{number}"
        clients.append(start_client(other, server))
    wait_until(lambda: server.metric('http_requests_total{route="builds",code="202"') == 6, server.process)
    compiler.open()
    assert len({result_of(client)["digest"] for client in clients}) == 1
    assert server.metric("builds_started_total") == 1


def test_a_full_queue_says_when_to_come_back_and_clients_do(preheat, tmp_path, serve, compiler):
    server = serve("--workers", 1, "--queue", 1, env=compiler.env)
    running, queued, refused = models(tmp_path, 3)
    accepted = [server.order(running), server.order(queued)]
    reply = server.order(refused)
    assert reply.status == 429
    assert int(reply.headers["Retry-After"]) > 0
    assert server.order(queued).json()["id"] == accepted[1].json()["id"], "an equal order needs no room"
    compiler.wait(server.process)
    assert (server.metric("builds_running"), server.metric("builds_queued")) == (1, 1)

    save_dense(preheat.folder / "dense.onnx", seed=7)
    client = start_client(preheat, server)
    wait_until(lambda: server.metric('http_requests_total{route="builds",code="429"') >= 2, client)
    compiler.open()
    assert result_of(client)["source"] == "server"
    assert [server.outcome(reply)["state"] for reply in accepted] == ["done", "done"]


def test_accepted_orders_and_waiting_clients_survive_a_kill(preheat, tmp_path, serve, compiler):
    save_dense(preheat.folder / "dense.onnx", seed=7)
    server = serve("--workers", 1, env=compiler.env)
    client = start_client(preheat, server)
    compiler.wait(server.process)
    queued = server.order(*models(tmp_path, 1))
    (child,) = server.children()
    server.kill()
    assert group_ends(child), "the build and its compilers go with the server"
    (server.preheat.store / "service/jobs" / sha256(b"torn")).write_text('{"onnx": "')

    again = serve("--listen", server.address)
    assert again.outcome(queued)["state"] == "done"
    assert result_of(client)["source"] == "server"
    assert_runs_as(preheat, "dense.onnx", "dense.onnx")
    assert list((again.preheat.store / "service/jobs").iterdir()) == []


def test_sigterm_finishes_what_was_accepted_and_accepts_no_more(preheat, tmp_path, serve, compiler):
    save_dense(preheat.folder / "dense.onnx", seed=7)
    server = serve("--workers", 1, env=compiler.env)
    client = start_client(preheat, server)
    compiler.wait(server.process)
    queued, late = models(tmp_path, 2)
    assert server.order(queued).status == 202
    server.process.terminate()
    wait_until(lambda: server.call("GET", "/healthz").status == 503, server.process)
    assert server.order(late).status == 503
    compiler.open()
    assert result_of(client)["source"] == "server"
    assert server.process.wait(timeout=120) == 0
    assert len(server.preheat.json("ls")["variants"]) == 2


def test_a_second_signal_stops_it_at_once(tmp_path, serve, compiler):
    server = serve(env=compiler.env)
    accepted = server.order(*models(tmp_path, 1))
    compiler.wait(server.process)
    server.process.terminate()
    wait_until(lambda: server.call("GET", "/healthz").status == 503, server.process)
    server.process.send_signal(signal.SIGINT)
    assert server.process.wait(timeout=30) == 1
    assert serve().outcome(accepted)["state"] == "done"


@pytest.mark.parametrize("end", ["crash", "timeout"])
def test_a_build_that_dies_or_hangs_fails_alone(tmp_path, serve, compiler, end):
    secrets = {"PREHEAT_WRITE_TOKEN": "sesame", "AWS_SECRET_ACCESS_KEY": "sesame"}
    server = serve("--build-timeout", "3s" if end == "timeout" else "5m", env=compiler.env | secrets)
    server.token = "sesame"
    accepted = server.order(*models(tmp_path, 1))
    compiler.wait(server.process)
    (child,) = server.children()
    assert b"sesame" not in Path(f"/proc/{child}/environ").read_bytes()
    if end == "crash":
        os.kill(child, signal.SIGSEGV)
    error = server.outcome(accepted)["error"]
    assert error["kind"] == "failed"
    assert {"crash": "signal 11", "timeout": "--build-timeout"}[end] in error["message"]
    assert group_ends(child)
    compiler.open()
    assert server.outcome(server.order(*models(tmp_path, 1)))["state"] == "done", "a failure is not remembered"


def test_a_build_past_its_memory_fails_alone(tmp_path, serve):
    server = serve("--build-memory", "1M")
    assert "--build-memory" in server.outcome(server.order(*models(tmp_path, 1)))["error"]["message"]
    assert server.call("GET", "/healthz").status == 200


def test_a_bad_model_fails_with_the_compilers_message_and_no_path_of_the_server(preheat, serve):
    server = serve()
    error = server.outcome(server.order(b"not a model", name="broken.onnx"))["error"]
    assert error["kind"] == "invalid"
    assert "'broken.onnx'" in error["message"]
    assert str(server.preheat.folder) not in error["message"]


def test_a_build_reads_only_the_files_of_its_order(tmp_path, stock, serve):
    server = serve()
    data = server.upload((stock / "split.data").read_bytes())
    (server.preheat.folder / "split.data").write_bytes((stock / "split.data").read_bytes())
    assert "'split.data', which is missing" in server.outcome(server.order(stock / "split.onnx"))["error"]["message"]
    for location in ("../split.data", str(stock / "split.data")):
        assert "leaves the model's folder" in server.order(stock / "split.onnx", external={location: data}).message
    surplus = server.order(stock / "dense.onnx", external={"split.data": data})
    assert "other files than the model reads" in server.outcome(surplus)["error"]["message"]
    short = {"x": {"dtype": "f32", "shape": [8, 4], "data": server.upload(b"1234")}}
    assert "do not fit" in server.outcome(server.order(stock / "dense.onnx", bind=short))["error"]["message"]

    save_dense(tmp_path / "deep.onnx", external_data="weights.bin")
    external = {"weights.bin": server.upload((tmp_path / "weights.bin").read_bytes())}
    assert server.outcome(server.order(tmp_path / "deep.onnx", external=external))["state"] == "done"


def test_custom_operators_are_refused_unless_enabled(preheat, serve):
    model = Model(18)
    x = model.input("x", [4])
    model.output(model.SoftThreshold(x, model.constant(np.ones(4, np.float32)), domain="com.example"), "y")
    model.save(preheat.folder / "custom.onnx")
    words = ("build", "custom.onnx", *CPU, "--custom-op", ROOT / "examples/custom_op/soft_threshold.json", "--tag=c")
    closed = serve()
    assert "--allow-custom-ops" in preheat.call(*words, *closed.flags, status=1).stderr
    assert closed.metric(UPLOADS) == closed.metric("builds_started_total") == 0
    preheat.call(*words, *serve("--allow-custom-ops", name="open").flags, env=NO_COMPILER)
    assert preheat.run("c", {"x": np.array([-3, 0.5, 1, 2], np.float32)})["y"].tolist() == [-2, 0, 0, 1]


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"compiler": "0" * 64}, 422, "run the same Preheat"),
        ({"colour": "red"}, 400, "unknown field 'colour'"),
        ({"target": "tpu"}, 400, "field 'target'"),
        ({"dims": {"batch": {"min": 9, "max": 2}}}, 400, "field 'dims'"),
        ({"streams": "2"}, 400, "field 'streams'"),
        ({"name": "../up.onnx"}, 400, "field 'name'"),
        ({"keep": [[[[[[[]]]]]]]}, 400, "too deeply"),
        ({"onnx": "0" * 64}, 409, "lacks files"),
    ],
)
def test_a_bad_order_is_refused_with_its_cause(serve, fields, status, cause):
    server = serve()
    reply = server.order(b"model", **fields)
    assert (reply.status, cause in reply.message) == (status, True), reply.body
    assert server.metric("builds_started_total") == 0

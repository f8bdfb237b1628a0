"""build -f, and the lock file that it writes for push -f and pull -f."""

import json
import os

import numpy as np
import pytest
from cli_helpers import (
    CPU,
    GPU,
    REMOTE,
    SIGNED,
    TRUSTED,
    assert_runs_as,
    help_flags,
    listed,
    manifest_of,
    save_dense,
    snapshot,
    start,
    wait_until,
    with_store,
)

from support.cli import ROOT
from support.graphs import Model

PROJECT = {
    "defaults": {"targets": ["cpu", "cuda:sm_80"], "dims": {"batch": "1..8"}},
    "models": [
        {"model": "dense.onnx", "tag": "team/dense:v1"},
        {"model": "tuned.onnx", "targets": "cpu"},
        {"model": "split.onnx"},
    ],
}
TAGS = {"team/dense:v1": "dense.onnx", "tuned": "tuned.onnx", "split": "split.onnx"}
BUILD_ALL = ("build", "-f", "preheat.json")


def write_project(preheat, project=PROJECT):
    (preheat.folder / "preheat.json").write_text(json.dumps(project))


def read_lock(preheat, name="preheat.lock"):
    return {name: tag["manifest"] for name, tag in json.loads((preheat.folder / name).read_text())["tags"].items()}


def sources(result):
    return {tag["tag"]: [variant["source"] for variant in tag["variants"]] for tag in result["tags"]}


@pytest.fixture
def project(builder):
    write_project(builder)
    return builder


def test_a_project_gives_the_digests_of_plain_builds_and_locks_them(project, machine):
    result = machine.json(*BUILD_ALL)
    assert sources(result) == {tag: ["compiler"] * (1 if tag == "tuned" else 2) for tag in TAGS}
    assert read_lock(machine) == {tag: manifest_of(machine, tag) for tag in TAGS}
    assert read_lock(machine)["team/dense:v1"] == manifest_of(project, "dense")
    for tag, model in TAGS.items():
        assert_runs_as(machine, tag, model)
    lock = (project.folder / result["lock"]).read_bytes()
    project.call(*BUILD_ALL)
    assert (project.folder / "preheat.lock").read_bytes() == lock


def test_only_what_changed_is_built_and_check_says_so_first(project):
    project.call(*BUILD_ALL, "--check")
    save_dense(project.folder / "tuned.onnx", seed=7)
    before = snapshot(project.folder, without=["memo"])
    checked = project.call(*BUILD_ALL, "--check", status=3)
    assert [line.split()[:2] for line in checked.stdout.splitlines() if "hit" not in line] == [["missing", "tuned"]]
    assert "1 variant would be built" in checked.stderr and snapshot(project.folder, without=["memo"]) == before
    lines = project.call(*BUILD_ALL).stdout.splitlines()
    assert [line.split()[0] for line in lines[:-1]] == ["hit", "hit", "built", "hit", "hit"]
    assert lines[-1].startswith("1 built, 0 pulled, 4 unchanged and 0 failed")
    assert_runs_as(project, "tuned", "tuned.onnx")
    project.call(*BUILD_ALL, "--check")


def test_a_fresh_ci_job_builds_nothing_that_the_remote_has(project, machine):
    machine.call(*BUILD_ALL, "--check", *REMOTE, *TRUSTED)
    result = machine.json(*BUILD_ALL, *REMOTE, *SIGNED, "--push")
    assert {source for each in sources(result).values() for source in each} == {"remote"}
    assert [tag["pushed"]["transferred_blobs"] for tag in result["tags"]] == [0, 0, 0]
    assert_runs_as(with_store(machine, "third"), "team/dense:v1", "dense.onnx", *REMOTE, *TRUSTED)


def test_models_are_built_side_by_side(preheat, compiler):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    for name in ("Neg", "Abs"):
        model = Model()
        model.output(model.node(name, model.input("x", [4])), "y")
        model.save(preheat.folder / f"{name}.onnx")
    write_project(preheat, {"defaults": {"targets": "cpu"}, "models": [{"model": "Neg.onnx"}, {"model": "Abs.onnx"}]})
    with start(preheat, *BUILD_ALL, env=compiler.env, cwd=preheat.folder) as child:
        compiler.wait(child)
        wait_until(lambda: compiler.kernels_compiled() == 2, child)
        assert listed(preheat) == []
        compiler.open()
        assert child.wait() == 0


def test_shards_split_the_tags_and_their_locks_add_up(project, machine):
    project.call(*BUILD_ALL)
    shards = []
    for number in (1, 2, 3, 4):
        lock = project.json(*BUILD_ALL, "--shard", f"{number}/4", "--remote", "new", "--push")["lock"]
        assert lock == f"preheat.{number}-of-4.lock"
        shards.append(lock)
    assert [item for lock in shards for item in read_lock(project, lock).items()] == [
        (tag, read_lock(project)[tag]) for tag in TAGS
    ]
    machine.call("pull", *(word for lock in shards for word in ("-f", lock)), "--remote", "new")
    assert {tag: manifest_of(machine, tag) for tag in TAGS} == read_lock(project)
    for only, tags in (((), sorted(TAGS)), (("split",), ["split"])):
        assert [tag["tag"] for tag in machine.json("pull", "-f", *shards, *only, "--remote", "new")["tags"]] == tags
    (project.folder / "tuned.onnx").unlink()
    assert list(sources(project.json(*BUILD_ALL, "--shard", "1/2"))) == ["team/dense:v1", "split"]
    for wrong in ("0/2", "3/2", "1", "1/x"):
        assert "1 <= I <= N" in project.refusal(*BUILD_ALL, "--shard", wrong)


def test_pull_takes_exactly_the_locked_digests(project, machine):
    project.call(*BUILD_ALL)
    project.call("tag", "tuned.onnx", "split")
    project.call("push", "-f", "preheat.lock", "--remote", "new")
    assert {tag: manifest_of(project, tag, "--remote", "new") for tag in TAGS} == read_lock(project)
    project.call("push", "split", "--remote", "new")
    machine.call("pull", "-f", "preheat.lock", "--remote", "new", *TRUSTED, status=4)
    assert [tag["tag"] for tag in machine.json("pull", "split", "-f", "preheat.json", "--remote", "new")["tags"]] == [
        "split"
    ]
    machine.call("pull", "-f", "preheat.lock", "--remote", "new")
    for tag, model in TAGS.items():
        assert_runs_as(machine, tag, model)


def test_a_tag_with_nothing_for_the_target_holds_up_no_other(project, machine):
    project.call(*BUILD_ALL)
    message = machine.call("pull", "-f", "preheat.lock", *GPU, *REMOTE, *TRUSTED, status=3).stderr
    assert "the tag 'tuned'" in message and listed(machine) == ["dense cuda", "split cuda"]


def test_a_failed_model_stops_the_lock_and_the_push_and_no_other_build(project):
    project.call(*BUILD_ALL)
    lock = read_lock(project)
    (project.folder / "dense.onnx").write_text("no model")
    save_dense(project.folder / "tuned.onnx", seed=7)
    result = project.call(*BUILD_ALL, "--remote", "new", "--push", status=2)
    assert "1 built, 0 pulled, 2 unchanged and 1 failed" in result.stdout and "team/dense:v1: " in result.stderr
    assert read_lock(project) == lock and listed(project, "--remote", "new") == []
    assert manifest_of(project, "team/dense:v1") == lock["team/dense:v1"]
    assert_runs_as(project, "tuned", "tuned.onnx")


def test_entries_with_one_tag_add_up_and_paths_start_from_the_file(stocked):
    entries = [{"model": "../dense.onnx", "targets": "cpu", "dims": {"batch": sizes}} for sizes in ([1, 8], 16, "1..8")]
    (stocked.folder / "ci").mkdir()
    (stocked.folder / "ci/models.json").write_text(json.dumps({"models": entries}))
    assert stocked.json("build", "-f", "ci/models.json")["lock"] == "ci/models.lock"
    dims = [variant["dims"]["batch"] for variant in stocked.json("ls", "dense")["variants"]]
    assert sorted((dim["min"], dim["max"]) for dim in dims) == [(1, 8), (16, 16)]


def test_each_field_gives_the_key_that_its_flag_does(preheat):
    model = Model()
    model.output(model.Reshape(model.Relu(model.input("x", ["batch", 4])), model.input("to", [2], np.int64)), "y")
    model.save(preheat.folder / "model.onnx")
    np.save(preheat.folder / "to.npy", np.array([1, -1]))
    record = {"target": "cuda:sm_90", "kernel": "matmul", "schedule": "default"}
    (preheat.folder / "tuning.json").write_text(json.dumps({"version": 1, "records": [record]}))
    (preheat.folder / "train.json").write_text('{"loss": "y", "trainable": ["*"], "optimizer": {"type": "sgd"}}')
    spec = str(ROOT / "examples/custom_op/soft_threshold.json")
    options = {
        "--target": ("cuda:sm_90", "targets", ["cuda:sm_90"]),
        "--dim": ("n=2..9", "dims", {"n": [2, 9]}),
        "--shape": ("x=nx4", "shapes", {"x": ["n", 4]}),
        "--bind": ("to=to.npy", "bind", {"to": "to.npy"}),
        "--keep": ("Relu_0_0", "keep", ["Relu_0_0"]),
        "--state": ("y=x", "state", {"y": "x"}),
        "--custom-op": (spec, "custom_ops", [spec]),
        "--max-trips": (9, "max_trips", 9),
        "--precision": ("f16", "precision", "f16"),
        "--library": ("cublaslt", "libraries", ["cublaslt"]),
        "--tuning": ("tuning.json", "tuning", "tuning.json"),
        "--streams": (2, "streams", 2),
        "--mesh": ("model=2,data=3", "mesh", "model=2,data=3"),
        "--sharding": ("auto", "sharding", "auto"),
        "--stages": (2, "stages", 2),
        "--chunks": (3, "chunks", 3),
        "--micro-batches": (4, "micro_batches", 4),
        "--cut": ("Relu*", "cuts", ["Relu*"]),
        "--train": ("train.json", "train", "train.json"),
        "--schedule": ("gpipe", "schedule", "gpipe"),
    }
    buckets = {"--bucket-size": ("1M", "bucket_size", "1M"), "--bucket-end": (3, "bucket_ends", [3])}
    assert {*options, *buckets} == help_flags(preheat, "explain") - help_flags(preheat, "keygen")
    for given in (options | {flag: forms} for flag, forms in buckets.items()):
        write_project(
            preheat, {"models": [{"model": "model.onnx"} | {name: value for _, name, value in given.values()}]}
        )
        flags = [word for flag, (text, *_) in given.items() for word in (flag, text)]
        (by_file,), (by_flags,) = (
            preheat.json(*command, "--check", status=3)["variants"]
            for command in (BUILD_ALL, ("build", "model.onnx", *flags))
        )
        assert by_file["key"] == by_flags["key"]


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff{"models": [\r\n  {"model": "tuned.onnx", "targets": ["cpu"], "dims": {"batch": "1..8"}}\r\n]}\r\n',
        '// nightly\n{"models": [{"model": "./tuned.onnx", /* here */ "targets": "cpu", "dims": {"batch": [1, "8"]}}]}',
    ],
    ids=["from Windows", "typed by hand"],
)
def test_the_file_as_people_save_it(stocked, text):
    (stocked.folder / "preheat.json").write_bytes(text.encode())
    assert sources(stocked.json(*BUILD_ALL)) == {"tuned": ["store"]}


def test_a_bad_file_is_named_with_the_place_and_the_cause(preheat):
    dense = {"model": "dense.onnx"}
    for content, cause in (
        ({"models": [dense], "target": "cpu"}, "unknown field 'target'"),
        ({"models": [dense, dense | {"dim": {}}]}, "model 2: it has the unknown field 'dim'"),
        ({"defaults": {"tag": "a"}, "models": [dense]}, "in 'defaults': it has the unknown field 'tag'"),
        ({"models": []}, "needs a list of models"),
        ([dense], "needs a list of models"),
        ({"models": ["dense.onnx"]}, "must be an object"),
        ({"models": [{"tag": "a"}]}, "needs the field 'model'"),
        ({"models": [dense | {"targets": ["gpu"]}]}, "unknown target 'gpu'"),
        ({"models": [dense | {"dims": {"batch": [1, 4, 8]}}]}, "the field 'dims': [1,4,8] is no [MIN, MAX]"),
        ({"models": [dense | {"dims": {"batch": "1-8"}}]}, "'batch=1-8'"),
        ({"models": [dense | {"streams": 0}]}, "the field 'streams'"),
        ({"models": [{"model": "my model.onnx"}]}, "add the field 'tag'"),
        ({"models": [{"model": "a/model.onnx"}, {"model": "b/model.onnx"}]}, "give each model a 'tag'"),
        ('{"models": [{"model": "a.onnx", "model": "b.onnx"}]}', "sets 'model' twice"),
        ('{"models": [\n{"model": "a.onnx"},\n]}', "line 3"),
    ):
        (preheat.folder / "preheat.json").write_text(content if isinstance(content, str) else json.dumps(content))
        message = preheat.refusal(*BUILD_ALL)
        assert "the project file 'preheat.json'" in message and cause in message, content
    assert "come from the project file" in preheat.refusal(*BUILD_ALL, *CPU)
    assert not preheat.store.exists()


def test_a_bad_lock_file_is_named_with_the_cause(project, machine):
    pull = ("pull", *REMOTE, "-f")
    assert "'preheat.lock': it is missing" in machine.refusal(*pull, "preheat.json")
    project.call(*BUILD_ALL)
    text = (project.folder / "preheat.lock").read_text()
    manifest = read_lock(project)["tuned"]
    for edited, cause in (
        (text.replace(manifest, manifest[:12]), "a whole digest"),
        (text.replace(manifest, "0" * 64), "another manifest"),
        (text.replace('"version": 1', '"version": 2'), "upgrade Preheat"),
        ("<<<<<<< HEAD\n" + text, "line 1"),
    ):
        (project.folder / "edited.lock").write_text(edited)
        message = machine.refusal(*pull, "preheat.lock", "-f", "edited.lock")
        assert "'edited.lock'" in message and cause in message
    assert "is no tag of the lock file" in machine.refusal(*pull, "preheat.lock", "absent")
    assert not machine.store.exists()

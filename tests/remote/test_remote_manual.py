"""Runs the shell and Python blocks of the README and of each page, in order, in a folder with small stand-in models."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from cli_helpers import rows, save_dense
from remote_helpers import Client
from safetensors.numpy import save_file

import loopback
from support import mpi
from support.cli import BINARY, BUILD, ROOT, SIMULATOR
from support.graphs import Model

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These build or test Preheat itself, or need Docker, a cluster or PyTorch. test_python_torch.py runs the last.
NOT_RUN = re.compile(r"^(make |pip |docker |\.venv/|PREHEAT_TOKEN=\.\.\.|import torch)", re.MULTILINE)
BUILD_BERT = "preheat build bert.onnx --dim batch=1..8 --dim seq=1..512 --target cpu --target cuda:sm_90 --tag bert"
BUILD_SPLIT = (
    "preheat build bert.onnx --dim batch=2..8 --dim seq=1..512 --mesh data=2,model=2 --sharding auto --tag bert"
)
# What a page takes for granted.
BEFORE = {
    "managing.md": "preheat keygen ci",
    "project.md": "preheat keygen ci",
    "ranks.md": f"preheat keygen ci; {BUILD_SPLIT} --cache ci-store --sign-key ci.key --remote s3://models --push",
    "signatures.md": f"{BUILD_BERT}; openssl genpkey -algorithm ed25519 -out locked.key",
}
ON_A_GPU = {"tuning.md"}


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [block for block in found if not NOT_RUN.search(block)]


def save_text_model(path, with_cache):
    model = Model()
    ids = model.input("input_ids", ["batch", "seq"], np.int64)
    mask = model.input("attention_mask", ["batch", "total" if with_cache else "seq"], np.int64)
    hidden = model.MatMul(model.Gather(model.weight(8000, 8), ids), model.weight(8, 8))
    hidden = model.MatMul(model.Relu(hidden), model.weight(8, 8))
    if with_cache:
        hidden = model.Concat(model.input("past_key_values.0", ["batch", "past", 8]), hidden, axis=1)
        model.output(hidden, "present.0")
    model.output(model.Mul(hidden, model.Unsqueeze(model.Cast(mask, to=1), [2])), "last_hidden_state")
    model.save(path)


def furnish(folder):
    for name in ("model.onnx", "models/resnet.onnx"):
        save_dense(folder / name)
    for name in ("bert.onnx", "models/bert.onnx", "decoder.onnx"):
        save_text_model(folder / name, with_cache=name == "decoder.onnx")
    sparse = Model()
    sparse.output(sparse.SoftThreshold(sparse.input("x", [4]), sparse.weight(4), domain="com.example"), "y")
    sparse.save(folder / "sparse.onnx")
    np.save(folder / "x.npy", rows(2)["x"])
    for file, batch in (("tokens.safetensors", 1), ("batch.safetensors", 2)):
        save_file({name: np.ones((batch, 16), np.int64) for name in ("input_ids", "attention_mask")}, folder / file)
    (folder / "preheat.json").write_text(blocks(ROOT / "docs/project.md", "jsonc")[0])
    (folder / "build").symlink_to(BUILD)
    shutil.copytree(ROOT / "examples/custom_op", folder / "examples/custom_op")


@pytest.mark.parametrize(
    ("page", "language"),
    [
        pytest.param(page, kind, id=f"{page.name} {kind}")
        for page in PAGES
        for kind in ("sh", "python")
        if blocks(page, kind)
    ],
)
def test_the_commands_of_a_page_work(s3, tmp_path, page, language):
    if language == "python" and not (BUILD / "python/preheat").exists():
        pytest.skip("the Python package is not built; `make tests` builds it")
    place, (port,) = s3.new_place(), loopback.free_ports(1)
    env = Client(tmp_path, place.env).environment([]) | mpi.OPTIONS
    env |= {"PATH": f"{BINARY.parent}:{env['PATH']}", "PYTHONPATH": str(BUILD / "python")}
    env |= {"LD_LIBRARY_PATH": str(SIMULATOR)} if page.name in ON_A_GPU else {}
    furnish(tmp_path)
    script = "\n".join([BEFORE.get(page.name, "") * (language == "sh"), *blocks(page, language)])
    # A job's script starts with the command that runs it.
    if launch := re.match(r"\s*# (mpirun .*) python job\.py\n", script):
        (tmp_path / "job.py").write_text(script)
        language, script = "sh", f"{BUILD_SPLIT}\n{launch[1]} {sys.executable} job.py"
    script = (
        script.replace("s3://models", place.url)
        .replace(":8750", f":{port}")
        .replace("preheat serve", f"preheat serve --listen 127.0.0.1:{port}")
    )
    command = ["bash", "-exo", "pipefail", "-c", script] if language == "sh" else [sys.executable, "-c", script]
    with (tmp_path / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=tmp_path, env=env, stdout=log, stderr=log, start_new_session=True)
    try:
        assert process.wait(300) == 0, (tmp_path / "log").read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_lead_somewhere(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", text):
        path, _, anchor = link.partition("#")
        other = page.parent / path if path else page
        assert other.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", other.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], link

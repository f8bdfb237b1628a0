"""Real processes on one store, killed at random. The seed fixes each worker's commands, though not their timing.

PREHEAT_STRESS       how many times longer than usual to go on
PREHEAT_STRESS_SEED  the seed
"""

import os
import random
import re
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from cli_helpers import BATCH, CPU, rows, save_dense, start, stored_files
from safetensors.numpy import load_file, save_file

from support.oracle import Oracle, assert_matches, mismatch

WORKERS = 4
COMMANDS_EACH = 150 * int(os.environ.get("PREHEAT_STRESS", "1"))
SEED = int(os.environ.get("PREHEAT_STRESS_SEED", "0"))
MODELS = 4
TAGS = {"even": (0, 2), "odd": (1, 3)}  # the models that each may point to
KILLED_SHARE = 0.4
HANG_SECONDS = 120

# All that another process can do to a command is remove what it names.
GONE = re.compile(r"was removed|nothing is stored|nor a tag or digest|no stored variant|is missing|are missing")
MAY_MISS = {"run by tag", "require hit", "tag", "rm"}


class Workload:
    def __init__(self, preheat):
        self.preheat = preheat
        folder = preheat.folder
        self.inputs = folder / "inputs.safetensors"
        save_file(rows(3), self.inputs)
        self.models = [
            save_dense(folder / f"{seed}/model.onnx", seed, external_data="data" if seed % 2 else None)
            for seed in range(MODELS)
        ]
        self.expected = [Oracle(model)(rows(3)) for model in self.models]
        self.packages = [model.with_suffix(".heat") for model in self.models]
        for model, package in zip(self.models, self.packages, strict=True):
            preheat.call("build", model, *CPU, *BATCH, "-o", package)
        # A killed compiler's files stay out of the machine's temporary folder.
        (folder / "tmp").mkdir()
        self.env = {"TMPDIR": str(folder / "tmp")}

    def choose(self, rng, outputs):
        """The kind of command, its arguments, and the models whose result it may write to `outputs`."""
        tag = rng.choice(list(TAGS))
        number = rng.choice(TAGS[tag])
        model = self.models[number]
        files = ("--inputs", self.inputs, "--outputs", outputs)
        return rng.choice(
            [
                ("build", ("build", model, *CPU, *BATCH), ()),
                ("build", ("build", model, *CPU, *BATCH, "--tag", tag), ()),
                ("run", ("run", model, *CPU, *BATCH, *files), (number,)),
                ("run by tag", ("run", tag, *files), TAGS[tag]),
                ("require hit", ("run", model, *CPU, *files, "--require-hit"), (number,)),
                ("tag", ("tag", model, tag), ()),
                ("import", ("import", self.packages[number], "--tag", tag), ()),
                ("gc", ("gc", "--max-size", rng.choice(["1K", "40K", "100K"])), ()),
                ("rm", ("rm", rng.choice([tag, model])), ()),
                ("verify", ("verify",), ()),
            ]
        )

    def call(self, arguments, kill_after, env):
        """The exit status and the messages. The process leads its own group, so a kill takes its compiler too."""
        process = start(self.preheat, *arguments, env=self.env | env, stderr=subprocess.PIPE, start_new_session=True)
        try:
            output, messages = process.communicate(timeout=HANG_SECONDS if kill_after is None else kill_after)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            output, messages = process.communicate()
            assert kill_after is not None, f"{arguments} hangs"
        return process.returncode, output + messages

    def check_result(self, outputs, numbers):
        actual = load_file(outputs)["y"]
        assert any(mismatch(actual, self.expected[number]["y"], 1e-4) is None for number in numbers), actual

    def work(self, worker):
        rng = random.Random(f"{SEED} {worker}")
        outputs = self.preheat.folder / f"outputs-{worker}.safetensors"
        env = {"PREHEAT_MAX_SIZE": "60K"} if worker == 0 else {}
        seconds = {}  # what each kind took last, so that kills land anywhere in it on any machine
        outcomes = Counter()
        for _ in range(COMMANDS_EACH):
            kind, arguments, numbers = self.choose(rng, outputs)
            share, is_killed = rng.random(), rng.random() < KILLED_SHARE
            kill_after = share * seconds.get(kind, 0) if is_killed else None
            outputs.unlink(missing_ok=True)
            started = time.monotonic()
            status, messages = self.call(arguments, kill_after, env)
            if status == -signal.SIGKILL and is_killed:
                outcomes["killed"] += 1
                continue
            seconds[kind] = time.monotonic() - started
            is_explained = status == 0 or (status == 3 and kind in MAY_MISS and GONE.search(messages))
            assert is_explained, f"preheat {' '.join(map(str, arguments))}: exit {status}\n{messages}"
            assert "without storing" not in messages and "cannot" not in messages, messages
            if status == 0 and numbers:
                self.check_result(outputs, numbers)
                outcomes["results"] += 1
            outcomes[f"exit {status}"] += 1
        return outcomes


def test_processes_that_get_killed_give_right_results_and_leave_a_sound_store(preheat):
    workload = Workload(preheat)
    with ThreadPoolExecutor(WORKERS) as pool:
        outcomes = sum(pool.map(workload.work, range(WORKERS)), Counter())
    print(dict(outcomes))
    assert outcomes["killed"] > 0 and outcomes["results"] > 0

    assert preheat.json("verify")["damage"] == []
    for model, expected in zip(workload.models, workload.expected, strict=True):
        assert_matches(preheat.run(model, rows(3), *CPU, *BATCH), expected)
    preheat.call("gc", "--max-size", "1")
    assert stored_files(preheat, "tmp", "blobs", "variants", "manifests", "entries", "external", "tags") == []

"""doctor, completion in real shells, and "did you mean"."""

import os
import pty
import re
import select
import shutil
import subprocess

import numpy as np
import pytest
from cli_helpers import BATCH, CPU, REMOTE, save_input

from support.cli import BINARY, REAL_GPU, SIMULATOR

WITH_GPU = {"LD_LIBRARY_PATH": str(SIMULATOR)}


def examine(preheat, *flags, status=0, env=None):
    return {
        one["name"]: (one["status"], one["detail"])
        for one in preheat.json("doctor", *flags, status=status, env=env)["checks"]
    }


@pytest.mark.skipif(REAL_GPU, reason="it needs the simulator's settings")
def test_the_doctor_says_what_there_is_and_how_to_mend_the_rest(preheat):
    sound = examine(preheat, env=WITH_GPU | {"PREHEAT_GPUSIM_DEVICE_COUNT": "2"})
    assert ",".join(sound) == "cpu,compiler,nvrtc,driver,gpu 0,gpu 1,nccl,mpi,store,signatures,remote"
    assert {status for status, _ in sound.values()} == {"ok"} and not preheat.store.exists()
    assert "cuda:sm_90" in sound["gpu 1"][1] and re.match(r"NVRTC \D*1[23]\.", sound["nvrtc"][1])
    (preheat.folder / "file").touch()
    (preheat.folder / "libmpi.so.40").touch()
    for flags, env, name, status, advice in (
        ((), {"CC": "absent"}, "compiler", "missing", "install GCC"),
        ((), {"CC": "false"}, "compiler", "broken", "$CC"),
        ((), WITH_GPU | {"PREHEAT_GPUSIM_DEVICE_COUNT": "0"}, "driver", "missing", "--gpus all"),
        ((), WITH_GPU | {"PREHEAT_GPUSIM_DRIVER_VERSION": "11080"}, "driver", "broken", "update the driver"),
        ((), {"LD_LIBRARY_PATH": str(preheat.folder)}, "mpi", "missing", "openmpi-bin"),
        (("--nvrtc", "file"), {}, "nvrtc", "broken", "give libnvrtc"),
        (("--cache", "file/store"), {}, "store", "broken", "--cache"),
        (("--trusted-key", "file"), {}, "signatures", "broken", "preheat keygen"),
        ((), {"PREHEAT_REMOTE": "ftp://127.0.0.1/x"}, "remote", "broken", "s3://"),
    ):
        found, detail = examine(preheat, *flags, status=int(status == "broken"), env=env)[name]
        assert found == status and advice in detail, detail


def complete_in(shell, preheat, line):
    """What the line becomes when Tab is pressed at its end."""
    env = preheat.environment([]) | {
        "PATH": f"{BINARY.parent}:{os.environ['PATH']}",
        "HOME": str(preheat.folder),
        "TERM": "dumb",
    }
    if shell == "fish":
        words = ["fish", "-c", "preheat completion fish | source; complete -C $argv[1]", line]
        (choice,) = subprocess.check_output(words, env=env, cwd=preheat.folder, text=True).splitlines()
        return line[: line.rindex(" ") + 1] + choice.split("\t")[0]
    start = {"bash": ["bash", "--norc", "-i"], "zsh": ["zsh", "-f", "-i"]}[shell]
    prepare = "autoload -U compinit; compinit -u -D; bindkey -e; " * (shell == "zsh")
    terminal, end = pty.openpty()
    with subprocess.Popen(
        start, stdin=end, stdout=end, stderr=end, env=env, cwd=preheat.folder, start_new_session=True
    ) as process:
        said = b""
        for keys, answer in (
            (f"{prepare}source <(preheat completion {shell}); echo ready$?", rb"ready0"),
            (f"{line}\t\x01echo got$? ", rb"got0 (.*?)\r"),
        ):
            os.write(terminal, f"{keys}\n".encode())
            while not (found := re.search(answer, said)):
                if not select.select([terminal], [], [], 30)[0]:
                    process.kill()
                    pytest.fail(said.decode())
                said += os.read(terminal, 4096)
        process.kill()
    os.close(terminal), os.close(end)
    return found[1].decode()


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_shells_complete_commands_flags_values_tags_and_files(stocked, shell):
    if not shutil.which(shell):
        pytest.skip(f"there is no {shell}")
    stocked.call("tag", "dense", "bert:prod")
    for typed, rest in (
        ("preheat insp", "ect"),
        ("preheat run dense --require", "-hit"),
        ("preheat run bert:p", "rod"),
        ("preheat build --target cuda:sm_9", "0"),
        ("preheat build --precision=b", "f16"),
        ("preheat build tun", "ed.onnx"),
    ):
        assert complete_in(shell, stocked, typed) == typed + rest


def test_a_slip_gets_the_name_that_was_meant(builder):
    x = save_input(builder.folder, "X", np.ones((1, 4), np.float32))
    for words, meant in (
        (("run", "dnese", "--random-inputs"), "dense"),
        (("tag", "Dense", "--history"), "dense"),
        (("pull", "tune", *REMOTE), "tuned"),
        (("tag", "splitt", *REMOTE), "split"),
        (("build", "dense.onnx", "--dim", "batch_size=1"), "batch"),
        (("run", "dense", *CPU, "--dim", "bach=1", "--random-inputs"), "batch"),
        (("run", "dense", *CPU, *x), "x"),
        (("run", "dense.onnx", *CPU, *BATCH, "--precision", "bf16", *x), "x"),
        (("biuld",), "build"),
        (("run", "resnet", "--random-inputs"), None),
    ):
        said = builder.call(*words, status=None).stderr
        assert f"(did you mean '{meant}'?)" in said if meant else "did you mean" not in said, said

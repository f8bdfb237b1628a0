import re
import subprocess
import sys

from support.cli import BUILD, ROOT


def test_finetuning_learns_resumes_and_reuses_the_kernels(preheat):
    def run(*arguments):
        env = preheat.environment([]) | {"PYTHONPATH": str(BUILD / "python")}
        words = [sys.executable, ROOT / "examples/finetune/finetune.py", *arguments]
        return subprocess.check_output(words, env=env, cwd=preheat.folder, text=True)

    shown = run("whole")
    before, after = map(int, re.findall(r"(\d+)% right", shown))
    assert before < 40 and after > 95
    assert shown.endswith("compiled 0 kernels\n")
    assert "after" not in run("resumed", "--stop-at", "50")
    assert "resumed at step 40" in run("resumed")
    assert (preheat.folder / "resumed/tuned.onnx").read_bytes() == (preheat.folder / "whole/tuned.onnx").read_bytes()

import re
import subprocess

from support.cli import ROOT


def test_demo_reads_its_samples(tmp_path):
    shown = subprocess.run([ROOT / "examples/demo.sh", tmp_path], stdout=subprocess.PIPE, text=True, check=True).stdout
    assert re.findall(r"(\d) \( ?[\d.]+%\)", shown) == list("3145926870")
    assert "cuda:sm_90" in shown
    assert re.search(r"cold \d+ ms, warm [\d.]+ ms", shown)

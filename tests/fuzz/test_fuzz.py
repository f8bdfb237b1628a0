"""Runs the fuzzer on each target: briefly and always alike, unless these say otherwise.

FUZZ_SEED     the seed of the changes (default: 1)
FUZZ_ROUNDS   how many times the short run's inputs to try (default: 1)
"""

import os
import subprocess

import pytest
from seeds import TARGETS

from support.cli import BUILD

FUZZER = BUILD / "tests/bin/fuzz"
SEED = int(os.environ.get("FUZZ_SEED", 1))
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 1))


@pytest.mark.parametrize("reader", TARGETS)
def test_changed_files_are_read_or_refused(tmp_path, reader):
    make_seeds, count = TARGETS[reader]
    for i, seed in enumerate(make_seeds()):
        (tmp_path / f"{i:04}").write_bytes(seed)
    last = BUILD / f"tests/fuzz/{reader}-{SEED}.input"
    command = [FUZZER, reader, tmp_path, str(SEED), str(count * ROUNDS), last]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        cause = result.stderr or f"no message, and exit status {result.returncode} (-14 is a hang)"
        pytest.fail(
            f"{cause}\nTry that input again:  {FUZZER} {reader} {last}\n"
            f"Repeat the whole run:  make fuzz SEED={SEED} ROUNDS={ROUNDS} ONLY={reader}",
            pytrace=False,
        )
    print(f"\n{reader}: {result.stdout}", end="")
    accepted, _, refused, _ = result.stdout.split()
    assert min(int(accepted), int(refused)) > count * ROUNDS / 50, "the changes reach too little of the reader"

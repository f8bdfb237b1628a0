"""The onnx package's own node tests: each one matches or is refused, and none gives a wrong answer.

NODE_CASES=REGEX runs only the cases whose names match, and saves no results.
"""

import os
import re
from collections import Counter

import pytest

from support.node_suite import CASES, run_cases, save_results

pytestmark = pytest.mark.models

# So that refusing everything cannot pass.
LEAST_MATCHED = 1414


@pytest.mark.parametrize("backend", ["interpreter", "cpu", "cuda"])
def test_each_case_matches_or_is_refused(backend, tmp_path):
    chosen = os.getenv("NODE_CASES", "")
    results = run_cases([case for case in sorted(CASES.iterdir()) if re.search(chosen, case.name)], backend, tmp_path)
    if not chosen:
        save_results(results, backend)
    for result in results:
        if result.outcome != "matched":
            print(f"{result.case}: {result.outcome}: {result.message}")
    counts = Counter(result.outcome for result in results)
    print(f"{backend}: {dict(counts)}")
    wrong = [f"{result.case}: {result.message}" for result in results if result.outcome == "wrong"]
    assert not wrong, "\n".join(wrong)
    assert counts["matched"] >= (1 if chosen else LEAST_MATCHED)


@pytest.mark.parametrize("suite", ["pytorch-converted", "pytorch-operator"])
def test_old_pytorch_exports_match(suite, tmp_path):
    """Most are of opset 6."""
    results = run_cases(sorted((CASES.parent / suite).iterdir()), "interpreter", tmp_path)
    assert results
    assert [result for result in results if result.outcome != "matched"] == []

"""The onnx package's own node tests: each one matches or is refused, and none gives a wrong answer.

NODE_CASES=REGEX runs only the cases whose names match, and saves no results.
"""

import os
import re

import pytest

from support.node_suite import CASES, run_cases, save_results

pytestmark = pytest.mark.models

# So that refusing everything cannot pass.
LEAST_MATCHED = 1059


@pytest.mark.parametrize("backend", ["interpreter", "cpu", "cuda"])
def test_each_case_matches_or_is_refused(backend, tmp_path):
    chosen = os.getenv("NODE_CASES", "")
    results = run_cases([case for case in sorted(CASES.iterdir()) if re.search(chosen, case.name)], backend, tmp_path)
    if not chosen:
        save_results(results, backend)
    matched, refused, wrong = (
        [f"{result.case}: {result.message}" for result in results if result.outcome == outcome]
        for outcome in ("matched", "refused", "wrong")
    )
    print(*refused, f"{backend}: {len(matched)} matched, {len(refused)} refused, {len(wrong)} wrong", sep="\n")
    assert not wrong, "\n".join(wrong)
    assert len(matched) >= (1 if chosen else LEAST_MATCHED)

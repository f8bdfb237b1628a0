#!/usr/bin/env python3
"""Rewrites the operator table of docs/onnx.md from the node tests' results, which `make test-models` saves."""

import json
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/onnx.md"
RESULTS = ROOT / "build/tests/node_suite"
BEGIN, END = "<!-- Written by scripts/operator_table.py -->", "<!-- End of the written part -->"
SEVERAL = "Several, such as a function's expanded body"


def read_run(target: str) -> Any:
    path = RESULTS / f"{target}.json"
    if not path.exists():
        sys.exit(f"{path} is missing; run .venv/bin/python -m pytest tests/compiler/onnx/test_node_suite.py")
    return json.loads(path.read_text())


def count(run: Any, outcome: str | None = None) -> Counter[str]:
    return Counter(case["operator"] or SEVERAL for case in run["results"] if outcome in (None, case["outcome"]))


def lowered_operators() -> set[str]:
    """The names in the importer's rows, for the default domain."""
    sources = "".join(path.read_text() for path in (ROOT / "compiler/onnx").glob("ops_*.cc"))
    rows = "".join(re.findall(r"Operator k\w+Operators\[\] = \{.*?\};\n", sources, re.DOTALL))
    return set(re.findall(r'\{"(\w+)",\s+[^"\s]', rows))


def table(cpu: Any, cuda: Any) -> list[str]:
    cases = count(cpu)
    if (cpu["onnx"], cases) != (cuda["onnx"], count(cuda)):
        sys.exit("the results for the two targets are of different cases; run both again")
    columns = [cases, count(cpu, "matched"), count(cuda, "matched")]
    lines = [
        f"| Operator | Cases in onnx {cpu['onnx']} | Pass on the CPU | Pass on {cuda['cuda']} |",
        "|---|--:|--:|--:|",
        "| **All** | " + " | ".join(f"**{column.total()}**" for column in columns) + " |",
    ]
    for name in sorted(cases, key=lambda name: (name == SEVERAL, name.lower())):
        lines.append(f"| {name} | " + " | ".join(str(column[name]) for column in columns) + " |")
    return [*lines, "", f"Supported, with no case of their own: {', '.join(sorted(lowered_operators() - set(cases)))}."]


def main() -> None:
    cpu, cuda = read_run("cpu"), read_run("cuda")
    if wrong := count(cpu, "wrong") + count(cuda, "wrong"):
        sys.exit(f"these operators gave wrong answers, so fix them first: {', '.join(wrong)}")
    before, rest = PAGE.read_text().split(BEGIN)
    PAGE.write_text(before + "\n".join([BEGIN, "", *table(cpu, cuda), "", END]) + rest.split(END)[1])


if __name__ == "__main__":
    main()

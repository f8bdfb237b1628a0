#!/usr/bin/env bash
# Runs the linters on the whole project, or the C++ linters on the given files.
set -euo pipefail
cd "$(dirname "$0")/.."

if (($#)); then
  files=("$@")
else
  .venv/bin/ruff check .
  .venv/bin/ruff format --check .
  .venv/bin/mypy
  mapfile -t files < <(git ls-files --cached --others --exclude-standard '*.cc' '*.h' '*.cu' '*.cuh' 'examples/c/*.c')
fi

clang-format-19 --dry-run --Werror "${files[@]}"
# clang-tidy reads each source as the build does: in its batch, if it has one.
mapfile -t batches < <(grep -o '"file": ".*/Unity/.*"' build/compile_commands.json | cut -d'"' -f4)
for file in "${files[@]}"; do
  [[ $file != *.cc ]] || grep -lF "\"$(realpath "$file")\"" /dev/null "${batches[@]}" || echo "$file"
done | sort -u |
  xargs -r -P "$(nproc)" -n 1 clang-tidy-22 -p build --quiet 2>&1 | { grep -v 'warnings\? generated\.$' || true; }
echo "lint: clean"

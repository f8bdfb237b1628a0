#!/usr/bin/env bash
# Builds the digit classifier, warm-starts it, and compares that with a cold start. `make demo` runs this.
set -euo pipefail
cd "$(dirname "$0")/.."

PATH=$PWD/build/bin:$PATH
model=examples/digits/digits.onnx
stores=${1:-build/demo}
export PREHEAT_CACHE=$stores/store
rm -rf "$stores/store" "$stores/empty"

step() {
  printf '\n# %s\n$ %s\n' "$1" "${*:2}"
  local start=${EPOCHREALTIME/[.,]/}
  "${@:2}"
  microseconds=$((${EPOCHREALTIME/[.,]/} - start))
}

step "Build it ahead of time, for this CPU and for an H100. No GPU is needed." \
  preheat build "$model" --dim batch=1..16 --target cpu --target cuda:sm_90 --tag digits
step "Load it through the C++ API (examples/digits/classify.cc), and read ten digits." \
  classify digits examples/digits/samples.txt
step "A cold start: the store is empty, so the model is compiled first." \
  preheat run "$model" --dim batch=1..16 --target cpu --random-inputs --cache "$stores/empty"
cold=$microseconds
step "A warm start: the stored program is mapped and run." \
  preheat run "$model" --dim batch=1..16 --target cpu --random-inputs --require-hit
warm=$microseconds

printf '\nOn the CPU, from spawn to exit: cold %d ms, warm %d.%d ms.\n' \
  $((cold / 1000)) $((warm / 1000)) $((warm % 1000 / 100))

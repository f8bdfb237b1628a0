# The entry points. Each one installs what it needs first (scripts/setup.sh).
JOBS ?= $(shell nproc)

.PHONY: all demo generate bench bench-store bench-scale bench-ranks bench-train bench-remote bench-python
.PHONY: tests test test-remote test-install wheel stress test-models fuzz gpu-bundle lint format clean

all:
	@scripts/setup.sh build
	@test -e build/build.ninja || cmake -S . -B build -G Ninja
	@cmake --build build -j $(JOBS)

demo: all
	@examples/demo.sh

# For example: make generate GENERATE="'Name a colour.' --compare"
generate: all
	@scripts/setup.sh models
	@.venv-models/bin/python examples/generate/generate.py $(GENERATE)

# For example: make bench BENCH="--target cuda --precision f16"
bench: all
	@scripts/setup.sh models
	@cmake --build build -j $(JOBS) --target bare_upload decode_steps fma_peak onnxruntime_start
	@.venv-models/bin/python tools/bench/bench.py $(BENCH)

bench-store: all
	@scripts/setup.sh test
	@cmake --build build -j $(JOBS) --target fill_store
	@.venv/bin/python tools/bench/store_bench.py $(BENCH)

bench-python: tests
	@.venv/bin/python tools/bench/python_bench.py $(BENCH)

bench-scale: all
	@scripts/setup.sh test
	@.venv/bin/python tools/bench/scale_bench.py $(BENCH)

bench-ranks: all
	@scripts/setup.sh test
	@.venv/bin/python tools/bench/ranks_bench.py $(BENCH)

bench-train: all
	@scripts/setup.sh models
	@.venv-models/bin/python tools/bench/train_bench.py $(BENCH)

bench-remote: all
	@scripts/setup.sh test remote
	@.venv/bin/python tools/bench/remote_bench.py $(BENCH)

tests:
	@scripts/setup.sh build test
	@cmake -S . -B build -G Ninja -DPREHEAT_TESTS=ON -DPREHEAT_PYTHON=ON -DPython_EXECUTABLE=$(CURDIR)/.venv/bin/python >/dev/null
	@cmake --build build -j $(JOBS)

test: tests
	ctest --test-dir build -j $(JOBS) --output-on-failure --no-tests=error
	.venv/bin/python -m pytest -n $(JOBS) --dist loadfile -m "not models" --ignore tests/remote --ignore tests/install

# Against SeaweedFS, docker-registry and nginx, which the tests start on loopback. It also runs the manual.
test-remote: tests
	@scripts/setup.sh remote
	.venv/bin/python -m pytest tests/remote

# One file in dist/, for this Python, that needs no library but the C and C++ runtimes.
wheel:
	@scripts/setup.sh build wheel
	@scripts/wheel.sh

# Installs the wheel, and the last commit with pip, into new environments.
test-install: wheel
	@scripts/setup.sh test
	.venv/bin/python -m pytest tests/install -m "not models"

# The store's seeded tests and its killed processes, STRESS times as long as in `make test`.
STRESS ?= 20
stress: tests
	PREHEAT_STRESS=$(STRESS) build/tests/bin/cache_faults_test --gtest_brief=1
	PREHEAT_STRESS=$(STRESS) .venv/bin/python -m pytest -s tests/cli/test_cli_stress.py

test-models: tests wheel
	@scripts/setup.sh models
	.venv-models/bin/python -m pytest -m models

# For example: make fuzz SEED=7 ROUNDS=100 ONLY=onnx
fuzz: SEED ?= $(shell date +%s)
fuzz: ROUNDS ?= 20
fuzz: tests
	FUZZ_SEED=$(SEED) FUZZ_ROUNDS=$(ROUNDS) .venv/bin/python -m pytest -s tests/fuzz -k "$(ONLY)"

gpu-bundle: tests
	@scripts/setup.sh bundle
	@cmake --build build -j $(JOBS) --target bare_upload
	@tools/gpu_bundle/assemble.sh

lint: tests
	@scripts/setup.sh lint
	@scripts/lint.sh

format:
	@scripts/setup.sh test lint
	git ls-files -z --cached --others --exclude-standard '*.cc' '*.h' '*.cu' '*.cuh' 'examples/c/*.c' | xargs -0 clang-format-19 -i
	.venv/bin/ruff format .

clean:
	rm -rf build build-wheel dist

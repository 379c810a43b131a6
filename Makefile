PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PYTEST := tests/support/offline $(BIN)/pytest --numprocesses 2 --dist worksteal

# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-quick test-cluster lint format chaos pins

install: $(READY)

$(READY): pyproject.toml pins.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint pins.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint pins.txt --editable ".[dev]"
	touch $@

demo: $(READY)
	$(BIN)/python configs/example_data.py data
	$(BIN)/shardwise run configs/flights.yaml

test: lint
	$(PYTEST) -m "not cluster" $(PYTEST_FLAGS)

# These tests do the workers' part in their own process, so it gets the settings that make workers quick.
# Syncing files would take a fifth of their time, so they write to memory where they can.
test-quick: export GLIBC_TUNABLES = glibc.malloc.hugetlb=1
test-quick: export OPENBLAS_NUM_THREADS = 1
test-quick: export TMPDIR := $(firstword $(wildcard /dev/shm) $(TMPDIR))
test-quick: $(READY)
	$(PYTEST) -m "not slow" -o tmp_path_retention_count=1 $(PYTEST_FLAGS)

test-cluster: $(READY)
	$(PYTEST) -m cluster $(PYTEST_FLAGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

chaos: $(READY)
	$(PYTEST) tests/flows/attempt/test_chaos.py --chaos-seeds 200

pins: $(READY)
	echo uv | $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra dev --output-file pins.txt pyproject.toml -

PYTHON ?= python3
OUT ?= runs/quick
BIN := .venv/bin

.PHONY: demo test slow cuda-checks mpi zoo reference lint peers benchmarks

demo: .venv/with-zoo
	$(BIN)/nnkit-zoo char_lm --corpus python

test: .venv/with-test
	$(BIN)/pytest -q -n auto --maxprocesses 4

slow: .venv/with-test
	$(BIN)/pytest -q -n auto --maxprocesses 4 -m "slow and not peers"

cuda-checks: .venv/with-test .venv/with-cuda-checks
	$(BIN)/pytest -q -n auto --maxprocesses 4 -m cuda

mpi: .venv/with-test .venv/with-mpi .venv/with-cuda-checks
	$(BIN)/pytest -q -m mpi

zoo: .venv/with-zoo
	set -e; for name in $$($(BIN)/nnkit-zoo | awk '/^  /{print $$1}'); do \
		echo "== $$name"; $(BIN)/nnkit-zoo $$name --quick --overwrite --out "$(OUT)/$$name"; \
	done

reference: .venv/with-test
	$(BIN)/python docs/reference.py

lint: .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

peers: .venv/with-test .venv/with-peers
	$(BIN)/pytest -q -m peers

benchmarks: .venv/with-peers .venv/with-zoo
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.survey

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra, so that a target installs only what it needs.
.venv/with-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

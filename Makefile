PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

.PHONY: fuzz test lint bench

# The main job: every kernel on every model, with a new seed.
fuzz: $(READY)
	$(BIN)/kfuzz run --time 20s

test: $(READY)
	$(BIN)/pytest -n auto --kfuzz-seed 1

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python .ci/layers.py

bench: $(READY)
	$(BIN)/pip install --quiet --disable-pip-version-check matplotlib
	$(BIN)/python benchmarks/run.py $(SECTIONS)

$(READY): pyproject.toml
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "kfuzz needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

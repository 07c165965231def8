PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

# For `make nightly`. Every shard needs the same seed, so it is drawn once.
SEED := $(shell date +%s)
SHARDS := 4
TIME := 1m
CORPUS := reports/corpus

.PHONY: fuzz test lint docs bench nightly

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

# Rewrites the tables in docs/ of vendor defects, operators and framework support, and the schema.
docs: $(READY)
	$(BIN)/python docs/defect_tables.py
	$(BIN)/python docs/operator_tables.py
	$(BIN)/kfuzz schema > kfuzz.schema.json

# The steps of .github/workflows/nightly.yml, one shard after another. The merge gives the verdict.
nightly: $(READY)
	for shard in $$(seq $(SHARDS)); do \
	    $(BIN)/kfuzz run --seed $(SEED) --shard $$shard/$(SHARDS) --time $(TIME) \
	        --corpus $(CORPUS) --out reports/nightly-$(SEED)/shard-$$shard | tail -n 1; \
	done
	$(BIN)/kfuzz report reports/nightly-$(SEED)/shard-* --corpus $(CORPUS) --out reports/nightly

# Measures SECTIONS, or every section. Updates benchmarks/results.json and the figures in the docs.
bench: $(READY)
	$(BIN)/pip install --quiet --disable-pip-version-check matplotlib
	$(BIN)/python benchmarks/run.py $(SECTIONS)

$(READY): pyproject.toml
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "kfuzz needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

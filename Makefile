PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCE := obsdk adapters plugins distributions

.PHONY: demo quick test test-all lint bench jaeger docs

demo: $(VENV)/.runtime
	@$(BIN)/obsdk demo

quick: $(VENV)/.dev
	$(BIN)/pytest -m "not (live or extended or slow)" --numprocesses=auto --dist=loadfile $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest -m "not extended" $(ARGS)

test-all: $(VENV)/.dev
	$(BIN)/pytest $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# One at a time with `make bench ONLY=spark_event_log`.
bench: $(VENV)/.dev
	@failed=0; for benchmark in benchmarks/$(or $(ONLY),[a-z]*).py; do \
		echo "== $$benchmark"; $(BIN)/python $$benchmark $(ARGS) || failed=1; \
	done; exit $$failed

jaeger:
	$(PYTHON) scripts/jaeger.py

docs: $(VENV)/.dev
	$(BIN)/python scripts/reference_docs.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "obsdk needs Python 3.11 or later: make PYTHON=python3.11")'
	@echo "Setting up $(VENV), once; this takes a minute. Then \`. $(BIN)/activate\` puts obsdk on your PATH."
	$(PYTHON) -m venv $(VENV)

# An editable install is not compiled, and would be compiled again at each start where Python may not cache it.
$(VENV)/.runtime: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[hadoop]"
	$(BIN)/python -m compileall -q $(SOURCE)
	@touch $@

$(VENV)/.dev: pyproject.toml distributions/obsdk-tensorflow/pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]" --editable distributions/obsdk-tensorflow
	$(BIN)/python -m compileall -q $(SOURCE)
	@touch $@ $(VENV)/.runtime

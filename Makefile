PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint accelerator-check

demo: $(VENV)/installed
	$(BIN)/htsnet train --config offline --out runs/demo

test: $(VENV)/installed
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# It runs in your own environment, which has the JAX for your hardware.
accelerator-check:
	$(PYTHON) benchmarks/accelerator_check.py

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

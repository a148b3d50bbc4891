PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench bench-encoder

demo: .venv/base
	$(BIN)/python examples/demo.py
	$(BIN)/python examples/dmrg.py --sites 20 --bond 128

test: .venv/dev
	$(BIN)/python -m pytest -n 2

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/bench
	$(BIN)/python benchmarks/run.py $(ARGS)

bench-encoder: .venv/bench
	$(BIN)/python benchmarks/encoder.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Each stamp file stands for one set of installed dependencies.
.venv/base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/dev .venv/bench: .venv/%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*,examples,models,webgpu]"
	touch $@

# Each target sets up its own virtual environment, in .venv, the first time that it runs.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo notebook test soak lint bench docs

demo: .venv/demo
	$(BIN)/python examples/crossfade.py

notebook: .venv/jupyterlab
	$(BIN)/jupyter-lab notebooks $(ARGS)

test: .venv/dev
	$(BIN)/pytest -q -n auto --dist worksteal

soak: .venv/dev
	$(BIN)/python -m tests.soak $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/dev
	$(BIN)/python -m benchmarks $(ARGS)

docs: .venv/dev
	$(BIN)/python -m docs.generate_ops

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("mpsarray needs Python 3.11 or later. Name one: make PYTHON=python3.13 ...")'
	$(PYTHON) -m venv .venv

.venv/demo .venv/notebooks .venv/dev: .venv/%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

.venv/jupyterlab: .venv/notebooks
	$(BIN)/python -m pip install --quiet jupyterlab
	touch $@

# Each target sets up its own virtual environment, in .venv, the first time that it runs.
PYTHON ?= python3
BIN := .venv/bin

# A pretended Mac: see tests/mac/sitecustomize.py. `make test` runs a part of the suite on it.
AS_MAC := PYTHONPATH="$(CURDIR)/tests/mac"
MAC_PART := amp compile creation elementwise gpu_pitfalls indexing layers losses nn_attention \
	nn_convolution nn_normalization optim reductions write_costs
ARM64 := PYTHONPATH=.:build/arm64/wheels qemu-aarch64 -L build/arm64 build/arm64/usr/bin/python3

.PHONY: demo notebook notebook-outputs test test-mac libraries check-arm64 soak lint bench docs

demo: .venv/demo
	$(BIN)/python examples/crossfade.py

notebook: .venv/jupyterlab
	$(BIN)/jupyter-lab notebooks $(ARGS)

# Runs the notebooks at full size, and stores their outputs. ARGS may name some.
notebook-outputs: .venv/dev
	$(BIN)/python -m docs.generate_notebooks $(ARGS)

test: .venv/dev
	$(BIN)/pytest -q -n auto --dist worksteal
ifeq ($(shell uname),Linux)
	$(AS_MAC) $(BIN)/pytest -q -n auto $(MAC_PART:%=tests/test_%.py) -k "not numpy"
	$(AS_MAC) $(BIN)/python -m mpsarray check
endif

test-mac: .venv/dev
	$(AS_MAC) $(BIN)/pytest -q -n auto --dist worksteal $(ARGS)

# Other people's libraries under the alias, beside PyTorch. ARGS go to pytest.
libraries: .venv-libraries/installed
	.venv-libraries/bin/pytest -q --noconftest -n 2 --dist loadgroup tests/libraries/test_*.py $(ARGS)

LIBRARIES ?= tests/libraries/requirements.txt
.venv-libraries/installed: pyproject.toml $(LIBRARIES)
	$(PYTHON) -m venv .venv-libraries
	echo '*' > .venv-libraries/.gitignore
	.venv-libraries/bin/python -m pip install --quiet --no-compile --editable ".[libraries]" -r $(LIBRARIES)
	touch $@

# Needs Debian's qemu-user.
check-arm64: build/arm64/installed
	$(ARM64) -m mpsarray check $(ARGS)
	$(ARM64) tests/arm64/casts.py

build/arm64/installed: pyproject.toml tests/arm64/install.sh | $(BIN)/python
	tests/arm64/install.sh build/arm64 $(BIN)/python
	touch $@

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
	$(BIN)/python -m docs.generate_missing
	$(BIN)/python -m docs.generate_libraries

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("mpsarray needs Python 3.11 or later. Name one: make PYTHON=python3.13 ...")'
	$(PYTHON) -m venv .venv

.venv/demo .venv/notebooks .venv/dev: .venv/%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

.venv/jupyterlab: .venv/notebooks
	$(BIN)/python -m pip install --quiet jupyterlab
	touch $@

PYTHON ?= python3
KILLS ?= 5
BIN := .venv/bin

.PHONY: install install-cuda train docs test test-slow test-docs test-long test-crash test-slurm test-ray test-install lint

install: .venv/.installed

.venv/.installed: setup.py constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "einet needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

install-cuda: install
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev,cuda]'

train: install
	$(BIN)/python -m run.train $(FLAGS)

docs: install
	$(BIN)/mkdocs build

# Tests keep both cores busy, so NumPy's own threads would only wait for each other.
test: export OPENBLAS_NUM_THREADS := 1
test-%: export OPENBLAS_NUM_THREADS := 1
# Without bytecode, each command that a test starts would compile einet's source again.
unexport PYTHONDONTWRITEBYTECODE

# `.ci/run` runs these two beside the system tests, which have deadlines and so must come first.
test: install
	nice $(BIN)/python -m pytest --numprocesses 2 --dist loadgroup

test-slow: install
	nice $(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m 'slow and not long'

test-docs: docs
	nice $(BIN)/python -m pytest -m docs

test-long: install
	$(BIN)/python -m pytest --numprocesses 2 -m long

test-crash: install
	KILLS=$(KILLS) $(BIN)/python -m pytest -m crash -rP

test-slurm: install
	bash tests/system/with_slurm.sh $(BIN)/python -m pytest -m slurm

test-ray: install
	bash tests/system/isolated.sh $(BIN)/python -m pytest -m ray

test-install: install
	$(BIN)/python -m pytest -m install

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint setup

demo: setup
	$(BIN)/structclip demo

# Two processes, with one thread each. Files go in order, so that the one with a Ray run starts early.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test: setup
	$(PYTEST)

# Faults, two nodes, serving, packaging and a real download.
test-slow: setup
	$(PYTEST) -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

setup: .venv/installed

.venv/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --upgrade pip
	$(BIN)/pip install --no-compile --editable '.[dev]'
	@# pip compiles on one core. Like pip, pass over the few files that are for another Python.
	$(BIN)/python -m compileall -qq -j 0 -x /tests/ .venv/lib structclip || true
	touch $@

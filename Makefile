PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint install install-test

demo: install
	$(BIN)/geoswift demo

test: install-test
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

lint: install-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

install: .venv/installed
install-test: .venv/installed-test

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	$(BIN)/python -c 'from pipelines.engine.trials.compiling import compile_defaults; compile_defaults()'
	touch $@

.venv/installed-test: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[test]'
	touch .venv/installed $@

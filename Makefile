PYTHON ?= python3
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install

.PHONY: demo docs test cluster-test lint install install-test

demo: install
	$(BIN)/geoswift demo

test: install-test
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

# As root, with iproute2 and micromamba. The hosts reach nothing outside, so all that they install is fetched first.
cluster-test: install-test .venv/seaweedfs .venv/wheels
	.ci/isolate $(BIN)/pytest --capture no --verbose tests/hosts/test_cluster.py

.venv/seaweedfs:
	micromamba create --yes --quiet --prefix $(abspath $@) --override-channels --channel conda-forge seaweedfs

.venv/wheels:
	$(BIN)/pip download --quiet --no-deps --constraint constraints.txt --dest $@ lazy-loader

docs: install-test
	$(BIN)/mkdocs build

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
	$(BIN)/geoswift doctor --compile
	touch $@

.venv/installed-test: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --quiet --constraint constraints.txt --editable '.[test]'
	touch .venv/installed $@

PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# pip compiles nothing below, so Python must keep the bytecode of what it imports, or every command compiles torch anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo notebooks test lint

demo: .venv/installed
	$(BIN)/detect demo --out demo --overwrite

notebooks: .venv/installed-dev demo
	$(BIN)/python notebooks/execute.py

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/installed-dev node_modules/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --no-compile -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --no-compile -e '.[dev]'
	touch $@ .venv/installed

node_modules/installed: package.json
	npm install --no-package-lock --no-audit --no-fund
	touch $@

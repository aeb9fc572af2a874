PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install demo lab test lint docs benchmark

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[test]"
	touch $@

demo: install
	$(BIN)/sfhdask demo

lab: install
	$(BIN)/python -m pip install --quiet --editable ".[jupyter]"
	$(BIN)/jupyter lab notebooks/1_quick_start.ipynb

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 -m "not system"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python -m pip install --quiet --editable ".[docs]"
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs/site . site
	@echo "The manual is site/README.html"

benchmark: install
	$(BIN)/python -m pip install --quiet --editable ".[benchmark]"
	$(BIN)/python -m benchmarks

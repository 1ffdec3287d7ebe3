PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint lowest

demo: .venv/installed
	$(BIN)/harness run quickstart

# Many tests start the command, so its code is compiled once. The slowest files come first by name.
test: .venv/installed
	$(BIN)/python -m compileall -q harness plugins
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lowest:
	$(PYTHON) .ci/lowest

# Unlike pip, it compiles on every core. Some libraries ship files for other versions of Python.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	$(BIN)/python -m compileall -qq -j 0 -x '/tests?/|transformers/models/' .venv/lib || true
	touch $@

PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint

demo: .venv/has-depute
	$(BIN)/depute demo

test: .venv/has-dev
	$(BIN)/pytest -q -n auto -m "not slow"

test-slow: .venv/has-dev
	$(BIN)/pytest -q -n auto -m slow

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/has-depute: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/has-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[dev]"
	touch $@ .venv/has-depute

$(BIN)/pip:
	$(PYTHON) -m venv .venv

PYTHON ?= python3
BIN := .venv/bin

ARM := .venv/arm

.PHONY: demo test test-slow lint arm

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

# A Python for QEMU to run, so that the slow tests can try the Arm kernels.
arm: $(ARM)/has-depute

$(ARM)/has-depute: pyproject.toml .venv/has-dev
	micromamba create -q -y -p $(ARM) -c conda-forge --platform linux-aarch64 python=3.11
	$(BIN)/uv pip install -q --compile-bytecode --target $(ARM)/lib/python3.11/site-packages \
		--python-platform aarch64-manylinux_2_28 --python-version 3.11 -e . pytest
	touch $@

.venv/has-depute: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/has-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[dev]"
	touch $@ .venv/has-depute

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# Each target sets up .venv itself. ARGS goes to the server or to pytest.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-all lint bench

run: .venv/.server
	@$(BIN)/headway serve $(ARGS)

test: .venv/.dev
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow" $(ARGS)

test-all: .venv/.dev
	$(BIN)/pytest $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python -m benchmarks.run $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.server .venv/.dev: .venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable ".[$*]"
	@touch $@

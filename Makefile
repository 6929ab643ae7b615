PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-gpu lint bench

run: .venv/has-run
	$(BIN)/letterpress serve $(ARGS)

test: .venv/has-test
	$(BIN)/pytest $(ARGS)

test-gpu: .venv/has-test
	$(BIN)/pytest -m gpu $(ARGS)

lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

.venv/has-%: pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.$(if $(filter-out run,$*),[$*])'
	touch $@

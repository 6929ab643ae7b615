PYTHON ?= python3
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
BIN := .venv/bin
INSTALL := $(BIN)/pip install --constraint constraints.txt
# The Pythons for which every pinned package has a wheel.
IS_SUPPORTED := -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 14))'

# .venv is made afresh if its first install failed, or if its Python is unsupported or does not run.
VENV_IS_GOOD := test ! -e .venv/unfinished && $(BIN)/python $(IS_SUPPORTED) && $(BIN)/pip --version
NEW_VENV := $(shell ($(VENV_IS_GOOD)) >/dev/null 2>&1 || echo new-venv)

.PHONY: run test test-gpu lint bench new-venv

run: .venv/installed
	$(BIN)/letterpress serve $(ARGS)

test: .venv/has-test
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

test-gpu: .venv/has-test
	$(BIN)/pytest -m gpu $(ARGS)

lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

new-venv:
	@$(PYTHON) $(IS_SUPPORTED) \
		|| { echo "$(PYTHON) is not Python 3.11 to 3.14; name one that is: make PYTHON=python3.12" >&2; exit 1; }
	rm -rf .venv && mkdir .venv && touch .venv/unfinished
	$(PYTHON) -m venv .venv

# On Linux the default index's torch brings gigabytes of CUDA libraries, which are of no use without a driver.
.venv/installed: pyproject.toml constraints.txt $(NEW_VENV)
	@nvidia-smi >/dev/null 2>&1 \
		|| $(INSTALL) --index-url $(TORCH_INDEX) --retries 0 --timeout 10 --no-deps torch \
		|| echo "No CPU build of torch came from $(TORCH_INDEX), so it comes from the default index."
	$(INSTALL) --editable .
	rm -f .venv/unfinished
	touch $@

.venv/has-%: .venv/installed
	$(INSTALL) --editable '.[$*]'
	touch $@

# The Python for which every pinned package has a wheel. orjson and onnxruntime-genai have none for 3.15 yet.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
BIN := .venv/bin
INSTALL := $(BIN)/pip install --constraint constraints.txt
IS_SUPPORTED := -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(PYTHON_VERSION)")'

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
	@$(PYTHON) $(IS_SUPPORTED) 2>/dev/null || { \
		echo "Letterpress needs Python $(PYTHON_VERSION), and $(PYTHON) is missing or is another version."; \
		echo "Install it, such as with 'pyenv install $(PYTHON_VERSION)' or 'brew install python@$(PYTHON_VERSION)'."; \
		echo "Or name the one that you have: make PYTHON=/path/to/python"; \
		exit 1; } >&2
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

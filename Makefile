# Each target installs what it needs into .venv, so Python 3.11 or later and make are enough.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

.PHONY: demo test test-long test-gpu lint format

demo: $(VENV)/has-examples
	$(BIN)/python examples/per_example_gradients.py

test: $(VENV)/has-test
	$(PYTEST) $(ARGS)

# The same tests with many more examples, and every dtype and drawn shapes under jit.
test-long: $(VENV)/has-test
	$(PYTEST) --hypothesis-profile long $(ARGS)

# On a machine with a GPU. It installs nothing: $(PYTHON) must have what docs/gpu.md lists.
test-gpu:
	$(PYTHON) -m tests.cuda.hardware $(ARGS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/has-lint
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@

PYTHON ?= python3
MODELS ?= build/models
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal -ra

# Tests start many processes, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint bench models openapi docs pass-examples lock

demo: .venv/.installed  ## Start the service, submit the examples, and serve until Ctrl-C
	@$(BIN)/python examples/demo.py

test: .venv/.installed  ## Run the tests; ARGS goes to pytest
	$(PYTEST) -m 'not slow' $(ARGS)

test-slow: .venv/.installed  ## Run the rest, which wait for crashes, restarts and builds
	$(PYTEST) -m slow $(ARGS)

lint: .venv/.installed  ## Check style, types and the rules on imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/.installed  ## Time the compiler beside its peers, on the models in MODELS
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements.lock --editable '.[bench]'
	$(BIN)/python benchmarks/speed.py $(MODELS)

models: .venv/.installed  ## Download and export those models, with torch in an environment of its own
	$(PYTHON) -m venv build/exporter
	build/exporter/bin/pip install --quiet --disable-pip-version-check --constraint requirements.lock '.[models]'
	HF_HUB_DISABLE_TELEMETRY=1 ORT_DISABLE_TELEMETRY=1 build/exporter/bin/python benchmarks/get_models.py $(MODELS)

openapi: .venv/.installed  ## Write openapi/openapi.json from the routes
	$(BIN)/python openapi/generate.py

docs: .venv/.installed  ## Write the pages that are generated from the source
	$(BIN)/python docs/generate.py

pass-examples: .venv/.installed  ## Rewrite the `after` files in tests/passes/examples from the `before` files
	$(BIN)/python -m tests.support.pass_examples

lock:  ## Pin what pyproject.toml asks for; needs uv
	uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-annotate \
		--custom-compile-command "make lock" --output-file requirements.lock pyproject.toml

.venv/.installed: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements.lock --editable '.[dev]'
	@touch $@

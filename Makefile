PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable
# pip compiles what it copies, but not an editable install, and Python may be set never to.
COMPILE := $(BIN)/python -m compileall -q service

LOWEST := $(VENV)-lowest
# The tests that depend most on the releases of onnx and ONNX Runtime.
LOWEST_TESTS := $(addprefix tests/engine/,formats/onnx ops runtime shapes rewrite rules/simplify rules/fuse rules/opsets \
	rules/lower verify/onnx targets compress accuracy stages/test_verify.py stages/test_compress.py) tests/test_library.py
PORTABLE := $(addprefix service/graphmill/,engine client.py in_memory.py local.py parts.py)

.PHONY: run test test-lowest lint lint-systems bench docs constraints

run: $(VENV)/installed
	exec $(BIN)/graphmill serve $(ARGS)

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest $(ARGS)

test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/python -m pytest $(LOWEST_TESTS) $(ARGS)

lint: $(VENV)/installed-dev node_modules/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	mkdir -p build
	$(BIN)/python -c 'import json, graphmill.api.app as api; print(json.dumps(api.create_app(None).openapi()))' >build/openapi.json
	npm run --silent lint

# Checks the types as Windows and macOS have them, and that every dependency has a wheel for each system.
lint-systems: $(VENV)/installed-dev
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32 $(PORTABLE)
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin $(PORTABLE)
	.ci/check-dependency-wheels

bench: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

# Writes the reference of the spec and the report, and the schema of graph JSON.
docs: $(VENV)/installed
	$(BIN)/python docs/generate.py

# Pins the newest and the oldest versions that pyproject.toml allows.
constraints: $(VENV)/installed-dev
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --upgrade \
		--no-header --no-annotate --quiet --output-file constraints.txt
	$(BIN)/uv pip compile pyproject.toml --resolution lowest-direct --python-version 3.11 --upgrade \
		--no-header --no-annotate --quiet --output-file constraints-lowest.txt

# Only the checks of the dashboard's JavaScript need Node.
node_modules/installed: package.json package-lock.json
	npm ci --silent --ignore-scripts --no-audit --no-fund
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	$(COMPILE)
	touch $@

$(LOWEST)/installed: pyproject.toml constraints-lowest.txt | $(VENV)/installed-dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --system-certs --python $(LOWEST) --constraint constraints-lowest.txt \
		--editable . $(shell grep -E '^pytest(-xdist)?==' constraints.txt)
	touch $@

$(VENV)/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[$*]'
	$(COMPILE)
	touch $@

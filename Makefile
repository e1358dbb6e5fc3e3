# Each target makes the virtual environment that it needs. An edited source runs interpreted until `make build`.
PYTHON ?= python3
BIN = .venv/bin
INSTALL = $(BIN)/pip install --quiet --editable
BYTECODE = $(BIN)/python -m compileall -q src
SEED ?= 1
JOBS ?= 10000
FAULTS ?= 100

.PHONY: demo test build bench soak wheel-demo clean

demo: .venv/installed
	$(BIN)/xce demo

test: .venv/installed-dev
	$(BIN)/xce --version | grep -q compiled || $(MAKE) build
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n auto

build: $(BIN)/python
	$(INSTALL) . --no-deps
	$(BYTECODE)

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks

soak: .venv/installed-dev
	$(BIN)/python -m tests.soak --seed $(SEED) --jobs $(JOBS) --faults $(FAULTS)

# Builds a wheel from the source distribution, installs it outside the checkout and runs the demo from it.
wheel-demo: .venv/installed-dev
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	$(BIN)/python -m build --outdir "$$scratch" >"$$scratch/build.log" 2>&1 || { cat "$$scratch/build.log"; exit 1; }; \
	$(PYTHON) -m venv "$$scratch/venv"; cd "$$scratch"; venv/bin/pip install --quiet xce-*.whl; \
	venv/bin/xce --version | grep compiled; TMPDIR="$$scratch" venv/bin/xce demo

clean:
	rm -rf .venv build src/*.egg-info src/xce/compiled.txt
	find src -name '*.so' -delete

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml setup.py | $(BIN)/python
	@echo "Installing XCE into .venv; compiling it takes a minute or two"
	$(INSTALL) .
	$(BYTECODE)
	touch $@

.venv/installed-dev: pyproject.toml setup.py | $(BIN)/python
	$(INSTALL) '.[dev]'
	$(BYTECODE)
	touch .venv/installed $@

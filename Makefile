PYTHON ?= python3
WORKERS ?= 3
SEED ?= 1

BIN := .venv/bin
READY := .venv/.ready
PYTEST := $(BIN)/pytest --numprocesses=$(WORKERS) --dist=loadfile
# Proxmox's API schema is under the AGPL and is not shipped here. docs/development.md says where to get it.
SCHEMA := $(if $(PVE_API_SCHEMA_DIR),,and not schema)

.PHONY: demo test quick lint chaos bench test-install test-latest tools

demo: $(READY)
	$(BIN)/tenantry demo

test: tools
	$(if $(SCHEMA),@echo "PVE_API_SCHEMA_DIR is not set: the checks against Proxmox's API schema are left out.")
	$(PYTEST) -m "not install and not chaos $(SCHEMA)"

quick: $(READY)
	$(PYTEST) -m "not engine $(SCHEMA)"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: tools
	CHAOS_SEED=$(SEED) $(BIN)/pytest --numprocesses=2 --verbose -m chaos

bench: tools
	$(BIN)/python -m benchmarks $(ONLY)

test-install: tools
	$(BIN)/pytest --numprocesses=2 -m install

test-latest: tools
	exports="$$($(BIN)/python tests/latest_pulumi/build.py)" && eval "$$exports" && \
		$(PYTEST) tests/journeys -m "engine and not chaos $(SCHEMA)"

tools: $(READY)
	$(BIN)/tenantry tools --sandbox --build
	@# As pip would, also where Python is told to write no bytecode.
	$(BIN)/python -m compileall -q automation components tenantry

$(READY): pyproject.toml requirements.txt requirements-dev.txt
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Tenantry needs Python 3.11 or later. Set PYTHON.")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --requirement requirements-dev.txt --editable .
	touch $@

PYTHON ?= python3
WORKERS ?= 3
SEED ?= 1

BIN := .venv/bin
READY := .venv/.ready
# These are dealt out one at a time, kind by kind, the longest first (tests/support/sandbox_sharing.py).
SLOW_TESTS := CHAOS_SEED=$(SEED) $(BIN)/pytest --numprocesses=$(WORKERS) --maxschedchunk=1 --durations=10
# Proxmox's API schema is under the AGPL and is not shipped here. docs/development.md says where to get it.
SCHEMA := $(if $(PVE_API_SCHEMA_DIR),,and not schema)

# The tests start Python hundreds of times, and without bytecode each start compiles every module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test test-full test-long lint chaos bench test-install test-latest tools venv

demo: $(READY)
	$(BIN)/tenantry demo

quick: $(READY)
	$(if $(SCHEMA),@echo "PVE_API_SCHEMA_DIR is not set: the checks against the sites' API schemas are left out.")
	$(BIN)/pytest --ignore=tests/journeys --numprocesses=2 --dist=worksteal -m "not engine and not browser $(SCHEMA)"

test: quick tools
	$(SLOW_TESTS) -m "(engine or browser) and not long and not chaos $(SCHEMA)"

test-full: quick tools
	$(SLOW_TESTS) -m "(engine or browser) $(SCHEMA)"

test-long: tools
	$(SLOW_TESTS) -m "long and not chaos $(SCHEMA)"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: tools
	$(SLOW_TESTS) --verbose -m chaos

bench: tools
	$(BIN)/python -m benchmarks $(ONLY)

test-install: tools
	$(SLOW_TESTS) -m install

test-latest: tools
	exports="$$($(BIN)/python tests/latest_pulumi/build.py)" && eval "$$exports" && \
		$(SLOW_TESTS) -m "engine and not chaos $(SCHEMA)"

tools: $(READY)
	$(BIN)/tenantry tools --sandbox --build --kind=openstack --kind=kubevirt
	$(BIN)/python -m tests.support.release

venv: $(READY)

$(READY): pyproject.toml requirements.txt requirements-dev.txt
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Tenantry needs Python 3.11 or later. Set PYTHON.")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --requirement requirements-dev.txt --editable .
	touch $@

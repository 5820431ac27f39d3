# Each target installs what it needs into .venv. Extra arguments: make test ARGS="-k mailbox"
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint tests/constraints.txt

.PHONY: demo test test-agents lint bench soak

demo: .venv/.signfor
	@$(BIN)/python -m tests.demo

test: .venv/.group-test
	$(BIN)/python -m pytest $(ARGS)

test-agents: .venv/.group-test
	tests/agents/run $(ARGS)

lint: .venv/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.group-test
	$(BIN)/python -m tests.bench $(ARGS)

soak: .venv/.group-test
	$(BIN)/python -m tests.soak $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "signfor needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.signfor: pyproject.toml tests/constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[nats]'
	@touch $@

# The pip of a fresh Python 3.11 has no --group, so the group is written out as a requirements file.
.venv/.group-%: .venv/.signfor
	@$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["dependency-groups"]["$*"], sep="\n")' > $@.txt
	$(INSTALL) --requirement $@.txt
	@touch $@

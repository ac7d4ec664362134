# Every target does its own set-up. See docs/development.md.
#   PYTHON=python3.12   the interpreter for .venv
#   ARGS='-k cancel'    further arguments for pytest, the benchmarks, the demo or the sandbox
#   SLURM=24.11         another release of Slurm for the tests or the sandbox: 20.11, 22.05, 24.11 or 26.05

BIN := .venv/bin
ON_SLURM := $(if $(SLURM),scripts/with-slurm '$(SLURM)' )
# Tests mostly wait for Slurm, so it takes eight at once to fill two cores. Each worker has a sandbox.
# tests/support/dealing.py gives the groups and the order.
SIDE_BY_SIDE := -n 8 --dist loadgroup --no-loadscope-reorder
export PYTHON

.PHONY: demo test test-long check bench sandbox docs screenshots .venv dev-tools system-packages try-system-packages
# The set-up steps share one virtual environment.
.NOTPARALLEL:

test: dev-tools try-system-packages
	$(ON_SLURM)$(BIN)/python -m pytest $(SIDE_BY_SIDE) -m "not long" $(ARGS)

test-long: dev-tools try-system-packages
	$(ON_SLURM)$(BIN)/python -m pytest $(SIDE_BY_SIDE) -m long $(ARGS)

check: dev-tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict slurmtui
	$(BIN)/lint-imports
	@complex=$$($(BIN)/radon cc --min D --show-complexity slurmtui) && echo "$$complex" && test -z "$$complex"

# The benchmarks install their peers into .venv-peers.
bench: system-packages dev-tools
	@$(BIN)/python -m benchmarks $(ARGS)

demo: .venv
	@$(BIN)/slurmtui demo $(ARGS)

sandbox: system-packages dev-tools
	$(ON_SLURM)$(BIN)/python -m tests.sandbox $(ARGS)

# The reference pages that are written from the code.
docs: .venv
	$(BIN)/python -m scripts.reference

screenshots: dev-tools
	$(BIN)/python -m tests.screenshots

# Only what the app needs to run.
.venv:
	@scripts/bootstrap runtime

dev-tools:
	@scripts/bootstrap dev

system-packages:
	@scripts/system-packages

# Without the packages most tests still run, and pytest reports those that do not.
try-system-packages:
	@scripts/system-packages || echo "Going on without the sandbox's packages."

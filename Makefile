PYTHON ?= python3
DIR ?= assistant
LISTEN ?= 127.0.0.1:50051
WEB ?= 127.0.0.1:3000
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q -n 4
INSTALL := $(BIN)/pip install -q -c constraints.txt

.PHONY: run test test-external install lint bench

run: .venv/.local .venv/.web
	@test -f "$(DIR)/golem.yaml" || $(BIN)/golemd init "$(DIR)" > /dev/null
	@exec $(BIN)/golemd serve --dir "$(DIR)" --listen "$(LISTEN)" --web "$(WEB)"

test: install
	$(PYTEST)

# These need the programs and the model that .ci/run installs.
test-external: install
	PATH="$(CURDIR)/.tools/bin:$$PATH" $(PYTEST) -m external

install: .venv/.dev

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m tests.benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.%: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing golemd[$*] into .venv"
	@$(INSTALL) -e '.[$*]'
	@touch $@

include scripts/generate.mk

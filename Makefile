PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
ACCELERATOR := $(BIN)/python -c 'from paradnn.hardware import host; print(host.accelerator())'

.PHONY: run test lint check-wheel check-accelerator

# Status 1 means that the device could not measure. Unless one was named, the CPU then takes over.
run: $(VENV)/.installed-accelerator
	$(BIN)/paradnn run $(ARGS) || { status=$$?; \
	  [ $$status = 1 ] && [ -z "$(findstring --device,$(ARGS))" ] && [ "$$($(ACCELERATOR))" != None ] || exit $$status; \
	  echo "The accelerator could not be used, for the reason above: measuring the CPU." >&2; \
	  $(BIN)/paradnn run --device cpu $(ARGS); }

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-wheel: $(VENV)/.installed-dev
	$(BIN)/python .ci/check_wheel.py $(PYTHON)

# With the host's own Python and packages: it installs nothing and needs no network.
check-accelerator:
	$(PYTHON) -m paradnn check-accelerator $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "paradnn needs Python 3.11 or newer: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-accelerator: $(VENV)/.installed
	@extra=$$($(ACCELERATOR)); case $$extra in \
	  cuda | tpu) echo "Installing JAX for $$extra."; \
	    $(BIN)/python -m pip install --quiet --editable ".[$$extra]" && touch $@ \
	    || echo "pip could not install JAX for $$extra, so the CPU will be measured." >&2 ;; \
	  *) touch $@ ;; esac

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/.installed

PYTHON ?= python3
MODEL ?= HuggingFaceTB/SmolLM2-360M-Instruct
WORKERS ?= --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt --editable
INSTALLED := .venv/installed
TOOLS := .venv/tools
TORCH := $(if $(TORCH_BACKEND),.venv/torch-$(TORCH_BACKEND))
NODE_SDK := tests/clients/node/node_modules
CORE := $(wildcard src/maskwright/guided/core/*.?pp src/maskwright/engine/cpu/*.?pp)
SOURCES := pyproject.toml constraints.txt CMakeLists.txt $(CORE)

# Without bytecode, each process that a test starts would compile torch and transformers anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install serve test test-fast lint fuzz packaging

install: $(INSTALLED)

serve: $(INSTALLED)
	$(BIN)/maskwright serve $(MODEL) $(ARGS)

test: $(TOOLS) $(if $(shell command -v npm),$(NODE_SDK))
	$(BIN)/pytest $(WORKERS) $(ARGS)

test-fast: $(TOOLS)
	$(BIN)/pytest $(WORKERS) -m 'not slow' $(ARGS)

lint: $(TOOLS)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run -Werror $(CORE)
	$(BIN)/mypy

fuzz: $(TOOLS)
	fuzz/run.sh $(ARGS)

packaging:
	PYTHON=$(PYTHON) .ci/packaging

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The standard torch wheel for Linux brings several GB of CUDA libraries. uv knows where the other builds are.
.venv/torch-%: | $(BIN)/python
	$(BIN)/python -m pip install --constraint constraints.txt uv
	$(BIN)/uv pip install --python $(BIN)/python --constraints constraints.txt --torch-backend $* \
		--reinstall-package torch torch
	rm -f .venv/torch-*
	touch $@

# With what the README's examples use.
$(INSTALLED): $(SOURCES) | $(BIN)/python $(TORCH)
	$(INSTALL) '.[embeddings,extract]' openai
	touch $@

$(TOOLS): $(SOURCES) | $(BIN)/python $(TORCH)
	$(INSTALL) '.[dev]' --no-compile
	touch $@ $(INSTALLED)

$(NODE_SDK): tests/clients/node/package.json
	npm install --prefix $(<D) --no-package-lock --ignore-scripts --no-audit --no-fund
	touch $@

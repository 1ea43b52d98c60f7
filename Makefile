PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PROTO_OUT ?= shared
# An index with the build of torch that you want, such as PyTorch's index of CPU builds.
TORCH_INDEX ?=
# Three workers keep two cores busy, since many tests wait for a process or the disk.
PYTEST := $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

.PHONY: demo test quick lint proto

demo: $(VENV)/installed
	$(BIN)/hashfed demo

test: $(VENV)/installed
	$(PYTEST)

quick: $(VENV)/installed
	$(PYTEST) --quick

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

proto: $(VENV)/installed
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m grpc_tools.protoc -I shared \
		--python_out=$(PROTO_OUT) --grpc_python_out=$(PROTO_OUT) \
		--mypy_out=quiet:$(PROTO_OUT) --mypy_grpc_out=quiet:$(PROTO_OUT) shared/hashfed/wire/broker.proto

$(VENV)/installed: pyproject.toml constraints.txt $(wildcard shared/hashfed/search/kernel/*.[ch])
	@echo "Installing into $(VENV); this takes a few minutes, once."
	$(PYTHON) -m venv $(VENV)
ifneq ($(TORCH_INDEX),)
	$(BIN)/pip install --no-deps --constraint constraints.txt --index-url '$(TORCH_INDEX)' torch
else ifeq ($(shell uname -s),Linux)
	@$(BIN)/pip show --quiet torch 2>/dev/null || printf '%s\n' \
		"Unless pip is set up with a CPU build of torch, it now downloads about 3 GB of CUDA libraries." \
		"Only an NVIDIA GPU uses them. To do without, press Ctrl-C and run make again with" \
		"TORCH_INDEX=URL, where URL is the index of CPU builds in PyTorch's installation guide."
endif
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,media,bench,postgres,simulation]'
	touch $@

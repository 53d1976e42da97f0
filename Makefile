PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(shell find src -name '*.pyx' -o -name '*.pxd')

.PHONY: build demo test test-files test-large test-vision lint bench clean

build: $(VENV)/.built

demo: build
	$(BIN)/onecopy demo

test: build
	$(BIN)/python -m pytest -q

test-files: build
	ONECOPY_DIR=$$(mktemp -d) && export ONECOPY_DIR && trap 'rm -rf "$$ONECOPY_DIR"' EXIT && $(BIN)/python -m pytest -q

test-large: build
	$(BIN)/python -m pytest -q -m large

test-vision: .venv-vision/.installed build
	YOLO_OFFLINE=true YOLO_CONFIG_DIR=$(CURDIR)/.venv-vision .venv-vision/bin/python -m pytest -q tests/vision

lint: build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: build
	$(BIN)/python -m compileall -q src  # as an installed package is
	$(BIN)/python benchmarks/reading.py
	$(BIN)/python benchmarks/building.py
	$(BIN)/python benchmarks/workers.py
	$(BIN)/python benchmarks/windows.py
	$(BIN)/python benchmarks/tree.py
	$(BIN)/python benchmarks/ranks.py
	$(BIN)/python benchmarks/loading.py
	$(BIN)/python benchmarks/batches.py
	$(BIN)/python benchmarks/idle_workers.py
	$(BIN)/python benchmarks/ring.py long
	$(BIN)/python benchmarks/cache.py

clean:
	rm -rf $(VENV) .venv-vision build src/*.egg-info
	find src -name '*.so' -delete

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/.built

.venv-vision/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-vision
	.venv-vision/bin/python -m pip install --quiet --editable ".[vision]"
	touch $@

$(VENV)/.built: $(VENV)/.installed setup.py $(NATIVE)
	@# Installing has just compiled everything; only later edits need another build.
	@if [ -n "$$(find setup.py $(NATIVE) -newer $(VENV)/.installed)" ]; then \
		$(BIN)/python setup.py --quiet build_ext --inplace; fi
	@touch $@

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(shell find src -name '*.pyx' -o -name '*.pxd')
BENCHMARKS := reading building workers exact_reading exact_memory cliffs scaling alternatives windows tree \
	ranks merging recording loading batches gathering orders array_reads idle_workers ring cache projection watching surroundings overhead unchanged

PYTEST = $(BIN)/python -m pytest -q $(PYTEST_OPTIONS)
# Many tests mostly wait, so 3 at once suit even 2 cores.
SUITE = $(PYTEST) -n 3 -m 'not large and not long and not alone' && $(PYTEST) -m alone

.PHONY: build demo lint bench clean fuzz fuzz-csv fuzz-json sanitized soak
.PHONY: test-arm64 test-ecosystem test-gpu test-launchers test-systems
.PHONY: test test-doctor test-files test-install test-kills test-large test-python test-sanitized test-vision

build: $(VENV)/.built

demo: build
	$(BIN)/onecopy demo

lint: build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python .ci/layers.py

test: build
	$(BIN)/python -m compileall -q src tests  # the tests start hundreds of processes
	$(SUITE)

test-files: build
	ONECOPY_DIR=$$(mktemp -d) && export ONECOPY_DIR && trap 'rm -rf "$$ONECOPY_DIR"' EXIT && $(SUITE)

test-large: build
	$(PYTEST) -m large

test-doctor: build
	$(PYTEST) -m long tests/doctor/test_example_problems.py

test-kills: build
	ROUNDS=200 $(PYTEST) -s tests/system/test_interruptions.py -k next_run

soak: build
	$(PYTEST) -s -m long tests/system/test_soak.py

test-gpu: build
	$(PYTEST) -rs tests/system/test_gpu.py

# The guests see this checkout, and throw away what they write.
IN_GUEST = PYTHONPATH=$(CURDIR)/tests tests/system/guests/$(1).sh
MAIN_PATHS = $(BIN)/python tests/system/scripts/main_paths.py /tmp
GUEST_TESTS = $(PYTEST) --timeout=900 -k 'not forkserver and not spawn'

test-systems: build
	$(call IN_GUEST,gvisor) $(MAIN_PATHS) --torch
	$(call IN_GUEST,gvisor) env ONECOPY_DIR=/tmp $(MAIN_PATHS)
	$(call IN_GUEST,gvisor) $(BIN)/onecopy demo --epochs 1
	$(call IN_GUEST,uml) $(MAIN_PATHS) --torch
	$(call IN_GUEST,uml) sh -c 'ONECOPY_DIR=$$NFS_FOLDER $(MAIN_PATHS)'
	$(call IN_GUEST,uml) $(GUEST_TESTS) tests/shm/test_limits.py tests/shm/test_namespaces.py
	UML_SUITE=bullseye $(call IN_GUEST,uml) $(MAIN_PATHS)

test-launchers: $(VENV)/.test-launchers build
	bash -c '. tests/system/guests/debian.sh && need iproute2 slurmctld slurmd slurm-client munge openmpi-bin mpich'
	$(PYTEST) -m long tests/launch/test_cluster_launchers.py

test-arm64:
	tests/system/guests/arm64.sh

test-install: build
	$(PYTEST) -m long tests/system/test_install.py

test-vision: .venv-vision/.installed build
	YOLO_OFFLINE=true YOLO_CONFIG_DIR=$(CURDIR)/.venv-vision .venv-vision/bin/python -m pytest -q tests/vision

test-ecosystem: .venv-ecosystem/.installed build
	.venv-ecosystem/bin/python -m compileall -q src  # as an installed package is
	.venv-ecosystem/bin/python -m pytest -q $(PYTEST_OPTIONS) tests/ecosystem
	PYTHONPATH=tests .venv-ecosystem/bin/python -m ecosystem.table

# An installed copy under PYTHON, without torch. Or with TORCH=2.6.0, the whole suite on that release.
test-python: BIN = build/env-$(notdir $(PYTHON))$(TORCH)/bin
test-python: PYTEST_OPTIONS += $(if $(TORCH),,--skip-missing)
test-python:
	$(PYTHON) -m venv $(BIN)/..
	$(BIN)/python -m pip install --quiet $(if $(TORCH),torch==$(TORCH) ".[test-torch]",".[test]")
	$(SUITE)

# The runtimes of the sanitizers and of libFuzzer come with atheris. Any process's report fails the target.
SANITIZED = PYTHONPATH=$(CURDIR)/build/sanitized/lib:$(CURDIR)/tests PYTHONMALLOC=malloc \
	LD_PRELOAD="$$($(BIN)/python -c 'import atheris; print(atheris.path())')/asan_with_fuzzer.so libstdc++.so.6" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:quarantine_size_mb=32$(ASAN_LOG)
FUZZ_SECONDS ?= 1200
FUZZING = -artifact_prefix=build/ -max_total_time=$(FUZZ_SECONDS) -timeout=10 -malloc_limit_mb=256 -rss_limit_mb=2048

# Cython's own code adds zero to null pointers, which that one check would report.
sanitized: $(VENV)/.fuzz build
	CC=clang LDSHARED="clang -shared" \
	CFLAGS="-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize=pointer-overflow -fno-sanitize-recover=all" \
	$(BIN)/python setup.py --quiet build --build-base build/sanitized --build-lib build/sanitized/lib

fuzz: sanitized
	$(SANITIZED) $(BIN)/python tests/format/scripts/fuzz.py build/corpus $(FUZZING) -max_len=16384

fuzz-json fuzz-csv: fuzz-%: sanitized
	$(SANITIZED) $(BIN)/python tests/files/scripts/fuzz_text.py $* build/corpus-$* $(FUZZING) -max_len=4096

test-sanitized: ASAN_LOG = :log_path=$(CURDIR)/build/sanitized/report
test-sanitized: sanitized
	rm -f build/sanitized/report.*
	$(SANITIZED) $(PYTEST) -n 2 -m 'not large and not long and not alone and not measures'
	! grep -s -A30 -E 'ERROR: |runtime error' build/sanitized/report.*

bench: $(VENV)/.bench build
	$(BIN)/python -m compileall -q src  # as an installed package is
	set -e; for name in $(BENCHMARKS); do echo; echo "## $$name"; $(BIN)/python benchmarks/$$name.py; done

clean:
	rm -rf $(VENV) .venv-ecosystem .venv-vision build src/*.egg-info
	find src -name '*.so' -delete

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/.built

$(VENV)/.bench $(VENV)/.fuzz $(VENV)/.test-launchers: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable ".[dev,$(subst .,,$(@F))]"
	touch $@

.venv-ecosystem/.installed .venv-vision/.installed: .venv-%/.installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@

$(VENV)/.built: $(VENV)/.installed setup.py $(NATIVE)
	@# Installing has just compiled everything; only later edits need another build.
	@if [ -n "$$(find setup.py $(NATIVE) -newer $(VENV)/.installed)" ]; then \
		$(BIN)/python setup.py --quiet build_ext --inplace; fi
	@touch $@

# Every target sets up what it needs in .venv and .tools, from Go, a C compiler and Python.

PYTHON ?= python3
# The file or the data set that `make demo` trains on.
DATA ?= digits
# Extra arguments for `rhgnn train` (make demo) or `python -m benchmarks peers` (make bench).
ARGS ?=

BIN := .venv/bin
INSTALLED := .venv/.installed
LIBRARY := python/rhgnn/_native/librhgnn.so
GOLANGCI_VERSION := 2.12.2
GOLANGCI_HOME := .tools/golangci-lint-$(GOLANGCI_VERSION)
GOLANGCI := $(GOLANGCI_HOME)/bin/golangci-lint
DGL := .tools/dgl

.PHONY: lib abi toolchain setup demo test test-go test-python lint lint-go lint-python format \
	bench bench-report dgl clean
.DELETE_ON_ERROR:
# Modules are compiled on their first import. Compiling all that is installed takes far longer.
unexport PYTHONDONTWRITEBYTECODE

lib: toolchain
	CGO_ENABLED=1 go build -trimpath -buildvcs=false -buildmode=c-shared -o $(LIBRARY) ./pybind
	@rm -f $(LIBRARY:.so=.h)

# The Python side of the C ABI. `make test` fails while it is stale.
abi: toolchain
	go run ./pybind/generate

# Checked up front, so that nobody waits for torch to download before learning of it.
toolchain:
	@command -v go >/dev/null || { \
		echo "Go is not on PATH. Install Go 1.24 or later from https://go.dev/dl/." >&2; exit 1; }
	@set -- $$(go env CC); command -v "$$1" >/dev/null || { \
		echo "The C compiler '$$1' was not found. Install gcc or clang, or set CC." >&2; exit 1; }

setup: $(INSTALLED) $(GOLANGCI)

$(INSTALLED): pyproject.toml | toolchain
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --progress-bar off --no-compile -e ".[dev]"
	@touch $@

# Compiling it takes minutes, so conda-forge's build is tried first. That has to come from the
# same release of Go as the one here, whose standard library it reads.
$(GOLANGCI): | toolchain
	{ command -v micromamba >/dev/null \
		&& micromamba create -y -q -p "$(abspath $(GOLANGCI_HOME))" --override-channels -c conda-forge \
			golangci-lint=$(GOLANGCI_VERSION) \
		&& "$@" version | grep -F "built with $$(go env GOVERSION | cut -d. -f1,2)."; } \
	|| { rm -rf "$(GOLANGCI_HOME)"; GOBIN="$(abspath $(@D))" go install \
		github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_VERSION); }

demo: $(INSTALLED) lib
	$(BIN)/rhgnn train "$(DATA)" $(ARGS)

test: test-go test-python

# The arm64 pass proves that the plain Go kernels build without the x86 assembly.
test-go: toolchain
	CGO_ENABLED=1 go test -race ./...
	GOARCH=arm64 CGO_ENABLED=0 go build ./gocore/...
	GOARCH=arm64 CGO_ENABLED=0 go vet ./gocore/...

# Two workers share the cores, so their OpenMP threads should sleep rather than spin.
PYTEST = OMP_WAIT_POLICY=passive $(1)/python -m pytest -n 2 --dist loadfile

test-python: $(INSTALLED) lib
	$(call PYTEST,$(BIN))

lint: lint-python lint-go

lint-python: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Its cache names files by their absolute paths, so clones must not share one.
lint-go: $(GOLANGCI)
	GOLANGCI_LINT_CACHE="$(abspath build/golangci-cache)" $(GOLANGCI) run ./...

format: $(INSTALLED) $(GOLANGCI)
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .
	$(GOLANGCI) fmt ./...

# With ARGS, only the main benchmark runs: the drop-in one has options of its own.
bench: $(INSTALLED) lib dgl
	PYTHONPATH=python $(BIN)/python -m benchmarks peers $(ARGS)
	$(if $(ARGS),,PYTHONPATH=python $(BIN)/python -m benchmarks dropin)

# Writes the last `make bench` into docs/internals/benchmarks.md, and draws docs/speed.png.
bench-report: $(INSTALLED)
	PYTHONPATH=python $(BIN)/python -m benchmarks report

# DGL needs an older torch, so it gets an environment of its own. It imports torchdata's
# datapipes (gone in 0.10), pydantic, pandas and PyYAML without declaring them. Without this
# environment the benchmark lists DGL as not run.
dgl:
	@test -x $(DGL)/bin/python || if command -v micromamba >/dev/null; then \
		micromamba create -y -q -p "$(abspath $(DGL))" --override-channels -c conda-forge \
			python=3.11 dgl=2.3.0 'pytorch=*=cpu*' 'libblas=*=*mkl' 'torchdata<0.10' \
			pydantic pandas pyyaml \
		|| { rm -rf $(DGL); echo "DGL could not be installed, and will not be measured." >&2; }; \
	else echo "micromamba is not on PATH, so DGL will not be measured." >&2; fi

# The targets of one area each. They may add to setup, test and lint.
include $(wildcard make/*.mk)

clean:
	rm -rf build dist out python/*.egg-info $(LIBRARY)

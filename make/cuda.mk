# The CUDA kernels: their PTX, their tests without a GPU, and the targets for a machine with one.

# The oldest CUDA 12, since a driver refuses PTX that is newer than itself.
CUDA_VERSION := 12.0.140
CUDA_TOOLS := .tools/cuda-$(CUDA_VERSION)
# The Python of test-gpu and bench-gpu, which install and build nothing.
GPU_PYTHON ?= $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))

KERNEL_SOURCES := $(wildcard kernels/*.cu kernels/*.h kernels/standin/*)
STANDIN := build/standin/libcuda.so
CHECKED_STANDIN := build/standin/libcuda-sanitized.so
STANDIN_CC = $(CC) -std=gnu11 -O2 -g -Wall -Wno-parentheses -shared -fPIC -fvisibility=hidden \
	-fno-strict-aliasing -pthread -x c kernels/rhgnn.cu kernels/standin/block.c kernels/standin/driver.c
# AddressSanitizer would need to be told of each switch between fibers to follow their stacks.
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all --param asan-stack=0

.PHONY: ptx test-cuda test-ptx test-kernels test-kit gpu-kit test-gpu bench-gpu prebuilt

test: test-cuda
test-cuda: test-ptx test-kernels test-kit
test-python: $(STANDIN)

$(CUDA_TOOLS): | $(INSTALLED)
	rm -rf $@.part
	$(BIN)/python -m pip install --progress-bar off --no-deps --target $@.part \
		nvidia-cuda-nvrtc-cu12==$(CUDA_VERSION) nvidia-cuda-nvcc-cu12==$(CUDA_VERSION)
	mv $@.part $@

ptx: $(CUDA_TOOLS)
	$(BIN)/python kernels/ptx.py build $(CUDA_TOOLS)

# NVIDIA publishes these tools for x86-64 Linux only.
ifeq ($(shell uname -sm),Linux x86_64)
setup: $(CUDA_TOOLS)
test-ptx: $(CUDA_TOOLS)
	$(BIN)/python kernels/ptx.py check $(CUDA_TOOLS)
else
test-ptx:
	@echo "The PTX is not checked, as NVRTC $(CUDA_VERSION) does not run on this platform." >&2
endif

$(STANDIN): $(KERNEL_SOURCES)
	@mkdir -p $(@D)
	$(STANDIN_CC) -o $@ -lm

$(CHECKED_STANDIN): $(KERNEL_SOURCES)
	@mkdir -p $(@D)
	$(STANDIN_CC) $(SANITIZERS) -o $@ -lm

STANDIN_TESTS = RHGNN_STANDIN="$(abspath $<)" CGO_ENABLED=1 go test $(1) ./gocore -count=1 -run Standin \
	-rapid.checks=200 -rapid.nofailfile
ASAN := $(if $(findstring clang,$(shell $(CC) --version 2>&1)),,$(wildcard $(shell $(CC) -print-file-name=libasan.so 2>/dev/null)))

# The sanitizer's runtime has to be the first library in the process.
ifneq ($(ASAN),)
test-kernels: $(CHECKED_STANDIN) toolchain
	$(call STANDIN_TESTS,-exec "env ASAN_OPTIONS=detect_leaks=0 LD_PRELOAD=$(ASAN)")
else
test-kernels: $(STANDIN) toolchain
	@echo "The kernels run without AddressSanitizer, which needs gcc and its libasan." >&2
	$(STANDIN_TESTS)
endif

# The folder of .npz hypergraphs that the kit takes along, if there is one.
GPU_DATA ?= ../shared/data
# The same for a file of plain torch models, as `python -m benchmarks capture` reads it.
GPU_PROGRAMS ?= ../shared/idioms.py

gpu-kit: lib $(STANDIN)
	$(PYTHON) python/benchmarks/gpu_kit.py --pack "$(GPU_DATA)" --programs "$(GPU_PROGRAMS)" out/gpu-kit

test-kit: gpu-kit $(INSTALLED)
	PYTHON="$(abspath $(BIN))/python" out/gpu-kit/run --rehearse out/gpu-rehearsal

prebuilt:
	@test -f $(LIBRARY) || { \
		echo "$(LIBRARY) is missing. Run 'make lib' where there is Go, and copy it here." >&2; exit 1; }

test-gpu: prebuilt
	PYTHONPATH=python $(GPU_PYTHON) -m rhgnn doctor
	RHGNN_TEST_GPU=1 PYTHONPATH=python:python/tests $(GPU_PYTHON) -m pytest --noconftest \
		-p support.on_a_gpu python/tests/device

bench-gpu: prebuilt
	PYTHONPATH=python $(GPU_PYTHON) -m benchmarks gpu $(ARGS)

// A stand-in for libcuda, for tests: it runs the kernels' sources on the host, and refuses what the
// driver would. It has no call that copies or waits, so the library can make none.
// Device memory is host memory. The standin_* functions are the tests' controls.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "block.h"

#define EXPORT __attribute__((visibility("default")))

enum {
    INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201, INVALID_PTX = 218, INVALID_HANDLE = 400, NOT_FOUND = 500,
    LAUNCH_FAILED = 719, CAPTURE_INVALIDATED = 901,
};
enum { DEVICES = 2, KERNELS = 64, MOST_SHARED = 48 << 10 };

typedef struct { const char *name; void (*run)(const void *); size_t size; } Kernel;
typedef struct Device Device;
typedef struct { Device *device; Kernel *kernel; } Function;
// A device is also its primary context, and its one module.
struct Device { int processors; char *ptx; Function functions[KERNELS]; };

// A launch that waits in a stream.
typedef struct Work {
    struct Work *next;
    u64 stream;
    Kernel *kernel;
    Index grid;
    u32 shared;
    void *data;
} Work;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Kernel kernels[KERNELS];
static Device devices[DEVICES] = {{.processors = 2}, {.processors = 132}};
static __thread Device *contexts[8];
static __thread int depth;
static Work *queue;
static int enrolled, initialised, backwards, deferring, failure, faulted;
static char failing[64], skipped[64];
static void (*watcher)(const void *memory, u32 bytes);
static i64 launches, widest_shared;

void enrol(const char *name, void (*run)(const void *), size_t size) {
    kernels[enrolled++] = (Kernel){name, run, size};
}

static int fails(const char *call) { return strcmp(call, failing) ? 0 : failure; }

static void perform(Work *work) {
    const Index grid = work->grid;
    for (u64 b = 0, blocks = (u64)grid.x * grid.y * grid.z; b < blocks && !faulted; b++) {
        const u64 at = backwards ? blocks - 1 - b : b;
        blockIdx = (Index){at % grid.x, at / grid.x % grid.y, at / grid.x / grid.y};
        // Of the exact size for the sanitizer, and full of NaNs for a read that comes too soon.
        block_memory = work->shared ? memset(malloc(work->shared), 0xFF, work->shared) : NULL;
        const char *fault = run_block(work->kernel->run, work->data, backwards);
        if (watcher) watcher(block_memory, work->shared);
        free(block_memory);
        if (fault) faulted = fprintf(stderr, "kernel %s: %s\n", work->kernel->name, fault);
    }
}

static int drain(u64 stream) {
    for (Work **link = &queue, *work; (work = *link);) {
        if (work->stream != stream) {
            link = &work->next;
            continue;
        }
        perform(work);
        *link = work->next;
        free(work->data);
        free(work);
    }
    return faulted ? LAUNCH_FAILED : 0;
}

static int submit(Work work, const void *data) {
    pthread_mutex_lock(&lock);
    Work **link = &queue;
    while (*link) link = &(*link)->next;
    work.data = memcpy(malloc(work.kernel->size), data, work.kernel->size);
    *link = memcpy(malloc(sizeof work), &work, sizeof work);
    launches++;
    if (work.shared > widest_shared) widest_shared = work.shared;
    int status = deferring ? 0 : drain(work.stream);
    pthread_mutex_unlock(&lock);
    return status;
}

EXPORT int standin_finish(u64 stream) {
    pthread_mutex_lock(&lock);
    int status = drain(stream);
    pthread_mutex_unlock(&lock);
    return status;
}

// With `defer`, work runs only when its own stream is waited for, as late as a device may run it.
EXPORT void standin_reset(int reverse, int defer) {
    backwards = reverse, deferring = defer, watcher = NULL;
    failure = faulted = launches = widest_shared = skipped[0] = 0;
}

// Makes every later call of this name return the status.
EXPORT void standin_fail(const char *call, int status) {
    snprintf(failing, sizeof failing, "%s", call);
    failure = status;
}

// Makes a kernel do nothing, as a miscompiled one might.
EXPORT void standin_skip(const char *kernel) { snprintf(skipped, sizeof skipped, "%s", kernel); }

// Shows a function what each block has left in its shared memory.
EXPORT void standin_watch(void (*function)(const void *, u32)) { watcher = function; }

EXPORT i64 standin_launches(void) { return launches; }
EXPORT i64 standin_shared_bytes(void) { return widest_shared; }
EXPORT i64 standin_contexts(void) { return depth; }

EXPORT int cuInit(unsigned flags) {
    initialised = !flags;
    return fails("cuInit");
}

EXPORT int cuDriverGetVersion(int *version) {
    *version = 12000;
    return 0;
}

EXPORT int cuGetErrorName(int status, const char **name) {
    *name = status == OUT_OF_MEMORY   ? "CUDA_ERROR_OUT_OF_MEMORY"
            : status == INVALID_PTX   ? "CUDA_ERROR_INVALID_PTX"
            : status == LAUNCH_FAILED ? "CUDA_ERROR_LAUNCH_FAILED"
            : status == CAPTURE_INVALIDATED ? "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"
                                      : NULL;
    return *name ? 0 : INVALID_VALUE;
}

// A handle differs from its ordinal, so that one is not taken for the other.
EXPORT int cuDeviceGet(int *handle, int ordinal) {
    *handle = ordinal + 100;
    return !initialised ? NOT_INITIALIZED : ordinal < 0 || ordinal >= DEVICES ? INVALID_DEVICE : 0;
}

EXPORT int cuDeviceGetAttribute(int *value, int attribute, int handle) {
    if (handle < 100 || attribute != 16) return INVALID_VALUE;
    *value = devices[handle - 100].processors;
    return 0;
}

EXPORT int cuDevicePrimaryCtxRetain(Device **context, int handle) {
    if (handle < 100) return INVALID_DEVICE;
    *context = &devices[handle - 100];
    return 0;
}

EXPORT int cuCtxPushCurrent_v2(Device *context) {
    if (!context || depth == 8) return INVALID_CONTEXT;
    contexts[depth++] = context;
    return 0;
}

EXPORT int cuCtxPopCurrent_v2(Device **context) {
    if (!depth) return INVALID_CONTEXT;
    *context = contexts[--depth];
    return 0;
}

EXPORT int cuModuleLoadData(Device **module, const char *image) {
    if (!depth) return INVALID_CONTEXT;
    if (!strstr(image, "\n.version ")) return INVALID_PTX;
    *module = contexts[depth - 1];
    free((*module)->ptx);
    (*module)->ptx = strdup(image);
    return fails("cuModuleLoadData");
}

// The PTX must have the kernel too, with arguments of the size that they have here.
EXPORT int cuModuleGetFunction(Function **function, Device *module, const char *name) {
    for (int k = 0; k < enrolled; k++) {
        char parameter[128];
        snprintf(parameter, sizeof parameter, ".b8 %s_param_0[%zu]", name, kernels[k].size);
        if (strcmp(name, kernels[k].name) || !strstr(module->ptx, parameter)) continue;
        module->functions[k] = (Function){module, &kernels[k]};
        *function = &module->functions[k];
        return 0;
    }
    return NOT_FOUND;
}

EXPORT int cuLaunchKernel(Function *function, u32 blocks, u32 grid_y, u32 grid_z, u32 threads,
                          u32 block_y, u32 block_z, u32 shared, u64 stream, void **parameters,
                          void **extra) {
    if (!depth) return INVALID_CONTEXT;
    if (!function || function->device != contexts[depth - 1]) return INVALID_HANDLE;
    if (!blocks || blocks >> 31 || threads != THREADS || shared > MOST_SHARED || extra ||
        grid_y - 1 >= 65535 || grid_z - 1 >= 65535 || block_y != 1 || block_z != 1) {
        return INVALID_VALUE;
    }
    Kernel *kernel = function->kernel;
    if (fails("cuLaunchKernel") || !strcmp(kernel->name, skipped)) return fails("cuLaunchKernel");
    Work work = {NULL, stream, kernel, {blocks, grid_y, grid_z}, shared};
    return submit(work, parameters[0]);
}

// The host memory that is pinned.
typedef struct Pinned { struct Pinned *next; char *begin, *end; } Pinned;
static Pinned *pinned;

// The link to the first range that overlaps these bytes, or else the last link.
static Pinned **overlap(char *begin, size_t bytes) {
    Pinned **link = &pinned;
    while (*link && !(begin < (*link)->end && (*link)->begin < begin + bytes)) link = &(*link)->next;
    return link;
}

EXPORT i64 standin_pinned(void) {
    i64 bytes = 0;
    pthread_mutex_lock(&lock);
    for (Pinned *range = pinned; range; range = range->next) bytes += range->end - range->begin;
    pthread_mutex_unlock(&lock);
    return bytes;
}

EXPORT int cuMemHostRegister_v2(char *host, size_t bytes, unsigned flags) {
    enum { DEVICEMAP = 2, ALREADY_REGISTERED = 712 };
    if (!depth) return INVALID_CONTEXT;
    if (!host || !bytes || !(flags & DEVICEMAP)) return INVALID_VALUE;
    pthread_mutex_lock(&lock);
    Pinned **link = overlap(host, bytes);
    const int status = *link ? ALREADY_REGISTERED : fails("cuMemHostRegister");
    if (!status) *link = memcpy(malloc(sizeof **link), &(Pinned){NULL, host, host + bytes}, sizeof **link);
    pthread_mutex_unlock(&lock);
    return status;
}

// A failure stands for a device that sees the memory at another address.
EXPORT int cuMemHostGetDevicePointer_v2(char **seen, char *host, unsigned flags) {
    *seen = host + fails("cuMemHostGetDevicePointer");
    return !depth ? INVALID_CONTEXT : flags ? INVALID_VALUE : 0;
}

EXPORT int cuMemHostUnregister(char *host) {
    enum { NOT_REGISTERED = 713 };
    if (!depth) return INVALID_CONTEXT;
    pthread_mutex_lock(&lock);
    Pinned **link = overlap(host, 1), *range = *link;
    const int status = range && range->begin == host ? fails("cuMemHostUnregister") : NOT_REGISTERED;
    if (!status) *link = range->next, free(range);
    pthread_mutex_unlock(&lock);
    return status;
}

//go:build cgo

package cuda

/*
#cgo linux LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

// The driver's functions that are used, in the order of names below. Its handles
// cross into Go as integers, since they are not Go's to follow.
typedef struct {
	int (*init)(unsigned);
	int (*version)(int *);
	int (*error_name)(int, const char **);
	int (*device)(int *, int);
	int (*attribute)(int *, int, int);
	int (*retain)(uintptr_t *, int);
	int (*push)(uintptr_t);
	int (*pop)(uintptr_t *);
	int (*load)(uintptr_t *, const void *);
	int (*function)(uintptr_t *, uintptr_t, const char *);
	int (*launch)(uintptr_t, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, uintptr_t, void **, void **);
	int (*pin)(uintptr_t, size_t, unsigned);
	int (*pinned_at)(uint64_t *, uintptr_t, unsigned);
	int (*unpin)(uintptr_t);
} api;

static const char *bind_api(api *cu, const char *path) {
	static const char *names[] = {
		"cuInit", "cuDriverGetVersion", "cuGetErrorName", "cuDeviceGet", "cuDeviceGetAttribute",
		"cuDevicePrimaryCtxRetain", "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuModuleLoadData",
		"cuModuleGetFunction", "cuLaunchKernel",
		"cuMemHostRegister_v2", "cuMemHostGetDevicePointer_v2", "cuMemHostUnregister",
	};
	void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	if (!library) return dlerror();
	for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
		if (!(((void **)cu)[i] = dlsym(library, names[i]))) return dlerror();
	}
	return NULL;
}

static const char *error_name(api *cu, int status) {
	const char *name = NULL;
	return cu->error_name(status, &name) ? NULL : name;
}

static int attach(api *cu, int ordinal, int *version, int *processors, uintptr_t *context) {
	enum { MULTIPROCESSOR_COUNT = 16 };
	int device, status = cu->init(0);
	if (!status) status = cu->version(version);
	if (!status) status = cu->device(&device, ordinal);
	if (!status) status = cu->attribute(processors, MULTIPROCESSOR_COUNT, device);
	return status ? status : cu->retain(context, device);
}

// A context is current on one thread of the system's, and a goroutine may change
// threads between calls. So each of the calls below enters the context and leaves
// it, which also leaves torch's current device as it was.
static int leave(api *cu, int status) {
	uintptr_t left;
	int popped = cu->pop(&left);
	return status ? status : popped;
}

static int load(api *cu, uintptr_t context, const char *ptx, uintptr_t *module) {
	int status = cu->push(context);
	return status ? status : leave(cu, cu->load(module, ptx));
}

static int find(api *cu, uintptr_t context, uintptr_t module, const char *name, uintptr_t *function) {
	int status = cu->push(context);
	return status ? status : leave(cu, cu->function(function, module, name));
}

static int launch(api *cu, uintptr_t context, uintptr_t stream, uintptr_t function,
		unsigned x, unsigned y, unsigned z, unsigned threads, unsigned shared, void *arguments) {
	int status = cu->push(context);
	if (status) return status;
	return leave(cu, cu->launch(function, x, y, z, threads, 1, 1, shared, stream, &arguments, NULL));
}

// On some systems a device sees pinned memory at another address, which no launch allows for.
static int pin(api *cu, uintptr_t context, uintptr_t host, size_t bytes, int inherited) {
	enum { PORTABLE = 1, DEVICEMAP = 2, NOT_SUPPORTED = 801 };
	uint64_t seen = 0;
	int status = cu->push(context);
	if (status) return status;
	if (!(status = cu->pin(host, bytes, PORTABLE | DEVICEMAP)) && (cu->pinned_at(&seen, host, 0) || seen != host)) {
		cu->unpin(host);
		status = NOT_SUPPORTED;
	}
#ifdef MADV_WIPEONFORK
	if (!status) madvise((void *)host, bytes, inherited ? MADV_DOFORK : MADV_WIPEONFORK);
#endif
	return leave(cu, status);
}

static int unpin(api *cu, uintptr_t context, uintptr_t host) {
	int status = cu->push(context);
	return status ? status : leave(cu, cu->unpin(host));
}
*/
import "C"

import (
	"fmt"
	"runtime"
	"unsafe"
)

// driver is libcuda, and one device's primary context, which torch uses too. Both
// last as long as the process.
type driver struct {
	cu              *C.api
	context, module C.uintptr_t
}

func (d *driver) check(step string, status C.int) error {
	kind := ErrDriver
	switch status {
	case 0:
		return nil
	case 2:
		kind = ErrMemory
	case 214, 220, 226, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 721, 911:
		// Faults of the hardware or of any kernel, after which every call in the context fails.
		kind = ErrContext
	case 900, 901, 902, 903, 904, 905, 906, 907, 908:
		// Those of a stream's capture, which end with it.
		kind = ErrContext
	}
	return fmt.Errorf("%w while %s: %s (%d)", kind, step, C.GoString(C.error_name(d.cu, status)), status)
}

func (d *driver) open(path string, ordinal int, ptx string) (version, processors int, err error) {
	name, text := C.CString(path), C.CString(ptx)
	defer C.free(unsafe.Pointer(name))
	defer C.free(unsafe.Pointer(text))
	// dlerror's text belongs to the thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	d.cu = new(C.api)
	if message := C.bind_api(d.cu, name); message != nil {
		return 0, 0, fmt.Errorf("%w while loading: %s", ErrDriver, C.GoString(message))
	}
	var v, p C.int
	var context, module C.uintptr_t
	if err = d.check("opening the device", C.attach(d.cu, C.int(ordinal), &v, &p, &context)); err == nil {
		err = d.check("compiling the kernels", C.load(d.cu, context, text, &module))
	}
	d.context, d.module = context, module
	return int(v), int(p), err
}

func (d *driver) find(kernel string) (uintptr, error) {
	name := C.CString(kernel)
	defer C.free(unsafe.Pointer(name))
	var function C.uintptr_t
	err := d.check("loading "+kernel, C.find(d.cu, d.context, d.module, name, &function))
	return uintptr(function), err
}

func (d *driver) launch(stream, function uintptr, grid [3]int, shared int, arguments unsafe.Pointer) error {
	return d.check("launching a kernel",
		C.launch(d.cu, d.context, C.uintptr_t(stream), C.uintptr_t(function),
			C.uint(grid[0]), C.uint(grid[1]), C.uint(grid[2]), threads, C.uint(shared), arguments))
}

func (d *driver) pin(host Address, bytes int, inherited bool) error {
	var flag C.int
	if inherited {
		flag = 1
	}
	return d.check("pinning memory", C.pin(d.cu, d.context, C.uintptr_t(host), C.size_t(bytes), flag))
}

func (d *driver) unpin(host Address) error {
	return d.check("unpinning memory", C.unpin(d.cu, d.context, C.uintptr_t(host)))
}

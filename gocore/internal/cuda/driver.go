//go:build cgo

package cuda

/*
#cgo linux LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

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
	int (*copy)(uint64_t, const void *, size_t, uintptr_t);
	int (*wait)(uintptr_t);
} api;

static const char *bind_api(api *cu, const char *path) {
	static const char *names[] = {
		"cuInit", "cuDriverGetVersion", "cuGetErrorName", "cuDeviceGet", "cuDeviceGetAttribute",
		"cuDevicePrimaryCtxRetain", "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuModuleLoadData",
		"cuModuleGetFunction", "cuLaunchKernel", "cuMemcpyHtoDAsync_v2", "cuStreamSynchronize",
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
		unsigned blocks, unsigned threads, unsigned shared, void *arguments) {
	int status = cu->push(context);
	if (status) return status;
	return leave(cu, cu->launch(function, blocks, 1, 1, threads, 1, 1, shared, stream, &arguments, NULL));
}

static int upload(api *cu, uintptr_t context, uintptr_t stream, uint64_t to, const void *from, size_t size) {
	int status = cu->push(context);
	if (status) return status;
	status = cu->copy(to, from, size, stream);
	if (!status) status = cu->wait(stream);
	return leave(cu, status);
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
	const outOfMemory = 2
	if status == 0 {
		return nil
	}
	kind := ErrDriver
	if status == outOfMemory {
		kind = ErrMemory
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

func (d *driver) launch(stream, function uintptr, blocks, shared int, arguments unsafe.Pointer) error {
	return d.check("launching a kernel",
		C.launch(d.cu, d.context, C.uintptr_t(stream), C.uintptr_t(function), C.uint(blocks), threads, C.uint(shared), arguments))
}

// upload returns once the words have arrived, so any stream may then read them.
func (d *driver) upload(stream uintptr, to Address, words []uint32) error {
	return d.check("copying a plan",
		C.upload(d.cu, d.context, C.uintptr_t(stream), C.uint64_t(to), unsafe.Pointer(&words[0]), C.size_t(4*len(words))))
}

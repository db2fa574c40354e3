package main

import "C"

import (
	"runtime/cgo"
	"unsafe"

	"rhgnn/gocore"
)

// Device memory crosses as integers, which Go never follows. The caller has checked
// that each vector has its hypergraph's size.

func stream(device, handle uintptr) gocore.Stream {
	return gocore.Stream{Device: cgo.Handle(device).Value().(*gocore.Device), Handle: handle}
}

// table returns nil for handle 0.
func table(handle uintptr) *gocore.Table {
	if handle == 0 {
		return nil
	}
	return cgo.Handle(handle).Value().(*gocore.Table)
}

func onDevice(address uint64, rows, cols, kind int) gocore.DeviceMatrix {
	return gocore.DeviceMatrix{Address: gocore.Address(address), Rows: rows, Cols: cols, Type: gocore.DeviceType(kind)}
}

func deviceScratch(address uint64, size int) gocore.DeviceScratch {
	return gocore.DeviceScratch{Address: gocore.Address(address), Size: size}
}

//export rh_cuda_open
func rh_cuda_open(path *C.char, ordinal int, version *int, device *uintptr) *C.char {
	return guard(func() error {
		d, err := gocore.OpenDevice(C.GoString(path), ordinal)
		if err == nil {
			*version, *device = d.Version, uintptr(cgo.NewHandle(d))
		}
		return err
	})
}

// rh_cuda_table makes a table, for the caller to find bytes for and upload.
//
//export rh_cuda_table
func rh_cuda_table(cancel *int32, threads int, device, handle uintptr, kind, code, width int, bytes *int, made *uintptr) *C.char {
	return guard(func() error {
		t, err := graph(handle).Table(cancellable(threads, cancel).Team, stream(device, 0).Device, gocore.TableKind(kind), gocore.Code(code), width)
		if err == nil {
			*bytes, *made = t.Bytes(), uintptr(cgo.NewHandle(t))
		}
		return err
	})
}

// rh_cuda_write fills host memory with a table, which the caller copies to the address.
//
//export rh_cuda_write
func rh_cuda_write(handle uintptr, host unsafe.Pointer, bytes int, at uint64) *C.char {
	return guard(func() error { return table(handle).Write(borrow[uint32](host, bytes/4), gocore.Address(at)) })
}

//export rh_cuda_tune
func rh_cuda_tune(device uintptr, name *C.char, value int, former *int) *C.char {
	return guard(func() (err error) {
		*former, err = stream(device, 0).Tune(C.GoString(name), value)
		return err
	})
}

func (c *MatrixCall) onDevice(kind int) (x, out gocore.DeviceMatrix, scratch gocore.DeviceScratch) {
	return onDevice(uint64(c.X), c.InRows, c.Width, kind), onDevice(uint64(c.Out), c.OutRows, c.Width, kind),
		deviceScratch(uint64(c.Scratch), c.ScratchSize)
}

func (e *EpilogueCall) onDevice() gocore.DeviceEpilogue {
	type at = gocore.Address
	if e == nil {
		return gocore.DeviceEpilogue{}
	}
	return gocore.DeviceEpilogue{
		Bias: at(e.Bias), Factors: at(e.Factors), Residual: at(e.Residual), Mask: at(e.Mask), Vertices: at(e.Vertices),
		ReLU: e.ReLU, Dropout: gocore.Dropout{Rate: e.Rate, Seed: e.Seed}, StoredSeed: at(e.StoredSeed), FirstColumn: e.FirstColumn,
	}
}

//export rh_cuda_map_scratch
func rh_cuda_map_scratch(handle uintptr, code, width int, size *int) *C.char {
	return guard(func() error {
		*size = gocore.MapScratch(table(handle), gocore.Code(code), width)
		return nil
	})
}

// rh_cuda_gather runs the map of a code, from its plan or from a table of lists.
//
//export rh_cuda_gather
func rh_cuda_gather(device, queue, handle uintptr, code, kind int, call, end unsafe.Pointer) *C.char {
	return guard(func() error {
		x, out, scratch := (*MatrixCall)(call).onDevice(kind)
		return gocore.MapOnDevice(stream(device, queue), table(handle), gocore.Code(code), x, out, scratch, (*EpilogueCall)(end).onDevice())
	})
}

//export rh_cuda_gather_gated
func rh_cuda_gather_gated(device, queue, handle uintptr, call, end unsafe.Pointer) *C.char {
	return guard(func() error {
		grad, out, scratch := (*MatrixCall)(call).onDevice(0)
		return stream(device, queue).GatherGated(table(handle), grad, out, scratch, (*EpilogueCall)(end).onDevice())
	})
}

//export rh_cuda_activate
func rh_cuda_activate(device, queue uintptr, kind int, call, end unsafe.Pointer) *C.char {
	return guard(func() error {
		x, out, _ := (*MatrixCall)(call).onDevice(kind)
		return stream(device, queue).Activate(x, out, (*EpilogueCall)(end).elementwise().onDevice())
	})
}

//export rh_cuda_gate
func rh_cuda_gate(device, queue, lists uintptr, kind int, call, end unsafe.Pointer, biasGrad uint64) *C.char {
	return guard(func() error {
		grad, out, scratch := (*MatrixCall)(call).onDevice(kind)
		return stream(device, queue).Gate(grad, out, table(lists), (*EpilogueCall)(end).onDevice(), gocore.Address(biasGrad), scratch)
	})
}

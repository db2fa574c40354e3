package main

import "C"

import (
	"unsafe"

	"rhgnn/gocore"
)

// MatrixCall is a kernel's input and output, on any device.
//
//rhgnn:abi
type MatrixCall struct {
	X, Out, Scratch                     uintptr
	InRows, OutRows, Width, ScratchSize int
}

// EpilogueCall is an epilogue on any device. An export that takes one takes NULL for none.
//
//rhgnn:abi
type EpilogueCall struct {
	Bias, Residual, Mask, Vertices uintptr
	// The bias counts as added before the map BiasMap. A GPU is given that map of ones as Factors.
	BiasMap, FirstColumn int
	Rate                 float64
	Seed                 uint64
	// On a GPU, StoredSeed may be where the device holds the seed instead.
	Factors, StoredSeed uintptr
	ReLU                bool
}

func epilogue[T gocore.Float](e *EpilogueCall, rows, width int) *gocore.Epilogue[T] {
	if e == nil {
		return nil
	}
	return &gocore.Epilogue[T]{
		Bias: borrow[T](host(e.Bias), width), Residual: borrow[T](host(e.Residual), rows*width),
		ReLU: e.ReLU, Dropout: gocore.Dropout{Rate: e.Rate, Seed: e.Seed},
		Vertices: borrow[int64](host(e.Vertices), rows), FirstColumn: e.FirstColumn,
		Mask: borrow[uint16](host(e.Mask), rows*((width+gocore.MaskBits-1)/gocore.MaskBits)),
	}
}

// elementwise is the epilogue without its bias and its residual, which only a map adds.
func (e *EpilogueCall) elementwise() *EpilogueCall {
	rest := *e
	rest.Bias, rest.Residual = 0, 0
	return &rest
}

func (e *EpilogueCall) biasMap() gocore.Code {
	if e == nil {
		return 0
	}
	return gocore.Code(e.BiasMap)
}

func matrices[T gocore.Float](c *MatrixCall) (x, out gocore.Matrix[T]) {
	return matrixAt[T](c.X, c.InRows, c.Width), matrixAt[T](c.Out, c.OutRows, c.Width)
}

//export rh_prepare
func rh_prepare(cancel *int32, threads, isFloat64 int, handle uintptr, code, width int, scratch *int) *C.char {
	return guard(func() (err error) {
		prepare := gocore.Prepare[float32]
		if isFloat64 != 0 {
			prepare = gocore.Prepare[float64]
		}
		*scratch, err = prepare(cancellable(threads, cancel), graph(handle), gocore.Code(code), width)
		return err
	})
}

func propagate[T gocore.Float](threads int, handle uintptr, code int, c *MatrixCall, e *EpilogueCall) func() error {
	return func() error {
		x, out := matrices[T](c)
		if e != nil && e.Bias|e.Residual|e.Mask == 0 {
			e = nil // ReLU and dropout come with a mask, so nothing is left to do
		}
		return gocore.Propagate(machine(threads), graph(handle), gocore.Code(code), e.biasMap(),
			x, out, borrow[T](host(c.Scratch), c.ScratchSize), epilogue[T](e, c.OutRows, c.Width))
	}
}

//export rh_propagate
func rh_propagate(threads, isFloat64 int, handle uintptr, code int, call, end unsafe.Pointer) *C.char {
	c, e := (*MatrixCall)(call), (*EpilogueCall)(end)
	return guardFloat(isFloat64, propagate[float32](threads, handle, code, c, e), propagate[float64](threads, handle, code, c, e))
}

func activate[T gocore.Float](threads int, c *MatrixCall, e *EpilogueCall) func() error {
	return func() error {
		x, out := matrices[T](c)
		gocore.Activate(machine(threads), x, out, epilogue[T](e, c.InRows, c.Width))
		return nil
	}
}

//export rh_activate
func rh_activate(threads, isFloat64 int, call, end unsafe.Pointer) *C.char {
	c, e := (*MatrixCall)(call), (*EpilogueCall)(end).elementwise()
	return guardFloat(isFloat64, activate[float32](threads, c, e), activate[float64](threads, c, e))
}

// rh_elu takes the ELU of float32 numbers or, given a gradient, takes that back through it.
//
//export rh_elu
func rh_elu(threads, count int, x, grad, out unsafe.Pointer) *C.char {
	return guard(func() error {
		gocore.ELU(machine(threads), borrow[float32](out, count), borrow[float32](x, count), borrow[float32](grad, count))
		return nil
	})
}

func gate[T gocore.Float](threads int, handle uintptr, c *MatrixCall, e *EpilogueCall, biasGrad unsafe.Pointer) func() error {
	return func() error {
		grad, out := matrices[T](c)
		return gocore.Gate(machine(threads), graph(handle), e.biasMap(), grad, out,
			epilogue[T](e, c.InRows, c.Width), borrow[T](biasGrad, c.Width))
	}
}

//export rh_gate
func rh_gate(threads, isFloat64 int, handle uintptr, call, end, biasGrad unsafe.Pointer) *C.char {
	c, e := (*MatrixCall)(call), (*EpilogueCall)(end).elementwise()
	return guardFloat(isFloat64, gate[float32](threads, handle, c, e, biasGrad), gate[float64](threads, handle, c, e, biasGrad))
}

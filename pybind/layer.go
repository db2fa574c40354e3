package main

import "C"

import (
	"runtime/cgo"
	"unsafe"

	"rhgnn/gocore"
)

// LayerCall is the memory of one call of a bound pass. What the call does not use is NULL.
//
//rhgnn:abi
type LayerCall struct {
	// Features is a handle that stands for X. Sums gets the rows that enter the epilogue.
	X, Features, Weight, Bias, Mask, Sums, Out uintptr
	// In a backward pass, X is what was multiplied. A gradient that is not wanted is NULL, but
	// on the CPU those of the input and the weight are not both.
	Grad, XGrad, WeightGrad, BiasGrad uintptr
	Scratch, Gated, Product, Mapped   uintptr
	// Known is a gocore.Known.
	ScratchSize, Known int
	Seed               uint64
	// On a GPU: the stream, and where the device holds the seed instead.
	Stream, StoredSeed uintptr
	// If Verify is set, a forward pass whose X asks for another placement only sets Misplaced.
	Verify, Misplaced bool
}

// boundPass is what the handle of a pass holds.
type boundPass func(c *LayerCall) error

// rh_place chooses the place of a product that Go makes with the dense input x, or if x is NULL,
// of one that torch makes.
//
//export rh_place
func rh_place(layer unsafe.Pointer, handle uintptr, x unsafe.Pointer, placement *int) *C.char {
	return guard(func() error {
		switch s := *(*gocore.LayerSpec)(layer); {
		case x == nil:
			*placement = s.Place()
		case s.Float64:
			*placement = gocore.Place(machine(1), graph(handle), s, matrix[float64](x, s.Vertices, s.InWidth))
		default:
			*placement = gocore.Place(machine(1), graph(handle), s, matrix[float32](x, s.Vertices, s.InWidth))
		}
		return nil
	})
}

// rh_bind makes a pass on the CPU from a LayerSpec and a PassSpec, and fills in a Workspace.
//
//export rh_bind
func rh_bind(layer, pass, workspace unsafe.Pointer, handle uintptr, bound *uintptr) *C.char {
	return guard(func() error {
		s, bind := *(*gocore.LayerSpec)(layer), bindHost[float32]
		if s.Float64 {
			bind = bindHost[float64]
		}
		run, err := bind(graph(handle), s, *(*gocore.PassSpec)(pass), (*gocore.Workspace)(workspace))
		if err == nil {
			*bound = uintptr(cgo.NewHandle(run))
		}
		return err
	})
}

//export rh_most_entries
func rh_most_entries(layer unsafe.Pointer, most *int) *C.char {
	return guard(func() error {
		*most = (*gocore.LayerSpec)(layer).MostEntries()
		return nil
	})
}

//export rh_cuda_reads_gradient
func rh_cuda_reads_gradient(device uintptr, layer unsafe.Pointer, code int, reads *int) *C.char {
	return guard(func() error {
		*reads = flag(gocore.ReadsGradient(stream(device, 0).Device, *(*gocore.LayerSpec)(layer), gocore.Code(code)))
		return nil
	})
}

// rh_cuda_bind is rh_bind for a GPU. It takes the tables and the factors of a gocore.DevicePass.
//
//export rh_cuda_bind
func rh_cuda_bind(layer, pass, workspace unsafe.Pointer, device, before, after, lists, factors uintptr, readsGradient int, bound *uintptr) *C.char {
	return guard(func() error {
		p := &gocore.DevicePass{
			Spec: *(*gocore.LayerSpec)(layer), PassSpec: *(*gocore.PassSpec)(pass),
			BeforeTable: table(before), AfterTable: table(after), Lists: table(lists), Factors: gocore.Address(factors),
			ReadsGradient: readsGradient != 0,
		}
		*(*gocore.Workspace)(workspace) = p.Workspace()
		opened := stream(device, 0).Device
		*bound = uintptr(cgo.NewHandle(boundPass(func(c *LayerCall) error {
			return runOnDevice(p, gocore.Stream{Device: opened, Handle: c.Stream}, c)
		})))
		return nil
	})
}

// rh_run_pass runs a bound pass on a LayerCall.
//
//export rh_run_pass
func rh_run_pass(bound uintptr, call unsafe.Pointer) *C.char {
	return guard(func() error { return cgo.Handle(bound).Value().(boundPass)((*LayerCall)(call)) })
}

// runOnDevice runs the side of torch's products whose memory the call has.
func runOnDevice(p *gocore.DevicePass, s gocore.Stream, c *LayerCall) error {
	type at = gocore.Address
	scratch := gocore.DeviceScratch{Address: at(c.Scratch), Size: c.ScratchSize}
	switch {
	case c.Out != 0:
		return p.OutputSide(s, at(c.Product), at(c.Out), scratch, gocore.DeviceEpilogue{
			Bias: at(c.Bias), Mask: at(c.Mask), Dropout: gocore.Dropout{Seed: c.Seed}, StoredSeed: at(c.StoredSeed),
		})
	case c.Grad != 0:
		return p.OutputSideBack(s, at(c.Grad), at(c.Mask), at(c.Gated), at(c.Product), at(c.BiasGrad), scratch)
	case c.XGrad != 0:
		return p.InputSide(s, at(c.XGrad), at(c.Mapped), scratch)
	}
	return p.InputSide(s, at(c.X), at(c.Mapped), scratch)
}

func bindHost[T gocore.Float](g *gocore.Graph, s gocore.LayerSpec, spec gocore.PassSpec, w *gocore.Workspace) (boundPass, error) {
	p, err := gocore.BindHost[T](machine(spec.Threads), g, s, spec)
	if err != nil {
		return nil, err
	}
	*w = p.Workspace
	return func(c *LayerCall) error {
		m := machine(p.Threads)
		if c.Misplaced = c.Verify && gocore.Place(m, g, s, matrixAt[T](c.X, s.Vertices, s.InWidth)) != p.Placement; c.Misplaced {
			return nil
		}
		end := EpilogueCall{Bias: c.Bias, Mask: c.Mask, ReLU: s.ReLU, Rate: s.Rate, Seed: c.Seed}
		l := gocore.Layer[T]{
			Weight: matrixAt[T](c.Weight, s.OutWidth, s.InWidth), Epilogue: epilogue[T](&end, s.Vertices, s.OutWidth),
			Scratch: borrow[T](host(c.Scratch), c.ScratchSize),
		}
		if c.Features != 0 {
			l.Features = cgo.Handle(c.Features).Value().(*gocore.Features[T])
		}
		if err := p.Complete(m, &l); err != nil {
			return err
		}
		if p.IsForward() {
			forward(m, p, l, c)
		} else {
			backward(m, p, l, c)
		}
		return nil
	}, nil
}

func forward[T gocore.Float](m gocore.Machine, p *gocore.HostPass[T], l gocore.Layer[T], c *LayerCall) {
	vertices, in, out := p.Spec.Vertices, p.Spec.InWidth, p.Spec.OutWidth
	sums := matrixAt[T](c.Out, vertices, out)
	if c.Sums != 0 {
		l.Epilogue.Into, sums = sums, matrixAt[T](c.Sums, vertices, out)
	}
	l.Forward(m, matrixAt[T](c.X, vertices, in), matrixAt[T](c.Mapped, p.Rows, in),
		matrixAt[T](c.Product, p.Rows, gocore.Padded[T](out)), sums, gocore.Known(c.Known))
}

func backward[T gocore.Float](m gocore.Machine, p *gocore.HostPass[T], l gocore.Layer[T], c *LayerCall) {
	vertices, in, out := p.Spec.Vertices, p.Spec.InWidth, p.Spec.OutWidth
	input, gated := gocore.Rows[T]{Matrix: matrixAt[T](c.X, p.Rows, in)}, c.Gated
	if p.ProjectsFirst() {
		input = gocore.Rows[T]{Matrix: matrixAt[T](c.X, vertices, in), List: l.Active}
	}
	if p.Gated == 0 {
		gated = c.XGrad
	}
	l.Backward(m, input, gocore.Gradients[T]{
		Output: matrixAt[T](c.Grad, vertices, out), X: matrixAt[T](c.XGrad, vertices, in),
		Weight: matrixAt[T](c.WeightGrad, out, in), Bias: borrow[T](host(c.BiasGrad), out),
		Gated: matrixAt[T](gated, p.Spec.Active, out), Product: matrixAt[T](c.Product, p.Rows, out),
		Mapped: matrixAt[T](c.Mapped, p.Rows, gocore.Padded[T](in)),
	})
}

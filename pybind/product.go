package main

import "C"

import (
	"runtime/cgo"
	"slices"
	"unsafe"

	"rhgnn/gocore"
)

func flag(set bool) int {
	if set {
		return 1
	}
	return 0
}

// give hands a new graph to the caller, with its number of active vertices.
func give(handle *uintptr, active *int, build func() (*gocore.Graph, error)) *C.char {
	return guard(func() error {
		g, err := build()
		if err == nil {
			*handle, *active = uintptr(cgo.NewHandle(g)), len(g.Active)
		}
		return err
	})
}

//export rh_listed_graph
func rh_listed_graph(numV, numE, count int, vertices, edges unsafe.Pointer, handle *uintptr, active *int) *C.char {
	return give(handle, active, func() (*gocore.Graph, error) {
		return gocore.FromList(numV, numE, borrow[int32](vertices, count), borrow[int32](edges, count))
	})
}

//export rh_dual_graph
func rh_dual_graph(listed uintptr, handle *uintptr, active *int) *C.char {
	return give(handle, active, func() (*gocore.Graph, error) { return graph(listed).Dual(), nil })
}

//export rh_valued_graph
func rh_valued_graph(plain uintptr, values unsafe.Pointer, handle *uintptr, active *int) *C.char {
	return give(handle, active, func() (*gocore.Graph, error) {
		g := graph(plain)
		return g.WithValues(borrow[float64](values, g.Incidences())), nil
	})
}

func factor(g *gocore.Graph, isFloat64 int, values unsafe.Pointer) gocore.Factor {
	if isFloat64 != 0 {
		return gocore.NewFactor(g, borrow[float64](values, g.Incidences()))
	}
	return gocore.NewFactor(g, borrow[float32](values, g.Incidences()))
}

// rh_product_graph takes a first handle of 0 for a product with one factor. The scales are float64.
//
//export rh_product_graph
func rh_product_graph(first uintptr, firstPrecise int, firstValues unsafe.Pointer, last uintptr, lastPrecise int, lastValues unsafe.Pointer,
	right, mid, left unsafe.Pointer, handle *uintptr, active *int,
) *C.char {
	return give(handle, active, func() (*gocore.Graph, error) {
		scale := func(p unsafe.Pointer, n int) []float64 { return slices.Clone(borrow[float64](p, n)) }
		g, senders := graph(last), 0
		var inner *gocore.Factor
		if first != 0 {
			f := factor(graph(first), firstPrecise, firstValues)
			inner, senders = &f, f.NumV()
		}
		return g.Product(inner, factor(g, lastPrecise, lastValues), scale(right, senders), scale(mid, g.NumE()), scale(left, g.NumV()))
	})
}

// rh_same compares integers, or the bits of floats. kept's elements are no longer than given's.
//
//export rh_same
func rh_same(threads, count int, given unsafe.Pointer, givenBytes, stride int, kept unsafe.Pointer, keptBytes int, same *int) *C.char {
	return guard(func() error {
		m, span := machine(threads), max((count-1)*stride+1, 0)
		switch {
		case keptBytes == 8:
			*same = flag(gocore.Same(m, borrow[int64](given, span), stride, borrow[int64](kept, count)))
		case givenBytes == 8:
			*same = flag(gocore.Same(m, borrow[int64](given, span), stride, borrow[int32](kept, count)))
		default:
			*same = flag(gocore.Same(m, borrow[int32](given, span), stride, borrow[int32](kept, count)))
		}
		return nil
	})
}

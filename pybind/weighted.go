package main

import "C"

import (
	"unsafe"

	"rhgnn/gocore"
)

// The caller has checked that each buffer here has its hypergraph's size.

//export rh_weighted_scratch
func rh_weighted_scratch(threads, precise int, handle uintptr, toEdges, width int, scratch *int) *C.char {
	return guard(func() error {
		size := gocore.WeightedScratch[float32]
		if precise != 0 {
			size = gocore.WeightedScratch[float64]
		}
		*scratch = size(machine(threads), graph(handle), toEdges != 0, width)
		return nil
	})
}

func weightedSum[T gocore.Float](h hop, toEdges int, weights unsafe.Pointer) func() error {
	return func() error {
		g := graph(h.handle)
		return gocore.WeightedSum(machine(h.threads), g, toEdges != 0, borrow[T](weights, g.Incidences()),
			matrix[T](h.x, h.inRows, h.width), matrix[T](h.out, h.outRows, h.width), borrow[T](h.scratch, h.scratchSize))
	}
}

//export rh_weighted_sum
func rh_weighted_sum(threads, precise int, handle uintptr, toEdges, inRows, outRows, width, scratchSize int, x, out, scratch, weights unsafe.Pointer) *C.char {
	h := hop{threads, handle, inRows, outRows, width, scratchSize, x, out, scratch}
	return guardFloat(precise, weightedSum[float32](h, toEdges, weights), weightedSum[float64](h, toEdges, weights))
}

func argMax[T gocore.Float](h hop, toEdges int, weights unsafe.Pointer) func() error {
	return func() error {
		g := graph(h.handle)
		gocore.ArgMax(machine(h.threads), g, toEdges != 0, matrix[T](h.x, h.inRows, h.width),
			borrow[T](weights, g.Incidences()), borrow[int64](h.out, h.outRows*h.width))
		return nil
	}
}

//export rh_argmax
func rh_argmax(threads, precise int, handle uintptr, toEdges, inRows, outRows, width int, x, out, weights unsafe.Pointer) *C.char {
	h := hop{threads: threads, handle: handle, inRows: inRows, outRows: outRows, width: width, x: x, out: out}
	return guardFloat(precise, argMax[float32](h, toEdges, weights), argMax[float64](h, toEdges, weights))
}

func dots[T gocore.Float](threads int, handle uintptr, width int, vertices, edges, out unsafe.Pointer) func() error {
	return func() error {
		g := graph(handle)
		gocore.Dots(machine(threads), g, matrix[T](vertices, g.NumV(), width), matrix[T](edges, g.NumE(), width), borrow[T](out, g.Incidences()))
		return nil
	}
}

//export rh_dots
func rh_dots(threads, precise int, handle uintptr, width int, vertices, edges, out unsafe.Pointer) *C.char {
	return guardFloat(precise, dots[float32](threads, handle, width, vertices, edges, out), dots[float64](threads, handle, width, vertices, edges, out))
}

func softmax[T gocore.Float](threads int, handle uintptr, toEdges int, scores, out unsafe.Pointer) func() error {
	return func() error {
		g := graph(handle)
		gocore.Softmax(machine(threads), g, toEdges != 0, borrow[T](scores, g.Incidences()), borrow[T](out, g.Incidences()))
		return nil
	}
}

//export rh_softmax
func rh_softmax(threads, precise int, handle uintptr, toEdges int, scores, out unsafe.Pointer) *C.char {
	return guardFloat(precise, softmax[float32](threads, handle, toEdges, scores, out), softmax[float64](threads, handle, toEdges, scores, out))
}

func attend[T gocore.Float](threads int, handle uintptr, toEdges int, a gocore.Attention, buffers [4]unsafe.Pointer) func() error {
	return func() error {
		g := graph(handle)
		gocore.Attend(machine(threads), g, toEdges != 0, a, borrow[T](buffers[0], g.NumV()), borrow[T](buffers[1], g.NumE()),
			borrow[T](buffers[2], g.Incidences()), borrow[T](buffers[3], g.Incidences()))
		return nil
	}
}

//export rh_attend
func rh_attend(threads, precise int, handle uintptr, toEdges int, slope, low, high, rate float64, seed uint64, vertex, edge, out, slopes unsafe.Pointer) *C.char {
	a := gocore.Attention{Slope: slope, Low: low, High: high, Dropout: gocore.Dropout{Rate: rate, Seed: seed}}
	buffers := [4]unsafe.Pointer{vertex, edge, out, slopes}
	return guardFloat(precise, attend[float32](threads, handle, toEdges, a, buffers), attend[float64](threads, handle, toEdges, a, buffers))
}

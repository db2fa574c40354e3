package main

import "C"

import (
	"unsafe"

	"rhgnn/gocore"
)

// The caller has checked that each buffer here has its hypergraph's size.

// headed is the arguments of a hop with heads. Each of weights and chosen has a row for each
// incidence, or is NULL.
type headed struct {
	threads                             int
	handle                              uintptr
	toEdges, heads, width               int
	senders, receivers, weights, chosen unsafe.Pointer
}

// headBuffers is a headed's buffers.
type headBuffers[T gocore.Float] struct {
	g                           *gocore.Graph
	senders, receivers, weights gocore.Matrix[T]
	chosen                      []uint16
}

func borrowHeads[T gocore.Float](h headed) headBuffers[T] {
	g := graph(h.handle)
	senders, receivers := g.NumE(), g.NumV()
	if h.toEdges != 0 {
		senders, receivers = receivers, senders
	}
	return headBuffers[T]{
		g, matrix[T](h.senders, senders, h.width), matrix[T](h.receivers, receivers, h.width), matrix[T](h.weights, g.Incidences(), h.heads),
		borrow[uint16](h.chosen, g.Incidences()*((h.width+gocore.MaskBits-1)/gocore.MaskBits)),
	}
}

func segmentSum[T gocore.Float](h headed) func() error {
	return func() error {
		b := borrowHeads[T](h)
		gocore.SegmentSum(machine(h.threads), b.g, h.toEdges != 0, b.chosen, b.weights, b.senders, b.receivers)
		return nil
	}
}

//export rh_segment_sum
func rh_segment_sum(threads, isFloat64 int, handle uintptr, toEdges, heads, width int, x, out, weights, chosen unsafe.Pointer) *C.char {
	h := headed{threads, handle, toEdges, heads, width, x, out, weights, chosen}
	return guardFloat(isFloat64, segmentSum[float32](h), segmentSum[float64](h))
}

func pairDots[T gocore.Float](h headed) func() error {
	return func() error {
		b := borrowHeads[T](h)
		gocore.PairDots(machine(h.threads), b.g, b.chosen, b.senders, b.receivers, b.weights)
		return nil
	}
}

//export rh_pair_dots
func rh_pair_dots(threads, isFloat64 int, handle uintptr, heads, width int, vertices, edges, out, chosen unsafe.Pointer) *C.char {
	h := headed{threads, handle, 1, heads, width, vertices, edges, out, chosen}
	return guardFloat(isFloat64, pairDots[float32](h), pairDots[float64](h))
}

func segmentMax[T gocore.Float](h headed, sign, onlyFirst int) func() error {
	return func() error {
		b := borrowHeads[T](h)
		gocore.SegmentMax(machine(h.threads), b.g, h.toEdges != 0, T(sign), onlyFirst != 0, b.weights, b.senders, b.receivers, b.chosen)
		return nil
	}
}

//export rh_segment_max
func rh_segment_max(threads, isFloat64 int, handle uintptr, toEdges, heads, width int, x, out, weights, chosen unsafe.Pointer, sign, onlyFirst int) *C.char {
	h := headed{threads, handle, toEdges, heads, width, x, out, weights, chosen}
	return guardFloat(isFloat64, segmentMax[float32](h, sign, onlyFirst), segmentMax[float64](h, sign, onlyFirst))
}

func totals[T gocore.Float](h headed) func() error {
	return func() error {
		b := borrowHeads[T](h)
		gocore.Totals(machine(h.threads), b.g, h.toEdges != 0, b.weights, b.receivers)
		return nil
	}
}

//export rh_totals
func rh_totals(threads, isFloat64 int, handle uintptr, toEdges, heads int, x, out unsafe.Pointer) *C.char {
	h := headed{threads, handle, toEdges, heads, heads, nil, out, x, nil}
	return guardFloat(isFloat64, totals[float32](h), totals[float64](h))
}

func spread[T gocore.Float](h headed) func() error {
	return func() error {
		b := borrowHeads[T](h)
		gocore.Spread(machine(h.threads), b.g, h.toEdges != 0, b.receivers, b.weights)
		return nil
	}
}

//export rh_spread
func rh_spread(threads, isFloat64 int, handle uintptr, toEdges, heads int, x, out unsafe.Pointer) *C.char {
	h := headed{threads, handle, toEdges, heads, heads, nil, x, out, nil}
	return guardFloat(isFloat64, spread[float32](h), spread[float64](h))
}

func softmax[T gocore.Float](h headed, grad, out unsafe.Pointer) func() error {
	return func() error {
		b, m := borrowHeads[T](h), machine(h.threads)
		if result := matrix[T](out, b.weights.Rows, h.heads); grad == nil {
			gocore.Softmax(m, b.g, h.toEdges != 0, b.weights, result)
		} else {
			gocore.SoftmaxGradient(m, b.g, h.toEdges != 0, b.weights, matrix[T](grad, result.Rows, h.heads), result)
		}
		return nil
	}
}

// rh_softmax normalises scores. Given a gradient, it takes that back through shares instead.
//
//export rh_softmax
func rh_softmax(threads, isFloat64 int, handle uintptr, toEdges, heads int, scoresOrShares, grad, out unsafe.Pointer) *C.char {
	h := headed{threads: threads, handle: handle, toEdges: toEdges, heads: heads, weights: scoresOrShares}
	return guardFloat(isFloat64, softmax[float32](h, grad, out), softmax[float64](h, grad, out))
}

func pairScores[T gocore.Float](h headed, a gocore.Attention, slopes unsafe.Pointer) func() error {
	return func() error {
		b := borrowHeads[T](h)
		gocore.PairScores(machine(h.threads), b.g, a, b.senders, b.receivers, b.weights, matrix[T](slopes, b.weights.Rows, h.heads))
		return nil
	}
}

//export rh_pair_scores
func rh_pair_scores(threads, isFloat64 int, handle uintptr, heads int, slope, low, high, rate float64, seed uint64, vertices, edges, scores, slopes unsafe.Pointer) *C.char {
	h := headed{threads, handle, 1, heads, heads, vertices, edges, scores, nil}
	a := gocore.Attention{Slope: slope, Low: low, High: high, Dropout: gocore.Dropout{Rate: rate, Seed: seed}}
	return guardFloat(isFloat64, pairScores[float32](h, a, slopes), pairScores[float64](h, a, slopes))
}

//export rh_places
func rh_places(handle uintptr, places unsafe.Pointer) *C.char {
	return guard(func() error {
		g := graph(handle)
		copy(borrow[int32](places, g.Incidences()), g.Places())
		return nil
	})
}

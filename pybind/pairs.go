package main

import "C"

import (
	"unsafe"

	"rhgnn/gocore"
)

// paired is the arguments of a hop over pairs. Each of weights' rows belongs to a pair.
type paired struct {
	threads, count, senders, receivers, heads, width int
	sources, targets, from, to, weights              unsafe.Pointer
}

func overPairs[T gocore.Float](p paired, isSum bool) func() error {
	return func() error {
		pairs := gocore.Pairs{Sources: borrow[int32](p.sources, p.count), Targets: borrow[int32](p.targets, p.count)}
		from, to, weights := matrix[T](p.from, p.senders, p.width), matrix[T](p.to, p.receivers, p.width), matrix[T](p.weights, p.count, p.heads)
		if isSum {
			return gocore.PairSum(machine(p.threads), pairs, weights, from, to)
		}
		return gocore.PairProducts(machine(p.threads), pairs, from, to, weights)
	}
}

// rh_over_pairs sums into to, or else multiplies into weights.
//
//export rh_over_pairs
func rh_over_pairs(threads, isFloat64, isSum, count, senders, receivers, heads, width int, sources, targets, from, to, weights unsafe.Pointer) *C.char {
	p := paired{threads, count, senders, receivers, heads, width, sources, targets, from, to, weights}
	return guardFloat(isFloat64, overPairs[float32](p, isSum != 0), overPairs[float64](p, isSum != 0))
}

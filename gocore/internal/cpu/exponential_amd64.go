package cpu

import (
	"math"
	"unsafe"
)

// expConstants is the numbers of the vector exponential, each in every lane.
type expConstants struct {
	lowest, log2e, ln2High, ln2Low, one [8]float32
	// The Taylor series of exp, from the seventh power down to the second.
	series [6][8]float32
}

func inEveryLane(y float32) [8]float32 { return [8]float32{y, y, y, y, y, y, y, y} }

// The high part of ln 2 has so few bits that its product with an exponent is exact.
var forExp = expConstants{
	inEveryLane(-87), inEveryLane(math.Log2E), inEveryLane(355.0 / 512), inEveryLane(math.Ln2 - 355.0/512), inEveryLane(1),
	[6][8]float32{
		inEveryLane(1.0 / 5040), inEveryLane(1.0 / 720), inEveryLane(1.0 / 120),
		inEveryLane(1.0 / 24), inEveryLane(1.0 / 6), inEveryLane(1.0 / 2),
	},
}

// softmaxArgs is at most one vector of the columns of a softmax or its gradient, in bytes.
type softmaxArgs struct {
	ptr, places, in, grad, out unsafe.Pointer
	rows, bytes, stride        int
}

//go:noescape
func eluF32(out, x, grad unsafe.Pointer, vectors int, constants *expConstants)

//go:noescape
func softmaxF32(args *softmaxArgs, constants *expConstants)

//go:noescape
func softmaxGradientF32(args *softmaxArgs)

func exponentialKernelsOf[T Float](isa *ISA) exponentialKernels[T] {
	if isa == &portable || sizeOf[T]() != 4 {
		return exponentialTwins[T]()
	}
	return exponentialKernels[T]{eluVector[T], softmaxVector[T], softmaxGradientVector[T]}
}

func eluVector[T Float](out, x, grad []T) {
	done := len(x) &^ 7
	if done > 0 {
		eluF32(start(out), start(x), start(grad), done/8, &forExp)
	}
	eluGo(out[done:], x[done:], grad[min(done, len(grad)):])
}

func softmaxColumns[T Float](h Hop, lo, hi, first int, in, grad, out Matrix[T]) softmaxArgs {
	return softmaxArgs{
		start(h.Ptr[lo:]), start(h.Places), start(in.Data[first:]), start(grad.Data[first:]), start(out.Data[first:]),
		hi - lo, 4 * min(8, in.Cols-first), 4 * in.Cols,
	}
}

func softmaxVector[T Float](h Hop, lo, hi int, scores, out Matrix[T]) {
	for first := 0; first < out.Cols && h.Ptr[lo] < h.Ptr[hi]; first += 8 {
		args := softmaxColumns(h, lo, hi, first, scores, scores, out)
		softmaxF32(&args, &forExp)
	}
}

func softmaxGradientVector[T Float](h Hop, lo, hi int, shares, grad, out Matrix[T]) {
	for first := 0; first < out.Cols && h.Ptr[lo] < h.Ptr[hi]; first += 8 {
		args := softmaxColumns(h, lo, hi, first, shares, grad, out)
		softmaxGradientF32(&args)
	}
}

package cpu

import "unsafe"

// These kernels use 32-byte vectors on every processor that has vector kernels: a vector takes
// one weight, and heads are often narrow.

// headArgs is a headSumGo of at most eight vectors a row. Strides and offsets are bytes.
type headArgs struct {
	ptr, idx, places, weights, x, out unsafe.Pointer
	rows, lastEntry                   int
	bytes, stride, weightStride       int
	// offsets is where each vector's weight lies in a row of weights.
	offsets [8]int
}

// headDotsArgs is a headDotsGo.
type headDotsArgs struct {
	idx, places, owners, receivers, x, out unsafe.Pointer
	entries, heads                         int
	headBytes, stride                      int
}

// pairArgs is a pairSumGo.
type pairArgs struct {
	sources, targets, factors, x, out unsafe.Pointer
	entries, bytes, stride            int
}

//go:noescape
func pairSumF32(args *pairArgs)

//go:noescape
func pairSumF64(args *pairArgs)

//go:noescape
func headSumF32(args *headArgs)

//go:noescape
func headSumF64(args *headArgs)

//go:noescape
func headDotsF32(args *headDotsArgs)

//go:noescape
func headDotsF64(args *headDotsArgs)

//go:noescape
func raiseF32(best, row unsafe.Pointer, vectors int, factorAndSign unsafe.Pointer, isFirst bool)

//go:noescape
func raiseF64(best, row unsafe.Pointer, vectors int, factorAndSign unsafe.Pointer, isFirst bool)

//go:noescape
func equalF32(mask, best, row unsafe.Pointer, words int, factor unsafe.Pointer)

//go:noescape
func equalF64(mask, best, row unsafe.Pointer, words int, factor unsafe.Pointer)

func headKernelsOf[T Float](isa *ISA) headKernels[T] {
	if isa == &portable {
		return headTwins[T]()
	}
	return headKernels[T]{headTile[T], headSumVector[T], headDotsVector[T], pairSumVector[T]}
}

func maxKernelsOf[T Float](isa *ISA) maxKernels[T] {
	if isa == &portable {
		return maxKernels[T]{raiseGo[T], equalGo[T]}
	}
	return maxKernels[T]{raiseVector[T], equalVector[T]}
}

// headTile ends a tile with its head, unless no vector would straddle two.
func headTile[T Float](first, columns int) int {
	lanes := 32 / sizeOf[T]()
	if columns%lanes == 0 {
		return 8 * lanes
	}
	return min(8*lanes, columns-first%columns)
}

func headSumVector[T Float](h Hop, lo, hi, first, width int, weights, x, out Matrix[T]) {
	size, columns := sizeOf[T](), x.Cols/weights.Cols
	args := headArgs{
		ptr: start(h.Ptr[lo:]), idx: start(h.Idx), places: start(h.Places), weights: start(weights.Data),
		x: start(x.Data[first:]), out: start(out.Row(lo)[first:]), rows: hi - lo, lastEntry: len(h.Idx) - 1,
		bytes: width * size, stride: x.Cols * size, weightStride: weights.Cols * size,
	}
	for i := range args.offsets {
		args.offsets[i] = (first + i*32/size) / columns * size
	}
	if size == 4 {
		headSumF32(&args)
	} else {
		headSumF64(&args)
	}
}

func headDotsVector[T Float](h Hop, lo int, owners []int32, receivers, x, out Matrix[T]) {
	size := sizeOf[T]()
	args := headDotsArgs{
		start(h.Idx[lo:]), start(h.Places[lo:]), start(owners), start(receivers.Data), start(x.Data), start(out.Data),
		len(owners), out.Cols, int(uint32(x.Cols)/uint32(out.Cols)) * size, x.Cols * size,
	}
	if size == 4 {
		headDotsF32(&args)
	} else {
		headDotsF64(&args)
	}
}

func pairSumVector[T Float](p Pairs, factors []T, first, width int, x, out Matrix[T]) {
	size := sizeOf[T]()
	args := pairArgs{
		start(p.Sources), start(p.Targets), start(factors), start(x.Data[first:]), start(out.Data[first:]),
		len(factors), width * size, x.Cols * size,
	}
	if size == 4 {
		pairSumF32(&args)
	} else {
		pairSumF64(&args)
	}
}

func raiseVector[T Float](best, row []T, factor, sign T, isFirst bool) {
	size, numbers := sizeOf[T](), [2]T{factor, sign}
	vectors := len(best) * size / 32
	if vectors > 0 && size == 4 {
		raiseF32(start(best), start(row), vectors, unsafe.Pointer(&numbers), isFirst)
	} else if vectors > 0 {
		raiseF64(start(best), start(row), vectors, unsafe.Pointer(&numbers), isFirst)
	}
	if done := vectors * 32 / size; done < len(best) {
		raiseGo(best[done:], row[done:], factor, sign, isFirst)
	}
}

func equalVector[T Float](mask []uint16, best, row []T, factor T) {
	words := len(best) / MaskBits
	if words > 0 && sizeOf[T]() == 4 {
		equalF32(start(mask), start(best), start(row), words, unsafe.Pointer(&factor))
	} else if words > 0 {
		equalF64(start(mask), start(best), start(row), words, unsafe.Pointer(&factor))
	}
	if done := words * MaskBits; done < len(best) {
		equalGo(mask[words:], best[done:], row[done:], factor)
	}
}

//go:noescape
func sameWidened256(given *int64, kept *int32, eights int) bool

// sameWidened is sameIndices, for a user's ids and their narrower copy.
func sameWidened(isa *ISA, given []int64, kept []int32) bool {
	done := len(kept) &^ 7
	if isa == &portable || done == 0 {
		return sameIndices(given, kept)
	}
	return sameWidened256(&given[0], &kept[0], done/8) && sameIndices(given[done:], kept[done:])
}

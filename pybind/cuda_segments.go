package main

import "C"

import (
	"unsafe"

	"rhgnn/gocore"
)

// HopCall is a gocore.DeviceHop. Its scratch is the MatrixCall's.
//
//rhgnn:abi
type HopCall struct {
	Offsets, Senders, Places, Owners uintptr
	Piece, Pieces                    int
}

func deviceHop(hop unsafe.Pointer, scratch gocore.DeviceScratch) gocore.DeviceHop {
	type at = gocore.Address
	h := (*HopCall)(hop)
	return gocore.DeviceHop{Senders: at(h.Senders), Split: gocore.DeviceSplit{
		Offsets: at(h.Offsets), Places: at(h.Places), Owners: at(h.Owners), Piece: h.Piece, Pieces: h.Pieces, Scratch: scratch,
	}}
}

// rh_cuda_pieces gives the last two fields of a HopCall, for a graph or, if the handle is 0, for
// pairs that the host has not read.
//
//export rh_cuda_pieces
func rh_cuda_pieces(device, handle uintptr, toEdges, entries int, piece, pieces *int) *C.char {
	return guard(func() error {
		d, g := stream(device, 0).Device, (*gocore.Graph)(nil)
		if handle != 0 {
			g = graph(handle)
		}
		*piece, *pieces = d.Piece, gocore.Pieces(d, g, toEdges != 0, entries)
		return nil
	})
}

func devicePairs(senders, receivers uint64, count int) gocore.DevicePairs {
	return gocore.DevicePairs{Senders: gocore.Address(senders), Receivers: gocore.Address(receivers), Count: count}
}

func deviceHeads(count int, weights, chosen uint64, strict int) gocore.DeviceHeads {
	return gocore.DeviceHeads{Count: count, Weights: gocore.Address(weights), Chosen: gocore.Address(chosen), Strict: strict != 0}
}

//export rh_cuda_product
func rh_cuda_product(device, queue uintptr, hop, call unsafe.Pointer, kind int, values, bias uint64) *C.char {
	return guard(func() error {
		x, out, scratch := (*MatrixCall)(call).onDevice(kind)
		return stream(device, queue).Product(deviceHop(hop, scratch), gocore.Address(values), x, out, gocore.DeviceEpilogue{Bias: gocore.Address(bias)})
	})
}

//export rh_cuda_redo_product
func rh_cuda_redo_product(device, queue uintptr, call unsafe.Pointer, kind int, matrix uint64, rowStep, step int, differs uint64, flags int, bias uint64) *C.char {
	return guard(func() error {
		x, out, _ := (*MatrixCall)(call).onDevice(kind)
		compared := gocore.DeviceCompared{Address: gocore.Address(matrix), RowStep: rowStep, Step: step, Differs: gocore.Address(differs), Flags: flags}
		return stream(device, queue).RedoProduct(compared, x, out, gocore.Address(bias))
	})
}

//export rh_cuda_drop_entries
func rh_cuda_drop_entries(device, queue uintptr, count int, columns, rows, values, out uint64, end unsafe.Pointer) *C.char {
	return guard(func() error {
		return stream(device, queue).DropEntries(devicePairs(columns, rows, count), gocore.Address(values), gocore.Address(out), (*EpilogueCall)(end).onDevice())
	})
}

//export rh_cuda_segment_sum
func rh_cuda_segment_sum(device, queue uintptr, hop, call unsafe.Pointer, kind, heads int, weights, chosen uint64, strict int) *C.char {
	return guard(func() error {
		x, out, scratch := (*MatrixCall)(call).onDevice(kind)
		return stream(device, queue).SegmentSum(deviceHop(hop, scratch), x, out, deviceHeads(heads, weights, chosen, strict))
	})
}

// rh_cuda_segment_max writes float32, whatever it reads.
//
//export rh_cuda_segment_max
func rh_cuda_segment_max(device, queue uintptr, hop, call unsafe.Pointer, kind, heads int, weights, chosen, firsts, from, to uint64, count, sign int) *C.char {
	return guard(func() error {
		x, out, scratch := (*MatrixCall)(call).onDevice(0)
		x.Type = gocore.DeviceType(kind)
		return stream(device, queue).SegmentMax(deviceHop(hop, scratch), devicePairs(from, to, count),
			x, out, deviceHeads(heads, weights, chosen, 0), float32(sign), gocore.Address(firsts))
	})
}

//export rh_cuda_pair_dots
func rh_cuda_pair_dots(device, queue uintptr, kind, numV, numE, width, heads, count int, vertex, edge, vertices, edges, out, chosen uint64, strict int) *C.char {
	return guard(func() error {
		return stream(device, queue).PairDots(devicePairs(vertex, edge, count),
			onDevice(vertices, numV, width, kind), onDevice(edges, numE, width, kind), deviceHeads(heads, 0, chosen, strict), gocore.Address(out))
	})
}

//export rh_cuda_pair_scores
func rh_cuda_pair_scores(device, queue uintptr, heads, count int, slope, low, high, rate float64, seed, storedSeed, vertex, edge, vertices, edges, scores, slopes uint64) *C.char {
	return guard(func() error {
		a := gocore.Attention{Slope: slope, Low: low, High: high, Dropout: gocore.Dropout{Rate: rate, Seed: seed}}
		return stream(device, queue).PairScores(devicePairs(vertex, edge, count), heads, a, gocore.Address(storedSeed),
			gocore.Address(vertices), gocore.Address(edges), gocore.Address(scores), gocore.Address(slopes))
	})
}

// rh_cuda_segment_softmax takes the scores and the norms as the call's matrices.
//
//export rh_cuda_segment_softmax
func rh_cuda_segment_softmax(device, queue uintptr, hop, call unsafe.Pointer, out uint64) *C.char {
	return guard(func() error {
		scores, norms, scratch := (*MatrixCall)(call).onDevice(0)
		h := deviceHop(hop, scratch)
		return stream(device, queue).SegmentSoftmax(h, gocore.DevicePairs{Receivers: h.Owners, Count: scores.Rows}, scores.Address, norms, gocore.Address(out))
	})
}

//export rh_cuda_compare_nonzeros
func rh_cuda_compare_nonzeros(device, queue uintptr, kind, count int, given, kept, differs uint64, blocks int) *C.char {
	return guard(func() error {
		return stream(device, queue).CompareNonzeros(gocore.Address(given), gocore.DeviceType(kind), count, gocore.Address(kept), gocore.Address(differs), blocks)
	})
}

//export rh_cuda_compare
func rh_cuda_compare(device, queue uintptr, count int, given uint64, givenBytes, stride int, kept uint64, keptBytes int, differs uint64, blocks int) *C.char {
	return guard(func() error {
		return stream(device, queue).Compare(gocore.DeviceIntegers{Address: gocore.Address(given), Bytes: givenBytes},
			gocore.DeviceIntegers{Address: gocore.Address(kept), Bytes: keptBytes}, count, stride, gocore.Address(differs), blocks)
	})
}

package cpu

import (
	"math"
	"math/bits"
	"slices"
	"sync"

	"rhgnn/gocore/internal/incidence"
	"rhgnn/gocore/internal/memory"
)

// Hop is each receiver's senders. Entry k's row in any matrix that has one for each incidence
// is Places[k].
//
// The columns of the senders' and the receivers' matrices fall into heads of equal width, and
// each head has its own column of weights.
type Hop struct {
	incidence.CSR
	Places []int32
}

// headKernels is one instruction set's kernels for hops with heads.
type headKernels[T Float] struct {
	// tile is the most columns that sum takes from the first on, for heads of so many columns.
	tile  func(first, columns int) int
	sum   func(h Hop, lo, hi, first, width int, weights, x, out Matrix[T])
	dots  func(h Hop, lo int, owners []int32, receivers, x, out Matrix[T])
	pairs func(p Pairs, factors []T, first, width int, x, out Matrix[T])
}

func headTwins[T Float]() headKernels[T] {
	return headKernels[T]{func(int, int) int { return math.MaxInt32 }, headSumGo[T], headDotsGo[T], pairSumGo[T]}
}

// headSumGo makes some columns of the rows lo to hi of SegmentSum.
func headSumGo[T Float](h Hop, lo, hi, first, width int, weights, x, out Matrix[T]) {
	columns := x.Cols / weights.Cols
	for r := lo; r < hi; r++ {
		sum := out.Row(r)[first:][:width]
		clear(sum)
		for k := h.Ptr[r]; k < h.Ptr[r+1]; k++ {
			row, factors := x.Row(int(h.Idx[k]))[first:][:width], weights.Row(int(h.Places[k]))
			for c, head := 0, first/columns; c < width; head++ {
				for end := min((head+1)*columns-first, width); c < end; c++ {
					sum[c] += factors[head] * row[c]
				}
			}
		}
	}
}

// headDotsGo makes the entries of PairDots from lo on, whose receivers are the owners.
func headDotsGo[T Float](h Hop, lo int, owners []int32, receivers, x, out Matrix[T]) {
	columns := x.Cols / out.Cols
	for i, r := range owners {
		row, sender, dots := receivers.Row(int(r)), x.Row(int(h.Idx[lo+i])), out.Row(int(h.Places[lo+i]))
		for head := range dots {
			var total T
			for c := head * columns; c < (head+1)*columns; c++ {
				total += row[c] * sender[c]
			}
			dots[head] = total
		}
	}
}

// entriesPerTask balances work on incidences, however they are spread over rows.
const entriesPerTask = 2048

// eachRows covers a side's rows with ranges that hold equally many incidences.
func eachRows(m Machine, side incidence.CSR, steps int, do func(lo, hi int)) {
	m.For(steps).Ranges(len(side.Idx)+1, entriesPerTask, func(_, lo, hi int) {
		do(side.RowAt(lo), side.RowAt(hi))
	})
}

// SegmentSum sets each receiver's row of out to the sum of its senders' rows of x, with each head
// times its weight. A long row is summed in pieces, which the threads share. The pieces depend on
// the row alone, so the sum has the same bits at any thread count.
func SegmentSum[T Float](m Machine, h Hop, weights, x, out Matrix[T]) {
	if x.Cols == 0 || len(h.Idx) == 0 {
		clear(out.Data)
		return
	}
	k, columns := headKernelsOf[T](m.ISA), x.Cols/weights.Cols
	// The tiles of a task follow each other, while its indices and weights are in the cache.
	sum := func(h Hop, lo, hi int, out Matrix[T]) {
		for first := 0; first < x.Cols && lo < hi; {
			width := min(k.tile(first, columns), x.Cols-first)
			k.sum(h, lo, hi, first, width, weights, x, out)
			first += width
		}
	}
	steps, long := len(h.Idx)*max(x.Cols, 16)/4, h.longRows()
	eachRows(m, h.CSR, steps, func(lo, hi int) {
		for i, _ := slices.BinarySearch(long, lo); i < len(long) && long[i] < hi; i++ {
			sum(h, lo, long[i], out)
			lo = long[i] + 1
		}
		sum(h, lo, hi, out)
	})
	if len(long) == 0 {
		return
	}
	// Piece i of all the long rows is the entries bounds[2i] to bounds[2i+1].
	var bounds []int
	for _, r := range long {
		for begin := h.Ptr[r]; begin < h.Ptr[r+1]; begin += entriesPerTask {
			bounds = append(bounds, begin, min(begin+entriesPerTask, h.Ptr[r+1]))
		}
	}
	memory.Need("summing long rows", len(bounds)/2*x.Cols*sizeOf[T]())
	pieces := Matrix[T]{make([]T, len(bounds)/2*x.Cols), len(bounds) / 2, x.Cols}
	m.For(steps).Each(pieces.Rows, func(_, i int) {
		sum(Hop{incidence.CSR{Ptr: bounds[2*i:][:2], Idx: h.Idx}, h.Places}, 0, 1, Matrix[T]{pieces.Row(i), 1, x.Cols})
	})
	next := 0
	for _, r := range long {
		clear(out.Row(r))
		for range ceilDiv(h.Len(r), entriesPerTask) {
			addScaled(out.Row(r), 1, pieces.Row(next))
			next++
		}
	}
}

// longRows lists, in order, the rows that are longer than two tasks.
func (h Hop) longRows() (rows []int) {
	for k := 0; k < len(h.Idx); {
		r := h.RowAt(k+1) - 1
		if h.Len(r) > 2*entriesPerTask {
			rows = append(rows, r)
		}
		k = max(k+2*entriesPerTask, h.Ptr[r+1])
	}
	return rows
}

var ownerLists = sync.Pool{New: func() any { return new([entriesPerTask]int32) }}

// eachEntries calls do for stretches of entries from lo on, with the receiver of each. Most rows are
// short, so a loop over each row would spend its time on mispredicted ends.
func eachEntries(m Machine, h Hop, steps int, do func(lo int, owners []int32)) {
	m.For(steps).Each(ceilDiv(len(h.Idx), entriesPerTask), func(_, task int) {
		list := ownerLists.Get().(*[entriesPerTask]int32)
		defer ownerLists.Put(list)
		lo := task * entriesPerTask
		owners, first := list[:min(entriesPerTask, len(h.Idx)-lo)], h.RowAt(lo+1)
		clear(owners)
		for _, begin := range h.Ptr[first:h.RowAt(lo+len(owners))] {
			owners[begin-lo]++
		}
		receiver := int32(first - 1)
		for i, started := range owners {
			receiver += started
			owners[i] = receiver
		}
		do(lo, owners)
	})
}

// PairDots sets out, for each incidence and head, to the product of its receiver's and its
// sender's rows: the gradient of its weight.
func PairDots[T Float](m Machine, h Hop, receivers, senders, out Matrix[T]) {
	if senders.Cols == 0 {
		clear(out.Data)
		return
	}
	dots := headKernelsOf[T](m.ISA).dots
	eachEntries(m, h, len(h.Idx)*max(senders.Cols, 16)/4, func(lo int, owners []int32) {
		dots(h, lo, owners, receivers, senders, out)
	})
}

// Chosen has a bit for each incidence and column, in whole words a row.
type Chosen []uint16

func (c Chosen) row(place int32, columns int) []uint16 {
	words := ceilDiv(columns, MaskBits)
	return c[int(place)*words:][:words]
}

// ChosenSum is SegmentSum over the chosen elements. weights may have no data, for all ones.
func ChosenSum[T Float](m Machine, h Hop, chosen Chosen, weights, x, out Matrix[T]) {
	columns := uint32(x.Cols / weights.Cols)
	eachRows(m, h.CSR, len(h.Idx)*max(x.Cols, 16)/4, func(lo, hi int) {
		clear(out.Data[lo*x.Cols : hi*x.Cols])
		for r := lo; r < hi; r++ {
			sum := out.Row(r)
			for k := h.Ptr[r]; k < h.Ptr[r+1]; k++ {
				row, place := x.Row(int(h.Idx[k])), h.Places[k]
				for i, word := range chosen.row(place, x.Cols) {
					for ; word != 0; word &= word - 1 {
						if c := i*MaskBits + bits.TrailingZeros16(word); weights.Data == nil {
							sum[c] += row[c]
						} else {
							sum[c] += row[c] * weights.Data[int(place)*weights.Cols+int(uint32(c)/columns)]
						}
					}
				}
			}
		}
	})
}

// ChosenDots is PairDots over the chosen elements.
func ChosenDots[T Float](m Machine, h Hop, chosen Chosen, receivers, senders, out Matrix[T]) {
	columns := uint32(senders.Cols / out.Cols)
	eachEntries(m, h, len(h.Idx)*max(senders.Cols, 16)/4, func(lo int, owners []int32) {
		for i, r := range owners {
			k, row := lo+i, receivers.Row(int(r))
			sender, dots := senders.Row(int(h.Idx[k])), out.Row(int(h.Places[k]))
			clear(dots)
			for i, word := range chosen.row(h.Places[k], senders.Cols) {
				for ; word != 0; word &= word - 1 {
					c := i*MaskBits + bits.TrailingZeros16(word)
					dots[uint32(c)/columns] += row[c] * sender[c]
				}
			}
		}
	})
}

// Totals sets each receiver's row of out to the sum of its incidences' rows of x.
func Totals[T Float](m Machine, h Hop, x, out Matrix[T]) {
	eachRows(m, h.CSR, 4*len(x.Data), func(lo, hi int) {
		totals := make([]float64, x.Cols)
		for r := lo; r < hi; r++ {
			sumRows(totals, x.Data, h.placesOf(r))
			row := out.Row(r)[:len(totals)]
			for c, total := range totals {
				row[c] = T(total)
			}
		}
	})
}

// Spread copies each receiver's row of x to its incidences' rows of out.
func Spread[T Float](m Machine, h Hop, x, out Matrix[T]) {
	eachEntries(m, h, 4*len(out.Data), func(lo int, owners []int32) {
		for i, place := range h.Places[lo:][:len(owners)] {
			if x.Cols == 1 {
				out.Data[place] = x.Data[owners[i]]
			} else {
				copy(out.Data[int(place)*x.Cols:], x.Data[int(owners[i])*x.Cols:][:x.Cols])
			}
		}
	})
}

func (h Hop) placesOf(receiver int) []int32 { return h.Places[h.Ptr[receiver]:h.Ptr[receiver+1]] }

// sumRows sums some rows of a matrix that is as wide as totals. In float64, a long row needs no pieces.
func sumRows[T Float](totals []float64, data []T, rows []int32) {
	for c := range totals {
		totals[c] = 0
	}
	for _, r := range rows {
		for c, y := range data[int(r)*len(totals):][:len(totals)] {
			totals[c] += float64(y)
		}
	}
}

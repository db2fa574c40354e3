package cpu

import "slices"

// gateRows is the most rows in one call of the kernel.
const gateRows = 64

// Gate takes a gradient back through an epilogue that wrote e.Mask, or none. out
// gets the rows listed, or all if rows is nil. If it has room for all, they keep
// their places, and the others are 0. biasGrad gets the sum over all rows.
func Gate[T Float](m Machine, grad, out Matrix[T], rows []int32, e *Epilogue[T], biasGrad []T) {
	clear(biasGrad)
	width := grad.Cols
	if width == 0 {
		return
	}
	k, scale := kernelsOf[T](m.ISA), T(e.Scale())
	words, size := ceilDiv(width, MaskBits), rowsPerTask(grad.Rows, width)
	mask, step := e.Mask, words
	if mask == nil {
		mask, step = slices.Repeat([]uint16{1<<MaskBits - 1}, words), 0
	}
	// A bias that comes before the map has a factor of 0 on the rows not listed.
	unlisted := rows != nil && biasGrad != nil && e.Factor == nil
	spaced := out.Rows == grad.Rows
	team := m.For(grad.Rows * max(width, 16))
	totals := Matrix[T]{aligned[T](ceilDiv(grad.Rows, size) * words * MaskBits), 0, words * MaskBits}
	spare := Matrix[T]{Cols: gateRows}
	if unlisted {
		spare.Cols += gateRows * width
	}
	spare.Data = aligned[T](team.Size() * spare.Cols)
	team.Ranges(grad.Rows, size, func(worker, lo, hi int) {
		total, own := totals.Row(lo/size), spare.Row(worker)
		// gate handles up to gateRows rows from begin, and returns how many.
		gate := func(to []T, begin, end int) int {
			factors := own[:min(end-begin, gateRows)]
			for i := range factors {
				factors[i] = 1
				if e.Factor != nil {
					factors[i] = T(e.Factor[begin+i])
				}
			}
			k.gate(to, grad.Data[begin*width:], total, factors, mask[begin*step:], step, width, scale)
			return len(factors)
		}
		if rows == nil {
			for lo < hi {
				lo += gate(out.Data[lo*width:], lo, hi)
			}
			return
		}
		next, _ := slices.BinarySearch(rows, int32(lo))
		for lo < hi {
			gapEnd := hi
			if next < len(rows) {
				gapEnd = min(int(rows[next]), hi)
			}
			to := next
			if spaced {
				clear(out.Data[lo*width : gapEnd*width])
				to = gapEnd
			}
			for unlisted && lo < gapEnd {
				lo += gate(own[gateRows:], lo, gapEnd)
			}
			lo = gapEnd
			run := 0
			for run < gateRows && lo+run < hi && next+run < len(rows) && int(rows[next+run]) == lo+run {
				run++
			}
			if run > 0 {
				gate(out.Data[to*width:], lo, lo+run)
			}
			lo, next = lo+run, next+run
		}
	})
	for task := 0; biasGrad != nil && task*size < grad.Rows; task++ {
		addScaled(biasGrad, 1, totals.Row(task)[:width])
	}
}

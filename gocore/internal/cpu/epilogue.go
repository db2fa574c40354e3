package cpu

import "slices"

// Dropout zeroes each element with probability Rate, and scales the rest up. Which
// ones is a function of the seed, the row and the column alone.
type Dropout struct {
	Rate float64
	Seed uint64
}

func (d Dropout) threshold() uint32 { return uint32(d.Rate * (1 << 31)) }

// Scale is the factor on the elements that are kept.
func (d Dropout) Scale() float64 {
	if d.Rate >= 1 {
		return 0
	}
	return 1 / (1 - d.Rate)
}

// keys gives a row's two hash keys, by the SplitMix64 generator.
func (d Dropout) keys(row int) (start, salt uint32) {
	z := d.Seed + uint64(row+1)*0x9E3779B97F4A7C15
	z = (z ^ z>>30) * 0xBF58476D1CE4E5B9
	z = (z ^ z>>27) * 0x94D049BB133111EB
	z ^= z >> 31
	return uint32(z), uint32(z >> 32)
}

// Epilogue is dropout(relu(y + Factor ⊗ Bias + Residual)), done as y's rows are
// made. Any slice may be nil; a nil Factor is all ones.
type Epilogue[T Float] struct {
	Bias, Residual []T
	Factor         []float64
	ReLU           bool
	Dropout
	// Mask gets a bit per element that a gradient passes through, in whole words a row.
	Mask []uint16
}

// finisher is one worker's epilogue on one stretch of columns.
type finisher[T Float] struct {
	e        *Epilogue[T]
	kernel   func(*finish[T])
	from, to Matrix[T]
	first, n int
	args     finish[T]
}

func (e *Epilogue[T]) finisher(k *kernels[T], to, from Matrix[T], first, n int) finisher[T] {
	if e == nil {
		return finisher[T]{}
	}
	f := finisher[T]{e, k.finish, from, to, first, n, finish[T]{
		factor: 1, scale: T(e.Scale()), relu: e.ReLU, threshold: e.threshold(),
	}}
	if e.Bias != nil {
		f.args.bias = e.Bias[first:][:n]
	}
	return f
}

// finishRow applies the epilogue to row r. empty says that the row is an empty sum,
// already written as zeros.
func (f *finisher[T]) finishRow(r int, empty bool) {
	e, a, at := f.e, &f.args, r*f.to.Cols+f.first
	if e.Mask != nil {
		a.mask = e.Mask[r*ceilDiv(f.to.Cols, MaskBits)+f.first/MaskBits:][:ceilDiv(f.n, MaskBits)]
	}
	if e.Factor != nil {
		a.factor = T(e.Factor[r])
	}
	if e.Residual != nil {
		a.residual = e.Residual[at:][:f.n]
	} else if empty && (e.Bias == nil || a.factor == 0) {
		clear(a.mask)
		return
	}
	if a.threshold > 0 {
		a.start, a.salt = e.keys(r)
		a.start += uint32(f.first) * drawStep
	}
	a.dst, a.src = f.to.Data[at:][:f.n], f.from.Data[at:][:f.n]
	f.kernel(a)
}

// rowsPerTask depends on the shape alone, so sums over tasks keep their order.
func rowsPerTask(rows, cols int) int {
	return max(ceilDiv(rows, 256), ceilDiv(8192, max(cols, 16)))
}

// Activate sets out to the epilogue of x.
func Activate[T Float](m Machine, x, out Matrix[T], e *Epilogue[T]) {
	if x.Cols == 0 {
		return
	}
	m.For(len(x.Data)).Ranges(x.Rows, rowsPerTask(x.Rows, x.Cols), func(_, lo, hi int) {
		f := e.finisher(kernelsOf[T](m.ISA), out, x, 0, x.Cols)
		for r := lo; r < hi; r++ {
			f.finishRow(r, false)
		}
	})
}

// Gate takes a gradient back through an epilogue that wrote e.Mask, or none. out
// gets the rows listed, or all if rows is nil. biasGrad gets the sum over all rows.
func Gate[T Float](m Machine, grad, out Matrix[T], rows []int32, e *Epilogue[T], biasGrad []T) {
	clear(biasGrad)
	if grad.Cols == 0 {
		return
	}
	k, scale := kernelsOf[T](m.ISA), T(e.Scale())
	words, size := ceilDiv(grad.Cols, MaskBits), rowsPerTask(grad.Rows, grad.Cols)
	open := make([]uint16, words)
	for i := range open {
		open[i] = 1<<MaskBits - 1
	}
	totals := Matrix[T]{aligned[T](ceilDiv(grad.Rows, size) * words * MaskBits), 0, words * MaskBits}
	m.For(len(grad.Data)).Ranges(grad.Rows, size, func(_, lo, hi int) {
		total, next := totals.Row(lo/size), lo
		var unlisted []T
		if rows != nil {
			next, _ = slices.BinarySearch(rows, int32(lo))
		}
		for r := lo; r < hi; r++ {
			mask, factor := open, T(1)
			if e.Mask != nil {
				mask = e.Mask[r*words:][:words]
			}
			if e.Factor != nil {
				factor = T(e.Factor[r])
			}
			if rows == nil || next < len(rows) && int(rows[next]) == r {
				k.gate(out.Row(next), grad.Row(r), total, mask, scale, factor)
				next++
			} else if biasGrad != nil && factor != 0 {
				if unlisted == nil {
					unlisted = make([]T, grad.Cols)
				}
				k.gate(unlisted, grad.Row(r), total, mask, scale, factor)
			}
		}
	})
	for task := 0; biasGrad != nil && task*size < grad.Rows; task++ {
		addScaled(biasGrad, 1, totals.Row(task)[:grad.Cols])
	}
}

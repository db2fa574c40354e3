package cpu

// chunkOrder numbers a chunk's rows for gather.
var chunkOrder = func() (order [chunkRows]uint32) {
	for r := range order {
		order[r] = uint32(r)
	}
	return order
}()

// transposeBlock rows of a weight's transpose are moved by one task.
const transposeBlock = 64

// ProjectScratch is the number of elements that either product needs as scratch.
func (f *Features[T]) ProjectScratch(m Machine, width int) int {
	tile, tiles, parts := f.split(m, width)
	return f.Cols * tile * tiles * parts
}

// Project sets out to f · weightᵀ.
func (f *Features[T]) Project(m Machine, weight, out Matrix[T], scratch []T) {
	k := kernelsOf[T](m.ISA)
	width, stride := out.Cols, padded[T](out.Cols, 64)
	if width == 0 {
		return
	}
	identity := f.isIdentity()
	if identity {
		scratch, stride = out.Data, width
	}
	m.For(4*len(weight.Data)).Ranges(f.Cols, transposeBlock, func(_, lo, hi int) {
		k.transpose(scratch[lo*stride:], stride, weight.Data[lo:], f.Cols, width, hi-lo)
	})
	if identity {
		return
	}
	f.team(m, width).Each(len(f.chunks), func(_, i int) {
		c := f.chunks[i]
		k.gather(&gather[T]{
			ptr: c.ptr, dst: chunkOrder[:len(c.ptr)-1], col: c.col, val: c.val, width: width,
			in: scratch, inStride: stride, out: out.Data[i*chunkRows*width:], outStride: width,
		})
	})
}

func (f *Features[T]) team(m Machine, width int) Machine {
	m.Team = m.For((int(f.entries.Load()) + 2*f.Rows) * max(width, 16) / 4)
	return m
}

// split shares the weight's gradient among the threads: by tiles of its width,
// and then by parts of the rows, if there are enough entries to pay for adding
// up the parts.
func (f *Features[T]) split(m Machine, width int) (tile, tiles, parts int) {
	threads, width := f.team(m, width).Size(), max(width, 1)
	tile = min(padded[T](max(ceilDiv(width, threads), min(width, 32)), 64), tileBytes/sizeOf[T]())
	tiles = ceilDiv(width, tile)
	parts = max(min(threads/tiles, int(f.entries.Load())/(8*f.Cols+1), len(f.chunks)), 1)
	return tile, tiles, parts
}

// WeightGrad sets out to gradᵀ · f.
func (f *Features[T]) WeightGrad(m Machine, grad, out Matrix[T], scratch []T) {
	k := kernelsOf[T](m.ISA)
	if len(out.Data) == 0 {
		return
	}
	if f.isIdentity() {
		m.For(4*len(out.Data)).Ranges(f.Cols, transposeBlock, func(_, lo, hi int) {
			k.transpose(out.Data[lo:], f.Cols, grad.Data[lo*grad.Cols:], grad.Cols, hi-lo, grad.Cols)
		})
		return
	}
	tile, tiles, parts := f.split(m, grad.Cols)
	sums := Matrix[T]{scratch, tiles * parts, f.Cols * tile}
	f.team(m, grad.Cols).Each(sums.Rows, func(_, task int) {
		first, part, sum := task/parts*tile, task%parts, sums.Row(task)
		clear(sum)
		for i := len(f.chunks) * part / parts; i < len(f.chunks)*(part+1)/parts; i++ {
			c := f.chunks[i]
			for r, end := range c.ptr[1:] {
				row := grad.Row(i*chunkRows + r)[first:min(first+tile, grad.Cols)]
				k.scatter(sum, tile, row, c.col[c.ptr[r]:end], c.val[c.ptr[r]:end])
			}
		}
	})
	blocks := ceilDiv(f.Cols, transposeBlock)
	m.For(4*len(out.Data)).Each(tiles*blocks, func(_, task int) {
		t, lo := task/blocks, task%blocks*transposeBlock
		hi := min(lo+transposeBlock, f.Cols)
		sum := sums.Row(t * parts)[lo*tile : hi*tile]
		for part := 1; part < parts; part++ {
			addScaled(sum, 1, sums.Row(t*parts + part)[lo*tile:hi*tile])
		}
		k.transpose(out.Data[t*tile*f.Cols+lo:], f.Cols, sum, tile, hi-lo, min(tile, grad.Cols-t*tile))
	})
}

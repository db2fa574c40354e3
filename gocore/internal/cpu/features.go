package cpu

import (
	"fmt"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"

	"rhgnn/gocore/internal/memory"
)

// chunkRows is the number of rows that are compressed and multiplied together.
const chunkRows = 256

// SparseBelow is the density under which a sparse product beats a dense one.
const SparseBelow = 0.125

// chunk is some consecutive rows of a Features, as CSR.
type chunk[T Float] struct {
	ptr []int
	col []uint32
	val []T
}

// compressing names this file's work where it does not fit in memory.
const compressing = "compressing the features"

// grow makes room for more entries. A recycled chunk seldom needs it.
func (c *chunk[T]) grow(more int) {
	c.col = memory.Grow(compressing, c.col, more)
	c.val = memory.Grow(compressing, c.val, cap(c.col)-len(c.val))
}

// Features is a checked private copy of some rows of a sparse feature matrix.
type Features[T Float] struct {
	Rows, Cols        int
	chunks            []*chunk[T]
	entries           atomic.Int64
	identity, dropped bool

	// reused says that the same features have been given again.
	reused      atomic.Bool
	transposing sync.Once
	bands       []band[T]
	// work has the terms in the bands before each column.
	work []int
}

// spareChunks recycles the chunks of each precision, for features that change from call to call.
var spareChunks [2]sync.Pool

// Release recycles the features' memory. They must not be used again.
func (f *Features[T]) Release() {
	for _, c := range f.chunks {
		if c != nil {
			spareChunks[sizeOf[T]()/8].Put(c)
		}
	}
	f.chunks = nil
}

// compress builds features from the listed rows, or from all numRows if rows is
// nil. fill appends one row to a chunk, and returns false to give up.
func compress[T Float](m Machine, numRows, cols, steps int, rows []int32, fill func(worker int, c *chunk[T], row int) bool) *Features[T] {
	if rows != nil {
		numRows = len(rows)
	}
	f := &Features[T]{Rows: numRows, Cols: cols, chunks: make([]*chunk[T], ceilDiv(numRows, chunkRows))}
	var failed atomic.Bool
	m.For(steps).Ranges(numRows, chunkRows, func(worker, lo, hi int) {
		c, ok := spareChunks[sizeOf[T]()/8].Get().(*chunk[T])
		if !ok {
			memory.Need(compressing, 16*chunkRows)
			c = new(chunk[T])
		}
		c.ptr, c.col, c.val = append(c.ptr[:0], 0), c.col[:0], c.val[:0]
		f.chunks[lo/chunkRows] = c
		for r := lo; r < hi && !failed.Load(); r++ {
			row := r
			if rows != nil {
				row = int(rows[r])
			}
			if !fill(worker, c, row) {
				failed.Store(true)
			}
			c.ptr = append(c.ptr, len(c.col))
		}
		f.entries.Add(int64(len(c.col)))
	})
	if failed.Load() {
		f.Release()
		return nil
	}
	f.identity = f.isIdentity()
	return f
}

// Drop applies dropout as Activate would to the whole matrix, of which f holds the
// listed rows, or all if rows is nil.
func (f *Features[T]) Drop(m Machine, d Dropout, rows []int32) {
	if d.Rate == 0 {
		return
	}
	f.identity, f.dropped = false, true
	threshold, scale := d.Threshold(), T(d.Scale())
	m.For(4*int(f.entries.Load())).Each(len(f.chunks), func(_, i int) {
		c, begin, kept := f.chunks[i], 0, 0
		col, val := c.col, c.val
		for r, end := range c.ptr[1:] {
			row := i*chunkRows + r
			if rows != nil {
				row = int(rows[row])
			}
			start, salt := d.keys(row)
			for k := begin; k < end; k++ {
				id := col[k]
				col[kept], val[kept] = id, val[k]*scale
				// Counted without a branch, which would be mispredicted half the time.
				kept += int(uint64(int64(threshold)-1-int64(draw(start+id*drawStep, salt))) >> 63)
			}
			c.ptr[r+1], begin = kept, end
		}
		f.entries.Add(int64(kept - len(col)))
		c.col, c.val = col[:kept], val[:kept]
	})
}

// Entries counts the stored entries.
func (f *Features[T]) Entries() int { return int(f.entries.Load()) }

// List writes out the entries, row by row. Each slice has room for Entries.
func (f *Features[T]) List(row, col []int64, val []T) {
	at := 0
	for i, c := range f.chunks {
		for r, end := range c.ptr[1:] {
			for k := c.ptr[r]; k < end; k++ {
				row[at+k], col[at+k] = int64(i*chunkRows+r), int64(c.col[k])
			}
		}
		at += copy(val[at:], c.val)
	}
}

// isIdentity reports whether f is the stand-in for vertices that have no features.
func (f *Features[T]) isIdentity() bool {
	if f.Rows != f.Cols || f.entries.Load() != int64(f.Rows) {
		return false
	}
	for i, c := range f.chunks {
		for r, end := range c.ptr[1:] {
			if end != r+1 || int(c.col[r]) != i*chunkRows+r || c.val[r] != 1 {
				return false
			}
		}
	}
	return true
}

// holds reports whether f has this shape, and passes a test on each chunk. f may be nil.
func (f *Features[T]) holds(m Machine, numRows, cols int, rows []int32, same func(i int, c *chunk[T]) bool) bool {
	if rows != nil {
		numRows = len(rows)
	}
	if f == nil || f.Rows != numRows || f.Cols != cols {
		return false
	}
	var differs atomic.Bool
	m.For(int(f.entries.Load())+4*f.Rows).Each(len(f.chunks), func(_, i int) {
		if !differs.Load() && !same(i, f.chunks[i]) {
			differs.Store(true)
		}
	})
	if differs.Load() {
		return false
	}
	f.reused.Store(true)
	return true
}

// isCSR reports whether the chunk has the very entries of the listed rows from first on.
func isCSR[T Float, I Index](c *chunk[T], first int, ptr, col []I, val []T, listed Rows[T]) bool {
	for lo, hi := 0, len(c.ptr)-1; lo < hi; {
		run := listed.run(first+lo, first+hi)
		bounds, own := ptr[listed.number(first+lo):][:run+1], c.ptr[lo:][:run+1]
		begin, end := int(bounds[0]), int(bounds[run])
		if begin < 0 || begin > end || end > len(col) {
			return false
		}
		for i, bound := range bounds {
			if int(bound)-begin != own[i]-own[0] {
				return false
			}
		}
		if !sameBits(val[begin:end], c.val[own[0]:own[run]]) || !sameIndices(col[begin:end], c.col[own[0]:own[run]]) {
			return false
		}
		lo += run
	}
	return true
}

var firstRow = offsets{0}

// FromDense compresses x, or returns nil unless under a share of its elements are not zero. Like the other ways
// to make features, it returns earlier, which may be nil, if that has the very same entries.
func FromDense[T Float](m Machine, x Matrix[T], rows []int32, share float64, earlier *Features[T]) *Features[T] {
	// A sample decides, so that dense features cost next to nothing here.
	if density(kernelsOf[T](m.ISA), Rows[T]{x, rows}) >= share {
		return nil
	}
	if earlier.Holds(m, x, rows) {
		earlier.reused.Store(true)
		return earlier
	}
	s := newScanner(m, x)
	return compress(m, x.Rows, x.Cols, len(x.Data)/4, rows, func(worker int, c *chunk[T], r int) bool {
		row := x.Row(r)
		mask, found := s.scan(worker, r)
		n := len(c.col)
		end := n + found
		if end > cap(c.col) {
			c.grow(end - n)
		}
		col, val := c.col[:end], c.val[:end]
		for i, set := range mask {
			for ; set != 0; set &= set - 1 {
				id := 64*i + bits.TrailingZeros64(set)
				col[n], val[n] = uint32(id), row[id]
				n++
			}
		}
		c.col, c.val = col, val
		return len(c.col) <= chunkRows*x.Cols/2
	})
}

// Index is an integer type of a sparse tensor's indices.
type Index interface{ int32 | int64 }

// FromCSR checks and copies a CSR matrix.
func FromCSR[T Float, I Index](m Machine, cols int, ptr, col []I, val []T, rows []int32, earlier *Features[T]) (*Features[T], error) {
	listed := Rows[T]{Matrix[T]{Rows: len(ptr) - 1}, rows}
	if earlier.holds(m, listed.Rows, cols, rows, func(i int, c *chunk[T]) bool { return isCSR(c, i*chunkRows, ptr, col, val, listed) }) {
		return earlier, nil
	}
	f := compress(m, len(ptr)-1, cols, 2*len(col)+16*len(ptr), rows, func(_ int, c *chunk[T], r int) bool {
		begin, end := int(ptr[r]), int(ptr[r+1])
		if begin < 0 || begin > end || end > len(col) {
			return false
		}
		n, largest := len(c.col), uint64(0)
		if n+end-begin > cap(c.col) {
			c.grow(end - begin)
		}
		c.col = c.col[:n+end-begin]
		to := c.col[n:]
		for i, id := range col[begin:end][:len(to)] {
			to[i], largest = uint32(id), max(largest, uint64(id))
		}
		c.val = append(c.val, val[begin:end]...)
		return begin == end || largest < uint64(cols)
	})
	if f == nil {
		return nil, outside(len(ptr)-1, cols)
	}
	return f, nil
}

// FromCOO is FromCSR for entries in any order.
func FromCOO[T Float](m Machine, numRows, cols int, row, col []int64, val []T, rows []int32, earlier *Features[T]) (*Features[T], error) {
	memory.Need(compressing, 8*numRows)
	ptr := make([]int64, numRows+1)
	sorted, last, run := true, int64(0), 0
	for k, r := range row {
		if r != last || k == 0 {
			if r < 0 || r >= int64(numRows) {
				return nil, outside(numRows, cols)
			}
			ptr[last+1] += int64(k - run)
			sorted, last, run = sorted && r >= last, r, k
		}
	}
	if len(row) > 0 {
		ptr[last+1] += int64(len(row) - run)
	}
	for r := range numRows {
		ptr[r+1] += ptr[r]
	}
	if sorted {
		return FromCSR(m, cols, ptr, col, val, rows, earlier)
	}
	memory.Need(compressing, 8*numRows+(8+sizeOf[T]())*len(col))
	next, sortedCol, sortedVal := slices.Clone(ptr), make([]int64, len(col)), make([]T, len(val))
	for k, r := range row {
		sortedCol[next[r]], sortedVal[next[r]] = col[k], val[k]
		next[r]++
	}
	return FromCSR(m, cols, ptr, sortedCol, sortedVal, rows, earlier)
}

func outside(rows, cols int) error {
	return fmt.Errorf("the sparse features have indices outside their %d × %d shape", rows, cols)
}

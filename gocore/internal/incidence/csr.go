// Package incidence holds a hypergraph's incidence structure in both
// orientations, and checks and normalises what users give.
package incidence

import (
	"sort"

	"rhgnn/gocore/internal/memory"
)

// CSR is a list of rows of ids: row r is Idx[Ptr[r]:Ptr[r+1]].
type CSR struct {
	Ptr []int
	Idx []int32
}

// NewCSR returns a CSR with no rows, and room for the given sizes.
func NewCSR(rows, entries int) CSR {
	memory.Need("a list of incidences", 8*rows+4*entries)
	return CSR{Ptr: make([]int, 1, rows+1), Idx: make([]int32, 0, entries)}
}

// Rows is the number of rows.
func (c CSR) Rows() int { return len(c.Ptr) - 1 }

// Row returns row r, without copying it.
func (c CSR) Row(r int) []int32 { return c.Idx[c.Ptr[r]:c.Ptr[r+1]] }

// Len is the length of row r.
func (c CSR) Len(r int) int { return c.Ptr[r+1] - c.Ptr[r] }

// Longest is the most entries in a row.
func (c CSR) Longest() (most int) {
	for r := range c.Rows() {
		most = max(most, c.Len(r))
	}
	return most
}

// EndRow makes a row of the ids appended to Idx since the last one.
func (c *CSR) EndRow() { c.Ptr = append(c.Ptr, len(c.Idx)) }

// RowAt is the first row that starts at or after entry k.
func (c CSR) RowAt(k int) int { return sort.SearchInts(c.Ptr[:c.Rows()], k) }

// Transpose lists, for each id below cols, the rows that hold it, in order.
func (c CSR) Transpose(cols int) CSR {
	memory.Need("a list of incidences", 8*cols+6*len(c.Idx))
	if cols > 1<<bandBits && len(c.Idx) > 1<<22 {
		return c.transposeInBands(cols)
	}
	t := CSR{Ptr: make([]int, cols+2), Idx: make([]int32, len(c.Idx))}
	for _, id := range c.Idx {
		t.Ptr[int(id)+2]++
	}
	for i := 2; i < len(t.Ptr); i++ {
		t.Ptr[i] += t.Ptr[i-1]
	}
	next := t.Ptr[1:]
	for r := range c.Rows() {
		for _, id := range c.Row(r) {
			t.Idx[next[id]] = int32(r)
			next[id]++
		}
	}
	t.Ptr = t.Ptr[:cols+1]
	return t
}

// bandBits makes a band of ids few enough for their rows' ends to stay in cache.
const bandBits = 13

// transposeInBands sorts the entries by band and then within each band, so that
// neither pass writes all over a large array.
func (c CSR) transposeInBands(cols int) CSR {
	const width = 1 << bandBits
	ends := make([]int, cols/width+2)
	for _, id := range c.Idx {
		ends[id/width+1]++
	}
	for b := 1; b < len(ends); b++ {
		ends[b] += ends[b-1]
	}
	t := CSR{Ptr: make([]int, 1, cols+1), Idx: make([]int32, len(c.Idx))}
	offsets := make([]uint16, len(c.Idx))
	for r := range c.Rows() {
		for _, id := range c.Row(r) {
			at := &ends[id/width]
			t.Idx[*at], offsets[*at] = int32(r), uint16(id%width)
			*at++
		}
	}
	var rows []int32
	for b, begin := 0, 0; b*width < cols; b, begin = b+1, ends[b] {
		var next [width]int
		for _, offset := range offsets[begin:ends[b]] {
			next[offset]++
		}
		for i := range min(width, cols-b*width) {
			start := t.Ptr[len(t.Ptr)-1]
			t.Ptr, next[i] = append(t.Ptr, start+next[i]), start
		}
		rows = append(rows[:0], t.Idx[begin:ends[b]]...)
		for k, offset := range offsets[begin:ends[b]] {
			t.Idx[next[offset]] = rows[k]
			next[offset]++
		}
	}
	return t
}

// Distinct drops the repeats from sorted rows.
func (c CSR) Distinct() CSR {
	d := NewCSR(c.Rows(), len(c.Idx))
	for r := range c.Rows() {
		last := int32(-1)
		for _, id := range c.Row(r) {
			if id != last {
				d.Idx = append(d.Idx, id)
			}
			last = id
		}
		d.EndRow()
	}
	return d
}

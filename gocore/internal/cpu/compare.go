package cpu

import (
	"bytes"
	"math/bits"
	"sync/atomic"
	"unsafe"

	"rhgnn/gocore/internal/memory"
)

// everywhere reports whether a test holds for each range of 0..n. What differs mostly does so
// from the start, so a short range is tried before the threads are woken.
func everywhere(m Machine, n, size, steps int, holds func(worker, lo, hi int) bool) bool {
	start := min(n, size/64+1)
	if !holds(0, 0, start) {
		return false
	}
	var failed atomic.Bool
	m.For(steps).Ranges(n-start, size, func(worker, lo, hi int) {
		if !failed.Load() && !holds(worker, start+lo, start+hi) {
			failed.Store(true)
		}
	})
	return !failed.Load()
}

func bytesOf[T any](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(*new(T))))
}

func sameBits[E any](a, b []E) bool { return bytes.Equal(bytesOf(a), bytesOf(b)) }

// Same reports whether given[i*stride] equals kept[i] for every i.
func Same[G, K Index](m Machine, given []G, stride int, kept []K) bool {
	wide, _ := any(given).([]int64)
	narrow, _ := any(kept).([]int32)
	return everywhere(m, len(kept), 1<<14, len(kept)/4, func(_, lo, hi int) bool {
		if stride == 1 && wide != nil && narrow != nil {
			return sameWidened(m.ISA, wide[lo:hi], narrow[lo:hi])
		}
		if stride == 1 {
			return sameIndices(given[lo:hi], kept[lo:hi])
		}
		var differences G
		for ; lo < hi; lo++ {
			differences |= given[lo*stride] ^ G(kept[lo])
		}
		return differences == 0
	})
}

// sameIndices compares two lists of one length.
func sameIndices[G Index, K Index | uint32](given []G, kept []K) bool {
	if unsafe.Sizeof(G(0)) == unsafe.Sizeof(K(0)) {
		return bytes.Equal(bytesOf(given), bytesOf(kept))
	}
	var differences int64
	for ; len(given) >= 4 && len(kept) >= 4; given, kept = given[4:], kept[4:] {
		differences |= (int64(given[0]) ^ int64(kept[0])) | (int64(given[1]) ^ int64(kept[1])) |
			(int64(given[2]) ^ int64(kept[2])) | (int64(given[3]) ^ int64(kept[3]))
	}
	for i, id := range given {
		differences |= int64(id) ^ int64(kept[i])
	}
	return differences == 0
}

// scanner finds the elements of rows that are not zero, with a mask for each worker.
type scanner[T Float] struct {
	x        Matrix[T]
	nonzeros func(bits []uint64, src []T, rows []int, width int)
	masks    []uint64
	words    int
}

// maskGap keeps the workers' masks off each other's cache lines.
const maskGap = 8

func newScanner[T Float](m Machine, x Matrix[T]) scanner[T] {
	words := ceilDiv(x.Cols, 64)
	memory.Need("scanning a matrix", 8*m.Size()*words)
	return scanner[T]{x, kernelsOf[T](m.ISA).nonzeros, make([]uint64, m.Size()*(words+maskGap)), words}
}

func (s scanner[T]) rowsPerTask() int { return ceilDiv(1<<16, max(s.x.Cols, 16)) }

// scan returns a bit for each element of row r that is not zero, and how many are set.
func (s scanner[T]) scan(worker, r int) (mask []uint64, count int) {
	mask = s.masks[worker*(s.words+maskGap):][:s.words]
	s.nonzeros(mask, s.x.Row(r), firstRow, s.x.Cols)
	for _, word := range mask {
		count += bits.OnesCount64(word)
	}
	return mask, count
}

// Holds reports whether f, which may be nil, has the very entries of the listed rows of x, or of all
// if rows is nil. It writes nothing, and so is quicker than compressing them again.
func (f *Features[T]) Holds(m Machine, x Matrix[T], rows []int32) bool {
	listed := Rows[T]{x, rows}
	if f == nil || f.Rows != listed.Len() || f.Cols != x.Cols {
		return false
	}
	s := newScanner(m, x)
	return everywhere(m, f.Rows, s.rowsPerTask(), f.Rows*f.Cols/4, func(worker, lo, hi int) bool {
		for i := lo; i < hi; i++ {
			c, r := f.chunks[i/chunkRows], listed.number(i)
			begin, end := c.ptr[i%chunkRows], c.ptr[i%chunkRows+1]
			if _, count := s.scan(worker, r); count != end-begin {
				return false
			}
			row, values := x.Row(r), c.val[begin:end]
			for k, column := range c.col[begin:][:len(values)] {
				if row[column] != values[k] && (!isNaN(row[column]) || !isNaN(values[k])) {
					return false
				}
			}
		}
		return true
	})
}

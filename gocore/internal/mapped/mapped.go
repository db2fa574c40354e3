// Package mapped reads matrices whose memory may be a file that others can change.
package mapped

import (
	"bytes"
	"errors"
	"hash/crc32"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"syscall"
	"unsafe"

	"rhgnn/gocore/internal/parallel"
)

// ErrGone means that some of the memory no longer has a file behind it.
var ErrGone = errors.New("the mapped file has been shortened, or cannot be read")

// Matrix is elements of Size bytes, laid out as NumPy describes: the strides are in
// bytes, and may be zero or negative.
type Matrix struct {
	First                      unsafe.Pointer
	Rows, Cols                 int
	RowStride, ColStride, Size int
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// stripRows are copied at a time, so that they are still in the cache for their
// checksum, and so that a column-major matrix is read in whole cache lines.
const stripRows = 64

// comparedBytes is roughly what one task compares.
const comparedBytes = 1 << 18

// Copy writes the matrix to dst row by row, and returns the checksum of what it wrote.
// Reading past the end of a mapped file gives ErrGone, not SIGBUS.
func Copy(dst []byte, m Matrix) (checksum uint32, err error) {
	if m.endIsGone() {
		return 0, ErrGone
	}
	defer catchFault(&err, debug.SetPanicOnFault(true))
	rowBytes := m.Cols * m.Size
	for begin := 0; begin < m.Rows && rowBytes > 0; begin += stripRows {
		strip := m
		strip.First, strip.Rows = unsafe.Add(m.First, begin*m.RowStride), min(stripRows, m.Rows-begin)
		to := dst[begin*rowBytes:][:strip.Rows*rowBytes]
		strip.copyTo(to)
		checksum = crc32.Update(checksum, castagnoli, to)
	}
	return checksum, nil
}

// Same reports whether the matrix still has the bytes that Copy wrote to kept. One that is gone
// has not.
func Same(team parallel.Team, kept []byte, m Matrix) bool {
	rowBytes := m.Cols * m.Size
	if m.endIsGone() {
		return false
	}
	var differs atomic.Bool
	strips, rows := make([][]byte, team.Size()), max(stripRows, comparedBytes/max(rowBytes, 1))
	team.Stages([]int{0, (m.Rows + rows - 1) / rows}, func(worker, i int) {
		strip := m
		strip.First, strip.Rows = unsafe.Add(m.First, i*rows*m.RowStride), min(rows, m.Rows-i*rows)
		if !differs.Load() && strip.compare(kept[i*rows*rowBytes:][:strip.Rows*rowBytes], &strips[worker]) != nil {
			differs.Store(true)
		}
	})
	return !differs.Load()
}

var errDiffers = errors.New("the matrix differs from its copy")

// compare copies only a matrix whose elements are not adjacent.
func (m Matrix) compare(kept []byte, scratch *[]byte) (err error) {
	defer catchFault(&err, debug.SetPanicOnFault(true))
	var given []byte
	if m.ColStride == m.Size && m.RowStride == m.Cols*m.Size {
		given = unsafe.Slice((*byte)(m.First), len(kept))
	} else if len(kept) > 0 {
		*scratch = slices.Grow((*scratch)[:0], len(kept))
		given = (*scratch)[:len(kept)]
		m.copyTo(given)
	}
	if !bytes.Equal(given, kept) {
		return errDiffers
	}
	return nil
}

// catchFault is deferred. It turns a fault into ErrGone, and restores the goroutine's setting.
func catchFault(err *error, usual bool) {
	debug.SetPanicOnFault(usual)
	cause := recover()
	if _, isFault := cause.(interface{ Addr() uintptr }); isFault {
		*err = ErrGone
	} else if cause != nil {
		panic(cause)
	}
}

// endIsGone asks Linux, from 5.14 on, whether reading the matrix's last page would fault. Catching
// the fault is not enough: a library that is loaded later may take the SIGBUS handler from Go.
func (m Matrix) endIsGone() bool {
	const populateRead = 22 // MADV_POPULATE_READ
	if runtime.GOOS != "linux" || m.Rows*m.Cols == 0 {
		return false
	}
	last := max((m.Rows-1)*m.RowStride, 0) + max((m.Cols-1)*m.ColStride, 0) + m.Size - 1
	page := (uintptr(m.First) + uintptr(last)) &^ uintptr(os.Getpagesize()-1)
	_, _, errno := syscall.Syscall(syscall.SYS_MADVISE, page, 1, populateRead)
	return errno == syscall.EFAULT
}

func (m Matrix) copyTo(dst []byte) {
	switch {
	case m.ColStride == m.Size:
		m.copyRuns(dst, m.Cols)
	case m.Size == 4:
		copyElements[[4]byte](dst, m)
	case m.Size == 8:
		copyElements[[8]byte](dst, m)
	default:
		m.copyRuns(dst, 1)
	}
}

// copyRuns copies so many adjacent columns at a time.
func (m Matrix) copyRuns(dst []byte, run int) {
	for c := 0; c < m.Cols; c += run {
		for r := range m.Rows {
			copy(dst[(r*m.Cols+c)*m.Size:], unsafe.Slice((*byte)(m.at(r, c)), run*m.Size))
		}
	}
}

func copyElements[E any](dst []byte, m Matrix) {
	to := unsafe.Slice((*E)(unsafe.Pointer(&dst[0])), m.Rows*m.Cols)
	for c := range m.Cols {
		for r := range m.Rows {
			to[r*m.Cols+c] = *(*E)(m.at(r, c))
		}
	}
}

func (m Matrix) at(r, c int) unsafe.Pointer { return unsafe.Add(m.First, r*m.RowStride+c*m.ColStride) }

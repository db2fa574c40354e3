package cuda

import (
	"errors"
	"fmt"
	"math"
)

// Integers is a vector on a device, whose elements have 2, 4 or 8 bytes.
type Integers struct {
	Address Address
	Bytes   int
}

type compareArguments struct {
	given, kept, differs             Address
	count, stride                    uint64
	givenBytes, keptBytes, blocks, _ uint32
}

// Compare is cpu.Same. Each of the blocks writes a float32 to differs, and all of those are 0 if
// given[i*stride] equals kept[i] for every i below count.
func (s Stream) Compare(given, kept Integers, count, stride int, differs Address, blocks int) error {
	for _, size := range []int{given.Bytes, kept.Bytes} {
		if size != 2 && size != 4 && size != 8 {
			return fmt.Errorf("elements of %d bytes cannot be compared", size)
		}
	}
	return launch(s, kernelCompare, blocks, 1, 0, compareArguments{
		given.Address, kept.Address, differs, uint64(count), uint64(stride), uint32(given.Bytes), uint32(kept.Bytes), uint32(blocks), 0,
	})
}

type compareNonzerosArguments struct {
	given, runs, values, differs Address
	count, blocks, format, _     uint32
}

// CompareNonzeros is Compare for count numbers, and a copy of them that leaves out the zeros, as
// kernels/compare.cu lays it out.
func (s Stream) CompareNonzeros(given Address, kind Type, count int, kept, differs Address, blocks int) error {
	if count > math.MaxInt32 || blocks > 1<<16 || kept%8 != 0 || kind > BFloat16 {
		return fmt.Errorf("%d numbers of type %d cannot be compared with a copy at %#x by %d blocks", count, kind, kept, blocks)
	}
	format := Matrix{Address: given, Type: kind}.format()
	return launch(s, kernelCompareNonzeros, blocks, 1, 0, compareNonzerosArguments{
		given, kept, kept + Address(8*ceilDiv(count, 32)), differs, uint32(count), uint32(blocks), format, 0,
	})
}

// Compared is a dense matrix, whose rows and columns are so many elements apart, and the flags that
// its comparison has written.
type Compared struct {
	Address       Address
	RowStep, Step int
	Differs       Address
	Flags         int
}

type redoArguments struct {
	differs, bias, x, in, out                                        Address
	flags, blocks, rows, length, rowStep, step, width, lanes, format uint32
	_                                                                uint32
}

// RedoProduct sets out to matrix · x + bias if the matrix has differed from its copy, and otherwise
// leaves it. The matrix is of x's type, and the bias is float32 or 0.
func (s Stream) RedoProduct(matrix Compared, x, out Matrix, bias Address) error {
	if err := errors.Join(x.fits(x.Rows, x.Cols), out.fits(out.Rows, x.Cols)); err != nil {
		return err
	}
	// Nearly every launch only reads the flags, so it has few blocks.
	blocks, lanes := min(out.Rows, 5*s.Processors), lanesFor(x.Cols)
	return launch(s, kernelRedoProduct, blocks, tiles(x.Cols, lanes), threads*quadBytes, redoArguments{
		matrix.Differs, bias, matrix.Address, x.Address, out.Address, uint32(matrix.Flags), uint32(blocks), uint32(out.Rows), uint32(x.Rows),
		uint32(matrix.RowStep), uint32(matrix.Step), uint32(x.Cols), uint32(lanes), x.format(out.Address), 0,
	})
}

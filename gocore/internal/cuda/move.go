package cuda

import (
	"fmt"

	"rhgnn/gocore/internal/memory"
)

// movingBlocks on each multiprocessor have several times the loads in flight that fill a bus, and
// leave half of its threads to the kernels of another stream.
const movingBlocks = 4

type moveArguments struct {
	block, matrix, index                          Address
	count                                         uint64
	units, unitBytes, indexBytes, back, blocks, _ uint32
}

// MoveRows sets row r of block to row index[r] of matrix, or with back the other way round. An
// index at address 0 counts from 0, and any other is not checked. All three may be pinned.
func (s Stream) MoveRows(block, matrix Address, index Integers, rows, rowBytes int, back bool) error {
	a := moveArguments{block: block, matrix: matrix, index: index.Address, indexBytes: uint32(index.Bytes), unitBytes: 4}
	run := rowBytes // the bytes that are adjacent on both sides
	if index.Address == 0 {
		run *= rows
	} else if index.Bytes != 4 && index.Bytes != 8 {
		return fmt.Errorf("an index cannot have elements of %d bytes", index.Bytes)
	}
	switch offsets := block | matrix | Address(run); {
	case offsets%4 != 0:
		return fmt.Errorf("rows of %d bytes at %#x and %#x are not whole words", rowBytes, block, matrix)
	case offsets%quadBytes == 0:
		a.unitBytes = quadBytes
	}
	if back {
		a.back = 1
	}
	count := rows * rowBytes / int(a.unitBytes)
	blocks := min(ceilDiv(count, threads), movingBlocks*s.Processors)
	a.count, a.units, a.blocks = uint64(count), uint32(rowBytes)/a.unitBytes, uint32(blocks)
	return launch(s, kernelMoveRows, blocks, 1, 0, a)
}

// Pin lets kernels use host memory at its own address, until Unpin. The system can neither swap
// such memory nor reclaim it, so Pin refuses to take over half of what is left. A fork
// copies pinned pages at once, so a child finds zeros there unless they are inherited.
func (d *Device) Pin(host Address, bytes int, inherited bool) error {
	if err := memory.Check("pinning memory", 2*bytes); err != nil {
		return err
	}
	return d.driver.pin(host, bytes, inherited)
}

// Unpin undoes the Pin that began at this address. No queued work may use the memory.
func (d *Device) Unpin(host Address) error { return d.driver.unpin(host) }

package cuda

import (
	"fmt"
)

// Table is arrays that kernels read: made on the host, and copied once to memory
// that the caller keeps for as long as work that uses them is queued.
type Table struct {
	// The rows that a plan reads, writes and needs as scratch. A list has In items.
	In, Out, Scratch int
	// NoRoots is why the maps that take a degree's square root cannot run from these lists.
	NoRoots error

	arrays    [][]uint32
	addresses []Address
	stages    []stageBounds
	sharedEnd int
	// The sizes of the hypergraph, in a table of lists.
	vertices, edges int
	isLists         bool
	// In a table of lists, the length of a piece, and the Pieces of the hyperedges and the vertices.
	piece  int
	pieces [2]int
}

// IsLists reports whether it is a table of lists.
func (t *Table) IsLists() bool { return t.isLists }

// tabling names the making of a table where it does not fit in the host's memory.
const tabling = "a table for the GPU"

// aligned starts each array on a cache line.
func aligned(offset int) int { return ceilDiv(offset, 128) * 128 }

// Bytes is the room that Write needs.
func (t *Table) Bytes() (size int) {
	for _, words := range t.arrays {
		size = aligned(size) + 4*len(words)
	}
	return size
}

// Write lays the table out in the host's memory, for the caller to copy to the device's
// at an address. It drops its own copy.
func (t *Table) Write(host []uint32, at Address) error {
	if at%quadBytes != 0 || 4*len(host) < t.Bytes() {
		return fmt.Errorf("a table of %d bytes needs that room at an aligned address, not %d at %#x", t.Bytes(), 4*len(host), at)
	}
	offset := 0
	for _, words := range t.arrays {
		offset = aligned(offset)
		t.addresses = append(t.addresses, at+Address(offset))
		offset += 4 * copy(host[offset/4:], words)
	}
	t.arrays = nil
	return nil
}

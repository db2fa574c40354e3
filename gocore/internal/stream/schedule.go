// Package stream schedules an aggregation whose rows do not all fit on the device.
//
// The device holds one workspace of rows:
//
//	buffer 0 | buffer 1 | open sums | cache | pieces | resident rows
//
// Block b's new rows arrive in buffer b%2 while the block before it is summed.
// After its own sums, those worth keeping move to the cache. A sum that a block
// leaves open is stored in the workspace, for a later block to read as one more row.
// Resident rows are on the device before the hop starts, and are never sent.
package stream

import "rhgnn/gocore/internal/incidence"

// Limits is the room on the device. The workspace has 2×Buffer + Cache + 1 rows before its pieces.
type Limits struct {
	Buffer  int // rows in each of the two buffers, at least 1
	Cache   int // rows that stay between blocks
	Sums    int // sums in a block, at least 1
	Open    int // further sums in a block, if they stay open
	Entries int // rows that a block's sums read, with repeats; at least 2
	Pieces  int // rows for the partial sums of resident rows
	// Resident counts the last rows of the summed matrix that are on the device.
	Resident int
}

// Base is the row of the workspace at which the resident rows start.
func (l Limits) Base() int { return 2*l.Buffer + 1 + l.Cache + l.Pieces }

// Hop is one aggregation: sum r adds the rows Sums.Row(r). Readers is its transpose.
type Hop struct{ Sums, Readers incidence.CSR }

// HopOf is the aggregation into hyperedges, or else into vertices.
func HopOf(g *incidence.Graph, toEdges bool) Hop { return Hop{g.Side(toEdges), g.Side(!toEdges)} }

// Block counts one block's parts.
type Block struct {
	Sent, Kept     int64 // rows that arrive, and how many of the first of them are cached
	Finished, Open int64 // its sums, in this order
	Entries, Hits  int64 // Hits is the distinct rows found on the device
}

// Schedule is a hop cut into blocks.
type Schedule struct {
	Order  []int32 // the sums, as they are finished
	Blocks []Block
	Sent   []int32 // the rows that arrive, block after block
	// Index has, for each block: the Finished+Open+1 offsets of its sums' entries;
	// the entries, as rows of the workspace; and the workspace rows that the Kept rows and
	// then the Open sums go to, counted from the end of the buffers.
	Index   [][]int32
	Indices int // in all of Index
	Slots   int // workspace rows used for open sums and the cache

	resident []int32 // the rows that the workspace has from base on
	base     int32
}

// Bytes is what the schedule sends to the device.
func (s *Schedule) Bytes(rowBytes int) int { return len(s.Sent)*rowBytes + 4*s.Indices }

// Follow renumbers the rows that are sent or resident, for a matrix that holds the other hop's
// sums in the order that they were finished.
func (s *Schedule) Follow(other *Schedule) {
	places := make([]int32, len(other.Order))
	for place, sum := range other.Order {
		places[sum] = int32(place)
	}
	for i, row := range s.Sent {
		s.Sent[i] = places[row]
	}
	first := int32(len(places) - len(s.resident))
	for i, b := range s.Blocks {
		entries := s.Index[i][b.Finished+b.Open+1:][:b.Entries]
		for k, at := range entries {
			if at >= s.base {
				entries[k] = s.base + places[s.resident[at-s.base]] - first
			}
		}
	}
}

// Uncached is the number of rows sent by streaming whole sums in the given order,
// in chunks that fill the room, each chunk's distinct rows once. A sum that
// overflows the room is a chunk by itself.
func Uncached(h Hop, order []int32, room int) (sent int) {
	seen := make([]int32, h.Readers.Rows())
	chunk, held := int32(1), 0
	mark := func(sum int32) (added int) {
		for _, row := range h.Sums.Row(int(sum)) {
			if seen[row] != chunk {
				seen[row] = chunk
				added++
			}
		}
		return added
	}
	for _, sum := range order {
		added := mark(sum)
		if held+added > room && added > 0 {
			chunk, held = chunk+1, 0
			added = mark(sum)
		}
		held, sent = held+added, sent+added
	}
	return sent
}

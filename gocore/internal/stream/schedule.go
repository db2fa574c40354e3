// Package stream schedules an aggregation whose rows do not all fit on the device.
//
// The device holds one table of rows:
//
//	carry | buffer 0 | buffer 1 | cache
//
// Block b's new rows arrive in buffer b%2 while the block before it is summed.
// After its own sums, those worth keeping move to the cache. A sum that a block
// leaves open goes to the carry, which the next block's first sum reads.
package stream

import (
	"cmp"
	"slices"

	"rhgnn/gocore/internal/cache"
	"rhgnn/gocore/internal/incidence"
	"rhgnn/gocore/internal/parallel"
)

// Limits is the room on the device.
type Limits struct {
	Buffer  int // rows in each of the two buffers, at least 1
	Cache   int // rows in the cache
	Sums    int // sums in a block, at least 1
	Entries int // rows that a block's sums read, with repeats; at least 2
}

// Hop is one aggregation: sum r adds the rows Sums.Row(r). Readers is its transpose.
type Hop struct{ Sums, Readers incidence.CSR }

// Block counts one block's parts.
type Block struct {
	Sent, Kept     int64 // rows that arrive, and how many of the first of them are cached
	Sums, Finished int64 // Finished is one less where the last sum is left open
	Entries, Hits  int64 // Hits is the distinct rows found in the cache
}

// Schedule is a hop cut into blocks.
type Schedule struct {
	Order  []int32 // the sums, as they are finished
	Blocks []Block
	Sent   []int32 // the rows that arrive, block after block
	// Index has, for each block: Sums+1 offsets into its entries; the entries, as
	// rows of the table; and the cache slots of the Kept rows.
	Index []int32
	Slots int // cache slots used
}

// builder holds the block that is being filled.
type builder struct {
	Limits
	Schedule
	policy  cache.Policy
	cache   *cache.Cache
	rows    []rowState
	arrived []arrival
	hits    []int32
	offsets []int32
	entries []int32 // rows, or -1 for the carry
	begin   int     // the place in the order where the block began
}

type rowState struct {
	cache.Outlook
	block int32 // the last to read it, from 1
	at    int32 // its row of the table during that block
}

type arrival struct {
	key int64
	row int32
}

// Cut makes the sums in the given order, and ends a block whenever a limit is met.
func Cut(team parallel.Team, h Hop, order []int32, limits Limits, policy cache.Policy) *Schedule {
	b := builder{
		Limits: limits, Schedule: Schedule{Order: order}, policy: policy, offsets: []int32{0},
		cache: cache.New(limits.Cache, h.Readers.Rows()), rows: make([]rowState, h.Readers.Rows()),
	}
	b.Index = make([]int32, 0, len(h.Sums.Idx)+len(order))
	for row := range b.rows {
		b.rows[row].Left = int32(h.Readers.Len(row))
	}
	next := nextReads(h, order)
	var absent []int
	for place, sum := range order {
		team.Poll()
		// Cached rows go first, so that a long sum's other rows can take their slots.
		absent = absent[:0]
		for k := h.Sums.Ptr[sum]; k < h.Sums.Ptr[sum+1]; k++ {
			if row := h.Sums.Idx[k]; b.cache.Holds(row) {
				b.read(row, next[k], place)
			} else {
				absent = append(absent, k)
			}
		}
		for _, k := range absent {
			b.read(h.Sums.Idx[k], next[k], place)
		}
		b.offsets = append(b.offsets, int32(len(b.entries)))
		if len(b.offsets) > b.Sums || place == len(order)-1 {
			b.end(place + 1)
		}
	}
	b.Slots = b.cache.Len()
	schedule := b.Schedule
	return &schedule
}

// nextReads gives, for each entry, the place in the order of the next to read its row.
func nextReads(h Hop, order []int32) []int32 {
	next, upcoming := make([]int32, len(h.Sums.Idx)), make([]int32, h.Readers.Rows())
	for place, sum := range slices.Backward(order) {
		for k := h.Sums.Ptr[sum+1] - 1; k >= h.Sums.Ptr[sum]; k-- {
			row := h.Sums.Idx[k]
			next[k], upcoming[row] = upcoming[row], int32(place)
		}
	}
	return next
}

func (b *builder) read(row, next int32, place int) {
	r := &b.rows[row]
	first := func() bool { return int(r.block) != len(b.Blocks)+1 }
	if len(b.entries) == b.Entries || len(b.arrived) == b.Buffer && first() && !b.cache.Holds(row) {
		b.end(place)
	}
	if first() {
		r.block = int32(len(b.Blocks) + 1)
		if b.cache.Holds(row) {
			b.hits, r.at = append(b.hits, row), int32(1+2*b.Buffer)+b.cache.Slot(row)
		} else {
			b.arrived = append(b.arrived, arrival{row: row})
		}
	}
	r.Next, r.Left = next, r.Left-1
	b.entries = append(b.entries, row)
}

// end writes the block out. place is that of the first sum that is not finished.
func (b *builder) end(place int) {
	finished := len(b.offsets) - 1
	open := len(b.entries) > int(b.offsets[finished])
	if open {
		b.offsets = append(b.offsets, int32(len(b.entries)))
	}
	kept := b.admit(2*place - b.begin)
	for i, a := range b.arrived {
		b.rows[a.row].at = int32(1 + len(b.Blocks)%2*b.Buffer + i)
		b.Sent = append(b.Sent, a.row)
	}
	b.Index = append(b.Index, b.offsets...)
	for _, row := range b.entries {
		at := int32(0)
		if row >= 0 {
			at = b.rows[row].at
		}
		b.Index = append(b.Index, at)
	}
	for _, a := range b.arrived[:kept] {
		b.Index = append(b.Index, b.cache.Slot(a.row))
	}
	b.Blocks = append(b.Blocks, Block{
		Sent: int64(len(b.arrived)), Kept: int64(kept), Sums: int64(len(b.offsets) - 1),
		Finished: int64(finished), Entries: int64(len(b.entries)), Hits: int64(len(b.hits)),
	})
	b.arrived, b.hits, b.offsets, b.entries, b.begin = b.arrived[:0], b.hits[:0], b.offsets[:1], b.entries[:0], place
	if open {
		b.entries = append(b.entries, -1)
	}
}

// admit puts the arrivals that the cache takes first, and returns their number.
// They are offered best first, so none takes the slot of another.
func (b *builder) admit(horizon int) (kept int) {
	for _, row := range b.hits {
		b.cache.Revise(row, b.policy.Key(b.rows[row].Outlook, horizon))
	}
	for i, a := range b.arrived {
		b.arrived[i].key = b.policy.Key(b.rows[a.row].Outlook, horizon)
	}
	slices.SortFunc(b.arrived, func(x, y arrival) int { return cmp.Or(cmp.Compare(x.key, y.key), cmp.Compare(x.row, y.row)) })
	for _, a := range b.arrived {
		if a.key == cache.Never || b.cache.Offer(a.row, a.key) == a.row {
			break
		}
		kept++
	}
	return kept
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

package stream

import (
	"slices"

	"rhgnn/gocore/internal/cache"
	"rhgnn/gocore/internal/parallel"
)

// longestPiece bounds the rows that a block adds to one sum. Longer runs would lose
// precision in float32, and leave most of a GPU idle.
const longestPiece = 4096

// builder holds the block that is being filled.
//
// Open sum 0 is the one that the end of a block has cut, and 1+i is standing sum i.
// In a list of entries, ^i stands for row i after the buffers, such as open sum i, and any other
// id for a row of the matrix.
type builder struct {
	Limits
	Schedule
	split   split
	policy  cache.Policy
	cache   *cache.Cache
	rows    []rowState
	arrived []arrival
	hits    []int32
	offsets []int32
	entries []int32
	begin   int // the place in the order where the block began

	pieces map[int32][]int32 // per sum: the entries that stand for its first resident rows
	seen   []int32           // per resident row: the last block to read it, from 1
	found  int               // the resident rows that this block reads

	started []bool    // per standing sum: an earlier block has added to it
	fed     [][]int32 // per standing sum: its entries in this block
	touched []int32   // the standing sums that have some
	feeding int       // how many they have together
	mostFed int       // and the most that one has
}

type rowState struct {
	cache.Outlook
	block int32 // the last to read it, from 1
	at    int32 // its row of the workspace during that block
}

type arrival struct {
	key int64
	row int32
}

// cut makes the sums that are not standing in the given order, and ends a block
// whenever a limit is met.
func cut(team parallel.Team, h split, order []int32, limits Limits, policy cache.Policy) *Schedule {
	order, rows, standing := h.others(order), h.Readers.Rows(), len(h.standing)
	b := builder{
		Limits: limits, split: h, policy: policy, offsets: []int32{0},
		cache: cache.New(limits.Cache-standing, rows), rows: make([]rowState, rows),
		started: make([]bool, standing), fed: make([][]int32, standing), seen: make([]int32, limits.Resident),
	}
	for row := range b.rows {
		b.rows[row].Left = int32(h.Readers.Len(row))
	}
	next := nextReads(h.Hop, order)
	var absent []int
	for place, sum := range order {
		team.Poll()
		if b.pieces == nil && !h.isEmpty(sum) {
			b.sumPieces(place)
		}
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
		b.readResident(sum, place)
		b.finish(place + 1)
	}
	b.finishStanding(len(order))
	schedule := b.Schedule
	schedule.Order, schedule.Slots = append(order, h.standing...), 1+standing+b.cache.Len()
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

// read adds a row to the current sum, which is at the given place in the order.
func (b *builder) read(row, next int32, place int) {
	b.need(row, place)
	r := &b.rows[row]
	r.Next, r.Left = next, r.Left-1
	b.entries = append(b.entries, row)
}

// need puts a row in the block, or in a new one if there is no room to read it.
func (b *builder) need(row int32, place int) {
	r := &b.rows[row]
	var feeds []int32
	if r.block == 0 {
		feeds = b.split.feeds.Row(int(row))
	}
	arrives := int(r.block) != len(b.Blocks)+1 && !b.cache.Holds(row)
	if arrives && len(b.arrived) == b.Buffer || !b.hasRoom(len(feeds)) {
		b.end(place)
	}
	if int(r.block) == len(b.Blocks)+1 {
		return
	}
	r.block = int32(len(b.Blocks) + 1)
	if b.cache.Holds(row) {
		b.hits, r.at = append(b.hits, row), int32(2*b.Buffer)+b.slot(row)
	} else {
		b.arrived = append(b.arrived, arrival{row: row})
	}
	for _, i := range feeds {
		if len(b.fed[i]) == 0 {
			if b.touched = append(b.touched, i); b.started[i] {
				b.fed[i], b.feeding = append(b.fed[i], ^(1+i)), b.feeding+1
			}
		}
		b.fed[i], b.feeding = append(b.fed[i], row), b.feeding+1
		b.mostFed = max(b.mostFed, len(b.fed[i]))
	}
}

// hasRoom reports whether the block can read a row that feeds so many standing sums.
func (b *builder) hasRoom(feeds int) bool {
	piece := len(b.entries) - int(b.offsets[len(b.offsets)-1])
	return len(b.entries)+b.feeding+2*feeds < b.Entries && len(b.offsets)+len(b.touched)+feeds <= b.Sums+b.Open &&
		max(piece, b.mostFed) < longestPiece
}

func (b *builder) slot(row int32) int32 { return int32(1+len(b.fed)) + b.cache.Slot(row) }

// finish ends the current sum.
func (b *builder) finish(place int) {
	if b.offsets = append(b.offsets, int32(len(b.entries))); len(b.offsets) > b.Sums || len(b.offsets)+len(b.touched) > b.Sums+b.Open {
		b.end(place)
	}
}

// finishStanding sends the rows that only standing sums read, and reads those sums out.
func (b *builder) finishStanding(place int) {
	for row := range b.rows {
		if b.rows[row].block == 0 && b.split.feeds.Len(row) > 0 {
			b.need(int32(row), place)
		}
	}
	for i := range int32(len(b.fed)) {
		if len(b.touched) > 0 || len(b.entries) == b.Entries {
			b.end(place)
		}
		b.entries = append(b.entries, ^(1 + i))
		b.readResident(b.split.standing[i], place)
		b.finish(place)
	}
	if len(b.offsets) > 1 {
		b.end(place)
	}
}

package stream

import (
	"cmp"
	"slices"

	"rhgnn/gocore/internal/cache"
)

// end writes the block out. place is that of the first sum that is not finished.
func (b *builder) end(place int) {
	finished := len(b.offsets) - 1
	isCut := len(b.entries) > int(b.offsets[finished])
	if isCut {
		b.offsets = append(b.offsets, int32(len(b.entries)))
	}
	for _, i := range b.touched {
		b.entries = append(b.entries, b.fed[i]...)
		b.offsets = append(b.offsets, int32(len(b.entries)))
		b.fed[i], b.started[i] = nil, true
	}
	kept := b.admit(2*place - b.begin)
	for i, a := range b.arrived {
		b.rows[a.row].at = int32(len(b.Blocks)%2*b.Buffer + i)
		b.Sent = append(b.Sent, a.row)
	}
	b.write(Block{
		Sent: int64(len(b.arrived)), Kept: int64(kept), Finished: int64(finished),
		Open: int64(len(b.offsets) - 1 - finished), Entries: int64(len(b.entries)), Hits: int64(len(b.hits)),
	}, b.index(kept, finished, isCut))
	b.arrived, b.hits, b.offsets, b.entries = b.arrived[:0], b.hits[:0], b.offsets[:1], b.entries[:0]
	b.touched, b.feeding, b.mostFed, b.begin = b.touched[:0], 0, 0, place
	if isCut {
		b.entries = append(b.entries, ^0)
	}
}

func (b *builder) write(block Block, index []int32) {
	block.Hits, b.found = block.Hits+int64(b.found), 0
	b.Blocks, b.Index, b.Indices = append(b.Blocks, block), append(b.Index, index), b.Indices+len(index)
}

// index is the block's part of Schedule.Index.
func (b *builder) index(kept, finished int, isCut bool) []int32 {
	index := make([]int32, 0, 2*len(b.offsets)-1-finished+len(b.entries)+kept)
	index = append(index, b.offsets...)
	for i, end := range b.offsets[1:] {
		// The total so far is added last, so that it does not swamp each of the rows.
		if first := b.offsets[i]; first < end && b.entries[first] < 0 {
			b.entries[first], b.entries[end-1] = b.entries[end-1], b.entries[first]
		}
	}
	for _, id := range b.entries {
		if id < 0 {
			index = append(index, int32(2*b.Buffer)+^id)
		} else {
			index = append(index, b.rows[id].at)
		}
	}
	for _, a := range b.arrived[:kept] {
		index = append(index, b.slot(a.row))
	}
	if isCut {
		index = append(index, 0)
	}
	for _, i := range b.touched {
		index = append(index, 1+i)
	}
	return index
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

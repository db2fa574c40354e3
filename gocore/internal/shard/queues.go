package shard

// queues holds nodes in four heaps, the largest gain first.
type queues struct {
	heaps [4][]int32
	gains []int32
	which []uint8
	at    []int32 // in its heap, counted from 1; 0 for a node that is in none
}

func newQueues(n int) queues {
	return queues{gains: make([]int32, n), which: make([]uint8, n), at: make([]int32, n)}
}

func (q *queues) reset() {
	clear(q.at)
	for i := range q.heaps {
		q.heaps[i] = q.heaps[i][:0]
	}
}

func (q *queues) push(heap uint8, u, gain int32) {
	q.heaps[heap] = append(q.heaps[heap], u)
	q.gains[u], q.which[u] = gain, heap
	q.settle(u, len(q.heaps[heap])-1)
}

// pop removes u, which must be first in its heap.
func (q *queues) pop(u int32) {
	heap := &q.heaps[q.which[u]]
	last := (*heap)[len(*heap)-1]
	if *heap, q.at[u] = (*heap)[:len(*heap)-1], 0; last != u {
		q.settle(last, 0)
	}
}

// adjust changes the gain of a node, if it is queued.
func (q *queues) adjust(u, change int32) {
	if change != 0 && q.at[u] > 0 {
		q.gains[u] += change
		q.settle(u, int(q.at[u]-1))
	}
}

// settle moves u up or down from position i, which is free, to where it belongs.
func (q *queues) settle(u int32, i int) {
	heap, gain := q.heaps[q.which[u]], q.gains[u]
	fill := func(from int) {
		heap[i], q.at[heap[from]] = heap[from], int32(i+1)
		i = from
	}
	for i > 0 && q.gains[heap[(i-1)/2]] <= gain {
		fill((i - 1) / 2)
	}
	for child := 2*i + 1; child < len(heap); child = 2*i + 1 {
		if child+1 < len(heap) && q.gains[heap[child+1]] > q.gains[heap[child]] {
			child++
		}
		if q.gains[heap[child]] <= gain {
			break
		}
		fill(child)
	}
	heap[i], q.at[u] = u, int32(i+1)
}

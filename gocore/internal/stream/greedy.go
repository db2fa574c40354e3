package stream

import (
	"slices"

	"rhgnn/gocore/internal/cache"
	"rhgnn/gocore/internal/parallel"
)

const (
	// grades is how finely the share of a sum's rows that is missing is told apart.
	grades = 64
	// patience bounds the search, in updates per entry of the hop.
	patience = 64
)

// greedy plays the hop against a cache of so many rows, and always takes next the
// sum with the smallest share of its rows missing. Ties go to the sum whose share
// changed last, and at first to the fallback order, which also finishes a search
// that takes too long.
func greedy(team parallel.Team, h Hop, fallback []int32, room int) []int32 {
	waiting := newQueue(h, fallback)
	left := make([]int32, h.Readers.Rows())
	for row := range left {
		left[row] = int32(h.Readers.Len(row))
	}
	work := 0
	change := func(row, by int32) {
		if row >= 0 && left[row] > 0 {
			work += h.Readers.Len(int(row))
			for _, sum := range h.Readers.Row(int(row)) {
				waiting.change(sum, by)
			}
		}
	}
	held, loads := cache.New(room, len(left)), int64(0)
	order := make([]int32, 0, len(fallback))
	for len(order) < len(fallback) && work <= patience*len(h.Sums.Idx) {
		team.Poll()
		sum := waiting.pop()
		order = append(order, sum)
		for _, row := range h.Sums.Row(int(sum)) {
			key := -loads // the future is what is being chosen, so the past must do
			if left[row]--; left[row] == 0 {
				key = cache.Never
			}
			if held.Holds(row) {
				held.Revise(row, key)
				continue
			}
			loads++
			if out := held.Offer(row, key); out != row {
				change(row, -1)
				change(out, 1)
			}
		}
	}
	for _, sum := range fallback {
		if waiting.nodes[sum].grade != taken {
			order = append(order, sum)
		}
	}
	return order
}

// queue is a priority queue of sums: a ring for each grade, whose heads follow the sums in nodes.
type queue struct {
	nodes         []node
	heads, lowest int32
}

type node struct{ before, after, size, missing, grade int32 }

const taken = -1

func (n *node) due() int32 {
	if n.missing == 0 {
		return 0
	}
	// The ones favour long sums, whose rows are likelier to serve others.
	return 1 + int32(grades*(int64(n.missing)+1)/(int64(n.size)+1))
}

func newQueue(h Hop, order []int32) *queue {
	q := &queue{nodes: make([]node, h.Sums.Rows()+grades+2), heads: int32(h.Sums.Rows())}
	for i := range q.nodes {
		q.nodes[i] = node{before: int32(i), after: int32(i), grade: taken}
	}
	for _, sum := range slices.Backward(order) {
		n := &q.nodes[sum]
		n.size = int32(h.Sums.Len(int(sum)))
		n.missing = n.size
		q.link(sum)
	}
	return q
}

func (q *queue) link(sum int32) {
	n := &q.nodes[sum]
	n.grade = n.due()
	head := q.heads + n.grade
	n.before, n.after = head, q.nodes[head].after
	q.nodes[n.after].before, q.nodes[head].after = sum, sum
	q.lowest = min(q.lowest, n.grade)
}

func (q *queue) unlink(sum int32) {
	n := &q.nodes[sum]
	q.nodes[n.before].after, q.nodes[n.after].before, n.grade = n.after, n.before, taken
}

// change adds to the missing rows of a sum, unless it has been taken.
func (q *queue) change(sum, by int32) {
	if n := &q.nodes[sum]; n.grade != taken {
		if n.missing += by; n.due() != n.grade {
			q.unlink(sum)
			q.link(sum)
		}
	}
}

func (q *queue) pop() int32 {
	for q.nodes[q.heads+q.lowest].after == q.heads+q.lowest {
		q.lowest++
	}
	sum := q.nodes[q.heads+q.lowest].after
	q.unlink(sum)
	return sum
}

package stream

import (
	"cmp"
	"slices"
	"sync"

	"rhgnn/gocore/internal/cache"
	"rhgnn/gocore/internal/incidence"
	"rhgnn/gocore/internal/parallel"
	"rhgnn/gocore/internal/partition"
)

// Order names a way to line up a hop's sums.
type Order int

// The orders. Auto is whichever of the others moves the fewest bytes.
const (
	ByID Order = iota
	Paper
	Clustered
	Greedy
	Auto
)

// Above thorough incidences, Auto leaves out the candidates that seldom win, which
// would double the time of its search.
const thorough = 1 << 21

// Scheduler schedules both hops of a hypergraph, which share some of the work.
type Scheduler struct {
	team     parallel.Team
	graph    *incidence.Graph
	clusters func() partition.Order
	blocks   func() []int32
	latest   []int32 // the order of the latest schedule
}

// NewScheduler does no work until a schedule is asked for.
func NewScheduler(team parallel.Team, g *incidence.Graph) *Scheduler {
	return &Scheduler{
		team: team, graph: g,
		clusters: sync.OnceValue(func() partition.Order { return partition.Clustered(team, g) }),
		blocks:   sync.OnceValue(func() []int32 { return byPriority(partition.SplitBounded(team, g, partition.Paper)) }),
	}
}

// Schedule returns a hop's schedule and the order that it has. rowBytes weighs
// rows against indices. Auto also tries keeping the longest sums on the device.
//
// Unless all rows are resident, those that are must be the last sums of the schedule before.
func (s *Scheduler) Schedule(toEdges bool, order Order, limits Limits, policy cache.Policy, rowBytes int) (*Schedule, Order) {
	whole, stored := HopOf(s.graph, toEdges), s.latest
	if limits.Resident == whole.Readers.Rows() {
		stored = ids(limits.Resident)
	}
	resident := stored[len(stored)-limits.Resident:]
	h, least := withResident(whole, resident), 0
	for row := range h.Readers.Rows() {
		least += min(h.Readers.Len(row), 1)
	}
	var best *Schedule
	chosen := order
	try := func(order Order, standing int) {
		if best != nil && len(best.Sent) == least {
			return
		}
		part := h.withStanding(standing, limits)
		tried := cut(s.team, part, s.lineUp(part, toEdges, order, limits), limits, policy)
		if best == nil || tried.Bytes(rowBytes) < best.Bytes(rowBytes) {
			best, chosen = tried, order
		}
	}
	switch {
	case order != Auto:
		try(order, 0)
	case toEdges && len(resident) > 0 && least == 0:
		// No order sends a row. The last sums may become resident, so they are the most read.
		sums := longestFirst(whole.Sums)
		slices.Reverse(sums)
		best = cut(s.team, h, sums, limits, policy)
	default:
		try(ByID, 0)
		if len(whole.Sums.Idx) <= thorough {
			try(Clustered, 0)
			try(Greedy, 0)
			try(Paper, 0)
		}
		try(Greedy, limits.Cache/8)
		try(Greedy, limits.Cache/2)
	}
	s.latest, best.resident, best.base = best.Order, resident, int32(limits.Base())
	return best, chosen
}

func longestFirst(sums incidence.CSR) []int32 {
	order := ids(sums.Rows())
	slices.SortStableFunc(order, func(a, b int32) int { return cmp.Compare(sums.Len(int(b)), sums.Len(int(a))) })
	return order
}

func (s *Scheduler) lineUp(h split, toEdges bool, order Order, limits Limits) []int32 {
	switch {
	case order == ByID:
		return ids(h.Sums.Rows())
	case order == Paper && toEdges:
		return s.blocks()
	case order == Paper:
		return firstReached(h.Hop, s.blocks())
	}
	rank, sums := s.clusters().Vertex, ids(h.Sums.Rows())
	if toEdges {
		rank = s.clusters().Edge
	}
	slices.SortFunc(sums, func(a, b int32) int { return cmp.Compare(rank[a], rank[b]) })
	if order == Greedy {
		return greedy(s.team, h.Hop, sums, limits.Cache-len(h.standing)+limits.Buffer)
	}
	return sums
}

func ids(n int) []int32 {
	all := make([]int32, n)
	for i := range all {
		all[i] = int32(i)
	}
	return all
}

// byPriority lists the hyperedges as their blocks leave the paper's priority
// queue. Priorities never change, so the queue is a sort.
func byPriority(blocks partition.Blocks) []int32 {
	queue := ids(blocks.Rows())
	slices.SortStableFunc(queue, func(a, b int32) int { return cmp.Compare(blocks.Priorities[b], blocks.Priorities[a]) })
	edges := make([]int32, 0, len(blocks.Idx))
	for _, block := range queue {
		edges = append(edges, blocks.Row(int(block))...)
	}
	return edges
}

// firstReached lists the sums as the given rows first reach them, then the empty ones.
func firstReached(h Hop, rows []int32) []int32 {
	order, listed := make([]int32, 0, h.Sums.Rows()), make([]bool, h.Sums.Rows())
	for _, row := range rows {
		for _, sum := range h.Readers.Row(int(row)) {
			if !listed[sum] {
				order, listed[sum] = append(order, sum), true
			}
		}
	}
	for sum, done := range listed {
		if !done {
			order = append(order, int32(sum))
		}
	}
	return order
}

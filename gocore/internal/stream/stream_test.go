package stream

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"rhgnn/gocore/internal/cache"
	"rhgnn/gocore/internal/incidence"
	"rhgnn/gocore/internal/parallel"
	"rhgnn/gocore/internal/sketch"
)

const rowBytes = 512

// drawCase has empty hyperedges, repeated members and isolated vertices.
func drawCase(t *rapid.T) (*incidence.Graph, bool, Limits) {
	numV := rapid.IntRange(1, 30).Draw(t, "vertices")
	edges := rapid.SliceOfN(rapid.SliceOfN(rapid.Int32Range(0, int32(numV-1)), 0, 25), 0, 30).Draw(t, "edges")
	return sketch.Graph(numV, edges), rapid.Bool().Draw(t, "toEdges"), Limits{
		Buffer: rapid.IntRange(1, 5).Draw(t, "buffer"), Cache: rapid.IntRange(0, 16).Draw(t, "cache"),
		Sums: rapid.IntRange(1, 20).Draw(t, "sums"), Entries: rapid.IntRange(2, 60).Draw(t, "entries"),
		Open: rapid.IntRange(0, 3).Draw(t, "open"),
	}
}

// play runs a schedule on rows that are lists of ids, and checks its sums and limits.
func play(t require.TestingT, h Hop, s *Schedule, l Limits) {
	playStored(t, h, s, l, ids(h.Readers.Rows()))
}

// playStored is play for a matrix that has its rows in the given order.
func playStored(t require.TestingT, h Hop, s *Schedule, l Limits, stored []int32) {
	require.LessOrEqual(t, s.Slots, l.Cache+1)
	table, split := make([][]int32, l.Base()), len(stored)-l.Resident
	for _, row := range stored[split:] {
		table = append(table, []int32{row})
	}
	stays, sent, index := table[2*l.Buffer:l.Base()], s.Sent, slices.Concat(s.Index...)
	require.Len(t, index, s.Indices)
	take := func(from *[]int32, n int64) (taken []int32) {
		taken, *from = (*from)[:n], (*from)[n:]
		return taken
	}
	var results [][]int32
	for number, b := range s.Blocks {
		require.True(t, int(b.Sent) <= l.Buffer && int(b.Finished) <= l.Sums && int(b.Finished+b.Open) <= l.Sums+l.Open && int(b.Entries) <= l.Entries)
		for i := range 2 * l.Buffer {
			table[i] = []int32{-1} // the next block is arriving
		}
		buffer := table[number%2*l.Buffer:]
		for i, row := range take(&sent, b.Sent) {
			buffer[i] = []int32{stored[:split][row]}
		}
		offsets, entries := take(&index, b.Finished+b.Open+1), take(&index, b.Entries)
		sums := make([][]int32, len(offsets)-1)
		for i := range sums {
			for _, at := range entries[offsets[i]:offsets[i+1]] {
				sums[i] = append(sums[i], table[at]...)
			}
		}
		slots := take(&index, b.Kept+b.Open)
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(slots))), len(slots))
		for i, row := range slices.Concat(buffer[:b.Kept], sums[b.Finished:]) {
			stays[slots[i]] = row
		}
		results = append(results, sums[:b.Finished]...)
	}
	require.Empty(t, slices.Concat(sent, index))
	require.True(t, slices.Equal(ids(h.Sums.Rows()), slices.Sorted(slices.Values(s.Order))))
	require.Len(t, results, len(s.Order))
	for i, sum := range s.Order {
		slices.Sort(results[i])
		require.True(t, slices.Equal(h.Sums.Row(int(sum)), results[i]), "sum %d is %v", sum, results[i])
	}
}

func TestEveryOrderMakesEverySumAndAutoSendsLeast(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g, toEdges, limits := drawCase(t)
		policy := cache.Policy(rapid.IntRange(0, 1).Draw(t, "policy"))
		scheduler := NewScheduler(parallel.Team{}, g)
		best, _ := scheduler.Schedule(toEdges, Auto, limits, policy, 1<<20)
		for order := range Auto + 1 {
			s, _ := scheduler.Schedule(toEdges, order, limits, policy, rowBytes)
			play(t, HopOf(g, toEdges), s, limits)
			require.LessOrEqual(t, len(best.Sent), len(s.Sent))
		}
	})
}

func TestStandingSumsComeOutWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g, toEdges, limits := drawCase(t)
		h := HopOf(g, toEdges)
		part := withResident(h, nil).withStanding(rapid.IntRange(0, limits.Cache).Draw(t, "standing"), limits)
		play(t, h, cut(parallel.Team{}, part, ids(h.Sums.Rows()), limits, cache.NextUse), limits)
	})
}

func TestResidentRowsAreReadWhereTheOtherHopLeavesThem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g, _, there := drawCase(t)
		there.Entries, there.Pieces = min(there.Entries, rapid.IntRange(2, 60).Draw(t, "piece")), rapid.IntRange(0, 9).Draw(t, "pieces")
		back, order := there, Order(rapid.IntRange(0, int(Auto)).Draw(t, "order"))
		there.Resident, back.Resident = g.NumV()*rapid.IntRange(0, 1).Draw(t, "all"), rapid.IntRange(0, g.NumE()).Draw(t, "resident")
		scheduler := NewScheduler(parallel.Team{}, g)
		toEdges, _ := scheduler.Schedule(true, order, there, cache.NextUse, rowBytes)
		toVertices, _ := scheduler.Schedule(false, order, back, cache.NextUse, rowBytes)
		toEdges.Follow(toVertices)
		toVertices.Follow(toEdges)
		playStored(t, HopOf(g, true), toEdges, there, toVertices.Order)
		playStored(t, HopOf(g, false), toVertices, back, toEdges.Order)
	})
}

func TestLongSumsOfResidentRowsEndNoBlock(t *testing.T) {
	const rows = 5 * longestPiece
	g := sketch.Graph(rows, [][]int32{ids(rows), ids(rows - 1), {3}})
	limits := Limits{Buffer: 1, Sums: 100, Entries: 2 * rows, Pieces: g.Incidences() / pieceRows, Resident: rows}
	s, _ := NewScheduler(parallel.Team{}, g).Schedule(true, Auto, limits, cache.NextUse, rowBytes)
	play(t, HopOf(g, true), s, limits)
	require.Len(t, s.Blocks, 2)
}

func TestRowsAreSentOnceWhereEitherSideFits(t *testing.T) {
	random, edges := rand.New(rand.NewPCG(1, 2)), make([][]int32, 10)
	for e := range edges {
		for range 300 {
			edges[e] = append(edges[e], random.Int32N(500))
		}
	}
	g, limits := sketch.Graph(500, edges), Limits{Buffer: 4, Cache: 20, Sums: 100, Entries: 1000}
	for toEdges, rows := range map[bool]int{true: len(g.Active), false: g.NumE()} {
		s, _ := NewScheduler(parallel.Team{}, g).Schedule(toEdges, Auto, limits, cache.NextUse, rowBytes)
		play(t, HopOf(g, toEdges), s, limits)
		require.Len(t, s.Sent, rows)
	}
}

func TestAShuffledChainIsFollowed(t *testing.T) {
	const length, size = 400, 6
	edges := make([][]int32, length)
	for e, first := range rand.New(rand.NewPCG(1, 2)).Perm(length) {
		for v := range size {
			edges[e] = append(edges[e], int32(first+v))
		}
	}
	scheduler := NewScheduler(parallel.Team{}, sketch.Graph(length+size, edges))
	sent := func(order Order) int {
		s, _ := scheduler.Schedule(true, order, Limits{Buffer: 2, Cache: 16, Sums: 100, Entries: 100}, cache.NextUse, rowBytes)
		return len(s.Sent)
	}
	require.Greater(t, sent(ByID), 4*length)
	require.Less(t, sent(Greedy), length*11/10)
	require.Less(t, sent(Clustered), length*3/2)
}

func TestThePapersOrderIsByPriority(t *testing.T) {
	g := sketch.Graph(8, [][]int32{{7}, {0, 1}, {2, 3, 4}, {0, 1}, {2, 3, 4}})
	for toEdges, order := range map[bool][]int32{true: {2, 4, 1, 3, 0}, false: {5, 6, 2, 3, 4, 0, 1, 7}} {
		s, _ := NewScheduler(parallel.Team{}, g).Schedule(toEdges, Paper, Limits{Buffer: 1, Cache: 1, Sums: 1, Entries: 2}, cache.Hyperdegree, rowBytes)
		require.Equal(t, order, s.Order)
	}
}

func TestASearchCanBeCancelled(t *testing.T) {
	flag := int32(1)
	scheduler := NewScheduler(parallel.Team{Cancel: &flag}, sketch.Graph(2, [][]int32{{0, 1}}))
	require.PanicsWithValue(t, parallel.ErrCancelled, func() {
		scheduler.Schedule(true, Auto, Limits{Buffer: 1, Cache: 1, Sums: 1, Entries: 2}, cache.NextUse, rowBytes)
	})
}

package shard

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"rhgnn/gocore/internal/incidence"
	"rhgnn/gocore/internal/parallel"
	"rhgnn/gocore/internal/sketch"
)

var serial parallel.Team

func count(l Arrangement, r, p int) Census { return l.Count(serial, [][2]int{{r, p}})[0] }

func anyGraph(t *rapid.T) *incidence.Graph {
	numV, numE := rapid.IntRange(0, 300).Draw(t, "vertices"), rapid.IntRange(0, 120).Draw(t, "hyperedges")
	random, edges := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)), make([][]int32, numE)
	for e := range edges {
		for range random.IntN(min(numV, 8) + 1) {
			edges[e] = append(edges[e], int32(random.IntN(1+random.IntN(numV))))
		}
	}
	return sketch.Graph(numV, edges)
}

// planted has 8 communities under shuffled ids, some hubs in each, and a few hyperedges across.
func planted(t *testing.T) (g *incidence.Graph, across int) {
	const size = 500
	random := rand.New(rand.NewPCG(3, 4))
	ids, edges := shuffled(random, 8*size), make([][]int32, 6400)
	for e := range edges {
		for range 5 {
			edges[e] = append(edges[e], ids[e%8*size+random.IntN(1+random.IntN(size))])
		}
		if e%51 == 0 {
			edges[e][0] = ids[(e+1)%8*size+random.IntN(size)]
			across++
		}
	}
	return sketch.Graph(len(ids), edges), across
}

func TestAnArrangementIsTheSameHypergraph(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := anyGraph(t)
		l, vertices, edges := Shuffle(serial, g)
		if rapid.Bool().Draw(t, "partitioned") {
			l, vertices, edges = Arrange(serial, g, 16)
		}
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(vertices))), g.NumV())
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(edges))), g.NumE())
		for i, v := range vertices {
			var old []int32
			for _, e := range l.Rows.Row(i) {
				old = append(old, edges[e])
			}
			slices.Sort(old)
			require.True(t, slices.Equal(g.Vertices.Row(int(v)), old))
		}
		r := rapid.IntRange(1, 9).Draw(t, "r")
		coarse, fine := Bounds(l.Marks, r), Bounds(l.Marks, 3*r)
		require.True(t, slices.IsSorted(fine))
		require.Equal(t, []int{0, g.NumV()}, []int{coarse[0], coarse[r]})
		for i, bound := range coarse {
			require.Equal(t, bound, fine[3*i])
		}
	})
}

func TestRefiningKeepsCountOfTheCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := anyGraph(t)
		if g.NumV() == 0 {
			return
		}
		weights := make([]weight, g.NumV())
		for v := range weights {
			weights[v] = weight{g.Vertices.Len(v), 1}
		}
		s := descend(serial, newLevel(g.NumV(), g.Vertices.Row, g.NumE(), weights, math.MaxInt), true, effortAt(0), rand.New(rand.NewPCG(0, 0)))
		cut := 0
		for e := range g.NumE() {
			members := g.Edges.Row(e)
			if slices.ContainsFunc(members, func(v int32) bool { return s.sides[v] != s.sides[members[0]] }) {
				cut++
			}
		}
		require.Equal(t, cut, s.cut)
	})
}

func TestCommunitiesAreFoundAndShardsAreEven(t *testing.T) {
	g, across := planted(t)
	l, vertices, _ := Arrange(parallel.Team{Threads: 3}, g, 64)
	_, again, _ := Arrange(serial, g, 64)
	require.Equal(t, vertices, again)
	require.LessOrEqual(t, count(l, 8, 1).Mean.EdgeRows*8/2, 1.5*float64(across))
	random, _, _ := Shuffle(serial, g)
	for _, split := range [][2]int{{8, 1}, {4, 2}, {2, 4}, {1, 8}, {3, 2}, {5, 1}} {
		ours, theirs := count(l, split[0], split[1]), count(random, split[0], split[1])
		require.LessOrEqual(t, ours.Most.Incidences, 1.05*ours.Mean.Incidences, split)
		require.LessOrEqual(t, ours.Most.Vertices, 1.15*ours.Mean.Vertices, split)
		require.Less(t, 2*(ours.Mean.EdgeRows+ours.Mean.VertexRows), theirs.Mean.EdgeRows+theirs.Mean.VertexRows, split)
	}
}

func TestACensusByHand(t *testing.T) {
	// Each vertex is the home of one rank of 2 × 2. Hyperedges 0 and 1 are in part 0.
	g := sketch.Graph(4, [][]int32{{0, 1}, {0, 2}, {1, 2, 3}, {3}})
	l := Arrangement{Rows: g.Vertices, NumE: 4, Marks: make([]int, Pieces+1), Random: true}
	for i := range l.Marks {
		l.Marks[i] = i * 4 / Pieces
	}
	census := count(l, 2, 2)
	require.Equal(t, Load{Vertices: 1, Guests: 0.5, Incidences: 2, Whole: 0.5, Cut: 1, VertexRows: 1, EdgeRows: 1}, census.Mean)
	require.Equal(t, 3.0, census.Most.Incidences)
}

// plainLoads counts a grid's loads from the definitions, with sets.
func plainLoads(l Arrangement, r, p int) []Load {
	bounds, tally := Bounds(l.Marks, r*p), Tally{r, p, make([]int, (r+p)*Clusters)}
	each := func(visit func(home, v, e int)) {
		for home := range r * p {
			for v := bounds[home]; v < bounds[home+1]; v++ {
				for _, e := range l.Rows.Row(v) {
					visit(home, v, int(e))
				}
			}
		}
	}
	each(func(home, _, e int) {
		tally.Counts[home/p*Clusters+e*Clusters/l.NumE]++
		tally.Counts[(r+home%p)*Clusters+e*Clusters/l.NumE]++
	})
	parts, loads := Deal(serial, tally, l.Random), make([]Load, r*p)
	touching, guests := make([][]int, l.NumE), map[[2]int]bool{}
	each(func(home, v, e int) {
		rank := home/p*p + int(parts[e*Clusters/l.NumE])
		loads[rank].Incidences++
		if !slices.Contains(touching[e], rank) {
			touching[e] = append(touching[e], rank)
		}
		if rank != home && !guests[[2]int{rank, v}] {
			guests[[2]int{rank, v}] = true
			loads[rank].Guests++
			loads[rank].VertexRows++
			loads[home].VertexRows++
		}
	})
	for e, ranks := range touching {
		for _, rank := range ranks {
			if len(ranks) == 1 {
				loads[rank].Whole++
				continue
			}
			loads[rank].Cut++
			if owner := ranks[e%len(ranks)]; rank != owner {
				loads[rank].EdgeRows++
				loads[owner].EdgeRows++
			}
		}
	}
	for h := range loads {
		loads[h].Vertices = float64(bounds[h+1] - bounds[h])
	}
	return loads
}

func TestCensusesAgreeWithAPlainCount(t *testing.T) {
	g, _ := planted(t)
	small := sketch.Graph(5, [][]int32{{0, 1, 4}, {}, {2}, {1, 2}})
	splits := [][2]int{{1, 1}, {1, 5}, {3, 1}, {3, 2}, {4, 4}, {3, 7}, {64, 2}}
	for _, g := range []*incidence.Graph{g, small, sketch.Graph(3, nil)} {
		arranged, _, _ := Arrange(serial, g, 16)
		random, _, _ := Shuffle(serial, g)
		for _, l := range []Arrangement{arranged, random} {
			for i, census := range l.Count(parallel.Team{Threads: 2}, splits) {
				r, p := splits[i][0], splits[i][1]
				require.Equal(t, summary(r, p, plainLoads(l, r, p)), census)
			}
		}
	}
}

// Grouping the items of a small catalogue hardly shortens any basket.
func TestCoarseLevelsShrinkAndKeepTheCommunities(t *testing.T) {
	const items = 2000
	random, baskets := rand.New(rand.NewPCG(5, 6)), make([][]int32, 20000)
	ids := shuffled(random, items)
	for e := range baskets {
		for range 10 {
			baskets[e] = append(baskets[e], ids[e%2*items/2+random.IntN(items/2)])
		}
	}
	g, weights := sketch.Graph(items, baskets), make([]weight, items)
	for v := range weights {
		weights[v] = weight{g.Vertices.Len(v), 1}
	}
	finest := newLevel(items, g.Vertices.Row, g.NumE(), weights, math.MaxInt)
	for l := finest; l.size() > coarsest; {
		coarse, _ := l.coarsen(serial, effortAt(0), random)
		most := max(len(l.nodes.Idx)/2, sampledDegree*max(coarse.size(), coarsest))
		require.LessOrEqual(t, len(coarse.nodes.Idx), most+most/20)
		l = coarse
	}
	require.Zero(t, descend(serial, finest, true, effortAt(0), random).cut)
}

func TestArrangingCanBeCancelled(t *testing.T) {
	g, _ := planted(t)
	flag := int32(1)
	require.PanicsWithValue(t, parallel.ErrCancelled, func() { line(parallel.Team{Cancel: &flag}, g, ascending(make([]int32, g.NumV())), 8) })
}

func TestNumberedRowsLeadBackToTheirIds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sizes := rapid.SliceOfN(rapid.IntRange(0, 90), 1, 5).Draw(t, "sizes")
		sizes[0]++
		bounds, k := starts(append(sizes, 0)), rapid.IntRange(0, len(sizes)-1).Draw(t, "rank")
		ids := rapid.SliceOf(rapid.IntRange(0, bounds[len(sizes)]-1)).Draw(t, "ids")
		rows, copies, byOwner := slices.Clone(ids), make([]int, len(ids)), make([]int, len(sizes))
		NumberRows(rows, bounds, k, copies, byOwner)

		var held []int
		for id := bounds[k]; id < bounds[k+1]; id++ {
			held = append(held, id)
		}
		for rank, count := range byOwner {
			before := len(held)
			for id := bounds[rank]; id < bounds[rank+1]; id++ {
				if rank != k && slices.Contains(ids, id) {
					require.Equal(t, id, copies[len(held)-sizes[k]])
					held = append(held, id)
				}
			}
			require.Equal(t, len(held)-before, count)
		}
		for i, row := range rows {
			require.Equal(t, ids[i], held[row])
		}
	})
}

func TestBlocksAreLargeAndNoLargerThanTheVertices(t *testing.T) {
	require.Equal(t, 1, Blocks(2000, 10))
	require.Equal(t, 1, Blocks(1e5, 1e6))
	require.Equal(t, 2, Blocks(1.5e5, 1e5))
	require.Equal(t, 8, Blocks(8e5, 1e5))
	require.Equal(t, 16, Blocks(1e6, 0))
}

package plan

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/mat"
	"pgregory.net/rapid"

	"rhgnn/gocore/internal/incidence"
	"rhgnn/gocore/internal/parallel"
	"rhgnn/gocore/internal/partition"
	"rhgnn/gocore/internal/sketch"
)

var team = parallel.Team{Threads: 2}

// interpret runs a program as strictly as its contract allows: a row is a NaN
// until the stage that writes it is over, and private rows die with their task.
func interpret(p *Program[float64], x []float64) []float64 {
	nans := func(n int) []float64 { return slices.Repeat([]float64{math.NaN()}, n) }
	written := nans(p.Scratch + p.Out)
	for s, end := range p.Stages[1:] {
		visible := append(slices.Clone(written[:p.Scratch]), x...)
		for _, task := range p.Tasks[p.Stages[s]:end] {
			copy(visible, nans(p.Private))
			for r := task.Begin; r < task.End; r++ {
				sum := 0.0
				for k := p.Ptr[r]; k < p.Ptr[r+1]; k++ {
					sum += p.Val[k] * visible[p.Col[k]]
				}
				if r < task.Results {
					visible[:p.Private][p.Dst[r]] = sum
				} else {
					written[p.Dst[r]] = sum
				}
			}
		}
	}
	return written[p.Scratch:]
}

func randomVector(r *rand.Rand, n int) []float64 {
	x := make([]float64, n)
	for i := range x {
		x[i] = 0.5 + r.Float64()
	}
	return x
}

// dense applies a map as dense matrices. Its spare row and column keep gonum, which
// has no empty matrices, from refusing.
func dense(g *incidence.Graph, m Map, x []float64) []float64 {
	h := mat.NewDense(g.NumV()+1, g.NumE()+1, nil)
	for e := range g.NumE() {
		for _, v := range g.Edges.Row(e) {
			h.Set(int(v), e, h.At(int(v), e)+1)
		}
	}
	vector := func(values []float64) *mat.VecDense {
		return mat.NewVecDense(len(values)+1, append(slices.Clone(values), 0))
	}
	y := vector(x)
	step := func(a mat.Matrix, scale []float64) {
		var next mat.VecDense
		next.MulVec(a, y)
		next.MulElemVec(&next, vector(scale))
		y = &next
	}
	y.MulElemVec(y, vector(m.Right))
	switch m.Hops {
	case ToEdges:
		step(h.T(), m.Left)
	case ToVertices:
		step(h, m.Left)
	default:
		step(h.T(), m.Mid)
		step(h, m.Left)
	}
	return y.RawVector().Data[:len(m.Left)]
}

// checkMaps compares each hop, both hops, and the transpose of both, with dense maths.
func checkMaps(t require.TestingT, r *rand.Rand, p *Planner) {
	g := p.g
	a, b, edges := randomVector(r, g.NumV()), randomVector(r, g.NumV()), randomVector(r, g.NumE())
	for _, m := range []Map{
		{Hops: Both, Left: a, Mid: edges, Right: b},
		{Hops: Both, Left: b, Mid: edges, Right: a},
		{Hops: Both, Left: a, Mid: randomVector(r, g.NumE()), Right: a, CompactIn: true, CompactOut: true},
		{Hops: ToEdges, Left: edges, Right: a},
		{Hops: ToVertices, Left: a, Right: edges},
	} {
		x := randomVector(r, len(m.Right))
		want := dense(g, m, x)
		if m.CompactIn {
			x, want = pick(x, g.Active), pick(want, g.Active)
		}
		got := interpret(Build[float64](team, p, m), x)
		require.Len(t, got, len(want))
		for i := range want {
			require.InDelta(t, want[i], got[i], 1e-11*(1+want[i]))
		}
	}
}

func pick(x []float64, rows []int32) (picked []float64) {
	for _, r := range rows {
		picked = append(picked, x[r])
	}
	return picked
}

func TestEveryStrategyEqualsTheDenseOperator(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := sketch.Random(t)
		g := sketch.Draw(t, r)
		for strategy := range Auto + 1 {
			checkMaps(t, r, NewPlanner(g, strategy))
		}
	})
}

// The cost model would pass over most of these on graphs so small.
func TestEveryRecipeEqualsTheDenseOperator(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := sketch.Random(t)
		g := sketch.Draw(t, r)
		plain := plainCircuit(g)
		circuits := []circuit{
			plain, allSharing(team, plain), newSharing(plain.transposed(), 3).run(team).pruned(nil, 1).transposed(),
			blockCircuit(g, partition.Split(team, g, partition.Settings{Theta0: 0.2, MaxBlock: 9})),
		}
		hop := recipe{
			toEdges:   circuits[rapid.IntRange(0, 3).Draw(t, "circuit")],
			clustered: rapid.Bool().Draw(t, "clustered"), fuse: rapid.Bool().Draw(t, "fuse"),
		}
		both := hop
		if rapid.Bool().Draw(t, "collapse") {
			both.collapsed = rapid.SliceOfN(rapid.Bool(), g.NumE(), g.NumE()).Draw(t, "collapsed")
			both.toEdges = hop.toEdges.pruned(both.collapsed, 0)
		}
		p := NewPlanner(g, Auto)
		p.recipes = [...]*recipe{ToEdges: &hop, ToVertices: &hop, Both: &both}
		checkMaps(t, r, p)
	})
}

func TestLongRowsAreCut(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	all := make([]int32, 3*cpu.maxRow)
	for v := range all {
		all[v] = int32(v)
	}
	g := sketch.Graph(len(all), [][]int32{all, all[5:], {1, 2}, all[:700], all[3:600]})
	for strategy := range Auto + 1 {
		p := NewPlanner(g, strategy)
		checkMaps(t, r, p)
		program := Build[float64](team, p, Map{Hops: ToEdges})
		for _, task := range program.Tasks {
			assert.LessOrEqual(t, program.Ptr[task.End]-program.Ptr[task.Begin], cpu.maxRow)
		}
	}
}

func TestSharingCountsItsOwnLoads(t *testing.T) {
	// Five hyperedges of six common vertices and one of their own: 6 + 5×2 loads.
	var edges [][]int32
	for e := range int32(5) {
		edges = append(edges, []int32{0, 1, 2, 3, 4, 5, 6 + e})
	}
	g := sketch.Graph(11, edges)
	for strategy, want := range map[Strategy]int{Plain: 35, Paper: 16, Shared: 16} {
		for _, hops := range []Hops{ToEdges, ToVertices} {
			assert.Equal(t, want, Build[float32](team, NewPlanner(g, strategy), Map{Hops: hops}).Loads())
		}
	}
}

func TestAutoFollowsTheStructure(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	summary := func(g *incidence.Graph) Summary {
		p := NewPlanner(g, Auto)
		Build[float32](team, p, Map{Hops: Both, Mid: randomVector(r, g.NumE())})
		return p.Summary(Both)
	}
	assert.True(t, summary(sketch.Overlapping(r, 100, 5000, 12)).Dense)

	// Pairs are cheaper collapsed, and a large hyperedge is not.
	large := make([]int32, 400)
	edges := [][]int32{large}
	for v := range int32(400) {
		large[v] = v
		edges = append(edges, []int32{v, 400 + v})
	}
	assert.Equal(t, 400, summary(sketch.Graph(800, edges)).Collapsed)

	shared := summary(sketch.Graph(400, [][]int32{large, large[1:], large[2:], large[3:], large[4:], large[5:], large[6:], large[7:]}))
	assert.Positive(t, shared.PartialSums)

	// No pair repeats often, but each hyperedge has a near copy.
	edges = nil
	for v := 0; v < 400; v += 100 {
		edges = append(edges, large[v:v+100], large[v+1:v+100])
	}
	assert.Equal(t, 4, summary(sketch.Graph(400, edges)).PartialSums)
}

package cpu

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rhgnn/gocore/internal/incidence"
	"rhgnn/gocore/internal/parallel"
	"rhgnn/gocore/internal/plan"
	"rhgnn/gocore/internal/sketch"
)

func machine(threads int, isa *ISA) Machine {
	return Machine{Team: parallel.Team{Threads: threads}, ISA: isa}
}

func randomMatrix(r *rand.Rand, rows, cols int) Matrix[float64] {
	m := Matrix[float64]{make([]float64, rows*cols), rows, cols}
	for i := range m.Data {
		m.Data[i] = r.NormFloat64()
	}
	return m
}

// dirty is memory that nothing may read before writing it.
func dirty(rows, cols int) Matrix[float64] {
	return Matrix[float64]{slices.Repeat([]float64{math.NaN()}, rows*cols), rows, cols}
}

// bothHops is H Hᵀ x, one incidence at a time.
func bothHops(g *incidence.Graph, x Matrix[float64]) Matrix[float64] {
	y := Matrix[float64]{make([]float64, len(x.Data)), x.Rows, x.Cols}
	for e := range g.NumE() {
		for c := range x.Cols {
			sum := 0.0
			for _, v := range g.Edges.Row(e) {
				sum += x.Row(int(v))[c]
			}
			for _, v := range g.Edges.Row(e) {
				y.Row(int(v))[c] += sum
			}
		}
	}
	return y
}

func requireClose(t *testing.T, want, got []float64) {
	t.Helper()
	require.Len(t, got, len(want))
	for i, w := range want {
		if math.IsNaN(w) != math.IsNaN(got[i]) || math.Abs(w-got[i]) > 1e-9*(1+math.Abs(w)) {
			require.Failf(t, "elements differ", "at %d: want %v, got %v", i, w, got[i])
		}
	}
}

func TestRunMatchesTheIncidencesAtAnyThreadCount(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	sawDense := false
	for _, g := range []*incidence.Graph{sketch.Overlapping(r, 900, 500, 20), sketch.Overlapping(r, 61, 1500, 8)} {
		for _, strategy := range []plan.Strategy{plan.Plain, plan.Shared, plan.Auto} {
			ones := slices.Repeat([]float64{1}, g.NumE())
			p := plan.Build[float64](parallel.Team{}, plan.NewPlanner(g, strategy), plan.Map{Hops: plan.Both, Mid: ones})
			sawDense = sawDense || p.Dense != nil
			for i, width := range []int{3, 70, 17, 1, 8, 12} {
				x := randomMatrix(r, g.NumV(), width)
				if i == 2 || i == 4 {
					x.Row(int(g.Active[len(g.Active)-1]))[1] = math.NaN()
				}
				for _, isa := range Available {
					run := func(threads int) []float64 {
						out := dirty(g.NumV(), width)
						Run(machine(threads, isa), p, x, out, dirty(1, ScratchSize(p, width, threads)).Data, nil)
						return out.Data
					}
					one := run(1)
					requireClose(t, bothHops(g, x).Data, one)
					require.True(t, slices.EqualFunc(one, run(3), func(a, b float64) bool { return a == b || math.IsNaN(a+b) }))
				}
			}
		}
	}
	assert.True(t, sawDense)
}

func TestTheNarrowLayoutGivesTheProgramsBits(t *testing.T) {
	r := rand.New(rand.NewPCG(9, 10))
	g := sketch.Overlapping(r, 2500, 900, 20)
	ones := slices.Repeat([]float64{1}, g.NumE())
	var programs []*plan.Program[float64]
	for _, hops := range []plan.Hops{plan.ToEdges, plan.ToVertices, plan.Both} {
		programs = append(programs, plan.Build[float64](parallel.Team{}, plan.NewPlanner(g, plan.Shared), plan.Map{Hops: hops, Mid: ones}))
	}
	large := sketch.Overlapping(r, 30000, 12000, 12)
	far := plan.Build[float64](parallel.Team{}, plan.NewPlanner(large, plan.Shared),
		plan.Map{Hops: plan.Both, Mid: slices.Repeat([]float64{1}, large.NumE())})
	require.Greater(t, far.Narrow().Rows()*vectorBytes, nearTableBytes)
	for _, p := range append(programs, far) {
		for width := 1; width <= 12; width++ {
			m, x := machine(3, Available[0]), randomMatrix(r, p.In, width)
			e := &Epilogue[float64]{Bias: randomMatrix(r, 1, width).Data, ReLU: true, Dropout: Dropout{0.5, 1}}
			if width%2 == 0 {
				e = nil
			}
			want, got := dirty(p.Out, width), dirty(p.Out, width)
			require.NotNil(t, narrowForm(p, width))
			Run(m, p, x, got, dirty(1, ScratchSize(p, width, 3)).Data, e)
			runSparse(m, p, x, want, width, dirty(p.Scratch+3*p.Private, 16).Data, e)
			require.Equal(t, want, got)
		}
	}
}

func TestDropoutDependsOnSeedRowAndColumnAlone(t *testing.T) {
	const rows, width = 300, 200
	ones := Matrix[float64]{slices.Repeat([]float64{1}, rows*width), rows, width}
	e := &Epilogue[float64]{Dropout: Dropout{0.25, 7}}
	whole, tiled := dirty(rows, width), dirty(rows, width)
	Activate(machine(1, Available[0]), ones, whole, e)
	stay := plan.Build[float64](parallel.Team{}, plan.NewPlanner(sketch.Graph(rows, nil), plan.Plain), plan.Map{})
	Run(machine(3, &portable), stay, ones, tiled, nil, e)
	require.Equal(t, whole, tiled)

	// Neighbours are dropped together as often as independent draws would be.
	for _, gap := range []int{0, 1, 16, width} {
		both := 0.0
		for i, x := range whole.Data[gap:] {
			if x == 0 && whole.Data[i] == 0 {
				both++
			}
		}
		want := 0.25 * 0.25
		if gap == 0 {
			want = 0.25
		}
		assert.InDelta(t, want, both/float64(len(whole.Data)-gap), 0.007)
	}
}

func TestSparseProductsMatchDenseOnes(t *testing.T) {
	r := rand.New(rand.NewPCG(7, 8))
	x := Matrix[float64]{make([]float64, 1500*90), 1500, 90}
	for range len(x.Data) / 15 {
		x.Data[r.IntN(len(x.Data))] = r.NormFloat64()
	}
	for _, width := range []int{5, 70} {
		weight, grad := randomMatrix(r, width, x.Cols), randomMatrix(r, x.Rows, width)
		want, wantGrad := make([]float64, len(grad.Data)), make([]float64, len(weight.Data))
		for i, value := range x.Data {
			for o := range width {
				want[i/x.Cols*width+o] += value * weight.Row(o)[i%x.Cols]
				wantGrad[o*x.Cols+i%x.Cols] += value * grad.Row(i / x.Cols)[o]
			}
		}
		for _, threads := range []int{1, 7} {
			m := machine(threads, Available[0])
			f := FromDense(m, x, nil, SparseBelow, nil)
			out, outGrad := dirty(x.Rows, width), dirty(width, x.Cols)
			f.Project(m, weight, false, out, dirty(1, f.ProjectScratch(m, width)).Data)
			f.WeightGrad(m, grad, outGrad, dirty(1, f.ProjectScratch(m, width)).Data)
			requireClose(t, want, out.Data)
			requireClose(t, wantGrad, outGrad.Data)

			// Given again, they are transposed, which changes no bit.
			require.Same(t, f, FromDense(m, x, nil, SparseBelow, f))
			again := dirty(width, x.Cols)
			f.WeightGrad(m, grad, again, dirty(1, f.ProjectScratch(m, width)).Data)
			require.NotNil(t, f.bands)
			require.Equal(t, outGrad, again)
			f.Release()
		}
	}
	assert.Nil(t, FromDense(machine(1, &portable), randomMatrix(r, 50, 50), nil, SparseBelow, nil))
}

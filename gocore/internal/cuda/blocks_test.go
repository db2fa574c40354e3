package cuda

import (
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

func program(g *incidence.Graph, strategy plan.Strategy, hops plan.Hops, processors, width int) *plan.Program[float32] {
	planner := plan.NewPlannerFor(g, strategy, Target(g, processors, width))
	return plan.Build[float32](parallel.Team{}, planner, plan.Map{Hops: hops, Mid: slices.Repeat([]float64{1}, g.NumE())})
}

func TestPiecesAdaptToWidthAndLoad(t *testing.T) {
	g := sketch.Graph(1, [][]int32{make([]int32, 1<<16)})
	longest := func(processors, width int) (entries int) {
		p := program(g, plan.Plain, plan.ToEdges, processors, width)
		for r := range p.Dst {
			entries = max(entries, p.Ptr[r+1]-p.Ptr[r])
		}
		return entries
	}
	assert.Equal(t, 512, longest(1, 128), "a busy device")
	assert.Equal(t, 128, longest(1, 32), "narrower rows make more groups")
	assert.Equal(t, 64, longest(100, 128), "an idle device")
}

func TestABlockFitsItsSharedMemory(t *testing.T) {
	g := sketch.Overlapping(rand.New(rand.NewPCG(1, 2)), 1500, 1500, 30)
	for _, width := range []int{1, 24, 128, 1000} {
		for _, strategy := range []plan.Strategy{plan.Paper, plan.Shared, plan.Auto} {
			table, err := Plan(program(g, strategy, plan.Both, 1, width), width, true)
			require.NoError(t, err)
			for _, stage := range table.stages {
				assert.LessOrEqual(t, stage.shared*lanesFor(width)*quadBytes, levelOneBytes)
			}
		}
	}
}

func TestHotRowsAreReadFromDeviceMemoryOnceABlock(t *testing.T) {
	edges := make([][]int32, 600)
	for e := range edges {
		edges[e] = []int32{0, 1, 2, int32(3 + e)}
	}
	p := program(sketch.Graph(603, edges), plan.Plain, plan.ToEdges, 1, 128)
	reads := func(stageHot bool) (count int) {
		table, err := Plan(p, 128, stageHot)
		require.NoError(t, err)
		for entry := range slices.Chunk(table.arrays[3][:len(table.arrays[3])-2*(batch-1)], 2) {
			if int(entry[0]) >= table.sharedEnd {
				count++
			}
		}
		return count
	}
	assert.Equal(t, 4*600, reads(false))
	// The last block may have too few rows to pay for the barrier.
	assert.InDelta(t, 600+3*len(p.Tasks), reads(true), 32)
}

func TestTheGPUsCostsKeepSmallMapsToFewLaunches(t *testing.T) {
	g := sketch.Overlapping(rand.New(rand.NewPCG(3, 4)), 3000, 300, 40)
	stages := func(strategy plan.Strategy) int { return len(program(g, strategy, plan.Both, 108, 128).Stages) - 1 }
	assert.LessOrEqual(t, stages(plan.Auto), stages(plan.Plain))
	assert.Less(t, stages(plan.Auto), stages(plan.Shared))
}

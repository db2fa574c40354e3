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
	on := DefaultTuning.Target(g, processors, width)
	return built(plan.NewPlannerFor(g, strategy, on), g, hops, on)
}

func built(planner *plan.Planner, g *incidence.Graph, hops plan.Hops, on plan.Target) *plan.Program[float32] {
	return plan.BuildFor[float32](parallel.Team{}, planner, plan.Map{Hops: hops, Mid: slices.Repeat([]float64{1}, g.NumE())}, on)
}

func laidOut(t *testing.T, tuning Tuning, g *incidence.Graph, strategy plan.Strategy, hops plan.Hops, processors, width int) *Table {
	table, err := tuning.Plan(program(g, strategy, hops, processors, width), tuning.Target(g, processors, width), width, strategy)
	require.NoError(t, err)
	return table
}

// blocksOf lists, for each launch and each of its blocks, each sum's entries in the three memories.
func blocksOf(t *Table) (launches [][][][nowhere]int) {
	tasks, phases, rows, runs, steps := t.arrays[planTasks], t.arrays[planPhases], t.arrays[planRows], t.arrays[planRuns], t.arrays[planSteps]
	for _, stage := range t.stages {
		blocks := make([][][nowhere]int, stage.count)
		for b := range blocks {
			first, end := phases[tasks[stage.first+b]], phases[tasks[stage.first+b+1]]
			if !stage.flat {
				for r := first; r < end; r++ {
					row := rows[rowWords*r:]
					blocks[b] = append(blocks[b], [nowhere]int{int(row[1] - row[0]), int(row[2] - row[1]), int(row[4] - row[2])})
				}
				continue
			}
			var counts [nowhere + 1]int
			for step := range slices.Chunk(steps[stepWords*runs[first]:stepWords*runs[end]], stepWords) {
				if counts[step[1]]++; step[3] != goesOn {
					blocks[b], counts = append(blocks[b], [nowhere]int(counts[:])), [nowhere + 1]int{}
				}
			}
		}
		launches = append(launches, blocks)
	}
	return launches
}

func rowsOf(t *Table) [][nowhere]int { return slices.Concat(slices.Concat(blocksOf(t)...)...) }

func TestABlockSharesALongRowAmongItsGroups(t *testing.T) {
	for _, each := range []struct{ length, width, launches, longest int }{
		{512, 128, 1, 64}, {513, 128, 2, 33}, {512, 8, 1, 8}, {1 << 16, 8, 2, 8},
	} {
		table := laidOut(t, DefaultTuning, sketch.Graph(1, [][]int32{make([]int32, each.length)}), plan.Plain, plan.ToEdges, 132, each.width)
		longest := 0
		for _, row := range rowsOf(table) {
			longest = max(longest, row[inInput])
		}
		assert.Equal(t, []int{each.launches, each.longest}, []int{len(table.stages), longest}, each)
	}
}

func TestOnlyAStageOfShortRowsIsFlat(t *testing.T) {
	g := sketch.Overlapping(rand.New(rand.NewPCG(1, 2)), 5000, 300, 60)
	table := laidOut(t, DefaultTuning, g, plan.Plain, plan.Both, 132, 128)
	assert.Equal(t, []bool{false, true}, []bool{table.stages[0].flat, table.stages[1].flat})
}

func TestOnlyAStageThatIsNotWorthItsLaunchIsMerged(t *testing.T) {
	stages := func(numV, numE, size int) (before, after int) {
		g := sketch.Overlapping(rand.New(rand.NewPCG(5, 6)), numV, numE, size)
		p, on := program(g, plan.Shared, plan.Both, 132, 128), DefaultTuning.Target(g, 132, 128)
		return len(p.Stages) - 1, len(DefaultTuning.merged(p, &on, groupsFor(128)).Stages) - 1
	}
	before, after := stages(60, 20, 6)
	assert.Greater(t, before, 1)
	assert.Equal(t, 1, after)
	before, after = stages(5000, 3000, 60)
	assert.Less(t, after, before)
	assert.Greater(t, after, 1)
}

func TestABlockFitsItsSharedMemory(t *testing.T) {
	g := sketch.Overlapping(rand.New(rand.NewPCG(1, 2)), 1500, 1500, 30)
	for _, width := range []int{1, 24, 128, 1000} {
		for _, strategy := range []plan.Strategy{plan.Paper, plan.Shared, plan.Auto} {
			for _, stage := range laidOut(t, DefaultTuning, g, strategy, plan.Both, 1, width).stages {
				assert.LessOrEqual(t, stage.shared*lanesFor(width)*quadBytes, DefaultTuning.levelOneBytes+2*threads*quadBytes)
			}
		}
	}
}

func TestHotRowsAreReadFromDeviceMemoryOnceABlock(t *testing.T) {
	edges := make([][]int32, 600)
	for e := range edges {
		edges[e] = []int32{0, 1, 2, int32(3 + e)}
	}
	g := sketch.Graph(603, edges)
	p := program(g, plan.Plain, plan.ToEdges, 1, 128)
	reads := func(strategy plan.Strategy) (count int) {
		table, err := DefaultTuning.Plan(p, DefaultTuning.Target(g, 1, 128), 128, strategy)
		require.NoError(t, err)
		for _, row := range rowsOf(table) {
			count += row[inInput]
		}
		return count
	}
	assert.Equal(t, 4*600, reads(plan.Plain))
	// The last block may have too few rows to pay for the barrier.
	assert.InDelta(t, 600+3*len(p.Tasks), reads(plan.Shared), 32)
}

func TestTheGPUsCostsKeepSmallMapsToFewLaunches(t *testing.T) {
	g := sketch.Overlapping(rand.New(rand.NewPCG(3, 4)), 3000, 300, 40)
	stages := func(strategy plan.Strategy) int { return len(program(g, strategy, plan.Both, 108, 128).Stages) - 1 }
	assert.LessOrEqual(t, stages(plan.Auto), stages(plan.Plain))
	assert.Less(t, stages(plan.Auto), stages(plan.Shared))
}

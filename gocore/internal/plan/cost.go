package plan

import (
	"slices"

	"rhgnn/gocore/internal/incidence"
)

// The cost model counts in loads of a row that is in the core's own cache. Its
// constants are fixed, not timed, so a program makes the same plans on every run.
const (
	// cacheRows is the rows of 128 floats that a core's cache holds.
	cacheRows = 1536
	// missCost is a load or a store that goes beyond that cache.
	missCost = 4.0
	// jumpCost is an output row that does not follow the one before it. The hardware
	// cannot prefetch it, nor its mask and bias factor.
	jumpCost = 6.0
	// rowCost is starting and ending a row, mostly a mispredicted branch.
	rowCost = 1.5
	// stageCost is the wait at the end of a stage.
	stageCost = 300.0
	// denseCost is one entry of a dense product, whose loads serve several rows.
	denseCost = 0.35
	// loadsPerRow is roughly what writing one more row costs, in loads.
	loadsPerRow = 4
)

// estimate is what the model expects of a layout.
type estimate struct {
	cost          float64
	loads, misses int
}

// estimate replays the layout against a first-in, first-out cache. Of a large
// layout it replays evenly spaced runs of tasks.
func (l *layout) estimate() estimate {
	const replayLoads, run = 1 << 21, 8
	every := len(l.idx)/replayLoads + 1
	entered := make([]uint32, l.nodes())
	clock, loads, misses, stores := uint32(cacheRows), 0, 0, 0
	for t, task := range l.tasks {
		stores += task.End - task.Results
		if t/run%every != 0 {
			continue
		}
		for i := task.Begin; i < task.End; i++ {
			sources := l.sources(l.order[i])
			loads += len(sources)
			for _, source := range sources {
				if clock-entered[source] >= cacheRows {
					clock++
					misses++
					entered[source] = clock
				}
			}
			if i >= task.Results {
				clock++
			}
			entered[l.order[i]] = clock
		}
	}
	jumps := 0
	for _, task := range l.tasks {
		for i := task.Results + 1; i < task.End && !l.isInner(l.order[i]); i++ {
			if l.order[i] != l.order[i-1]+1 {
				jumps++
			}
		}
	}
	e := estimate{loads: len(l.idx), misses: misses * len(l.idx) / max(loads, 1)}
	e.cost = float64(e.loads-e.misses) + missCost*float64(e.misses+stores) +
		jumpCost*float64(jumps) + rowCost*float64(len(l.order)) + stageCost*float64(len(l.stages)-1)
	return e
}

// scattered reports whether, in id order, most of a run of hyperedges' vertices are
// new to the cache. Laying that order out, only to reject it, would be wasted work.
func scattered(g *incidence.Graph) bool {
	if len(g.Active) < 64*cacheRows {
		return false
	}
	ids := g.Edges.Idx[g.Incidences()/2:]
	ids = ids[:min(len(ids), 4*cacheRows)]
	distinct := slices.Compact(slices.Sorted(slices.Values(ids)))
	return 2*len(distinct) > len(ids) && int(distinct[len(distinct)-1]-distinct[0]) > 4*len(distinct)
}

// denseEstimate is the cost of copying n rows in, multiplying and copying out.
func denseEstimate(n, outputs int) float64 {
	return denseCost*float64(n)*float64(n) + 2*loadsPerRow*float64(n) + loadsPerRow*float64(outputs) + 3*stageCost
}

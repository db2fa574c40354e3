package plan

import (
	"slices"

	"rhgnn/gocore/internal/incidence"
)

// The costs that are the same on every Target, in its unit.
const (
	// denseCost is one entry of a dense product, whose loads serve several rows.
	denseCost = 0.35
	// loadsPerRow is roughly what writing one more row costs, in loads.
	loadsPerRow = 4
	// idleCost is a load's time for which a group of lanes waits. Other blocks fill some of it.
	idleCost = 0.5
)

// estimate is what the model expects of a layout.
type estimate struct {
	cost          float64
	loads, misses int
}

// estimate replays the layout against a first-in, first-out cache. Of a large
// layout it replays evenly spaced runs of tasks.
func (l *layout) estimate(on *Target) estimate {
	const replayLoads, run = 1 << 21, 8
	every := len(l.idx)/replayLoads + 1
	entered := make([]uint32, l.nodes())
	cacheRows := uint32(on.cacheRows)
	clock, loads, misses, stores := cacheRows, 0, 0, 0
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
	e.cost = float64(e.loads-e.misses) + on.missCost*float64(e.misses+stores) +
		on.jumpCost*float64(jumps) + on.rowCost*float64(len(l.order)) + on.stageCost*float64(len(l.stages)-1)
	if on.groups > 1 {
		e.cost += idleCost * float64(l.idle(on.groups))
	}
	return e
}

// idle is the loads that a block's groups could have made while they waited for
// its longest row, before each barrier and at its end.
func (l *layout) idle(groups int) (loads int) {
	type phase struct{ total, longest int }
	var phases []phase
	after := make([]int32, l.nodes()) // the first phase that may read a private row
	for _, task := range l.tasks {
		phases = phases[:0]
		results := phase{}
		for i := task.Begin; i < task.End; i++ {
			sources, p := l.sources(l.order[i]), &results
			if i < task.Results {
				level := int32(0)
				for _, source := range sources {
					level = max(level, after[source])
				}
				if after[l.order[i]] = level + 1; int(level) == len(phases) {
					phases = append(phases, phase{})
				}
				p = &phases[level]
			}
			p.total, p.longest = p.total+len(sources)+loadsPerRow, max(p.longest, len(sources)+loadsPerRow)
		}
		for _, p := range append(phases, results) {
			loads += max(groups*p.longest-p.total, 0)
		}
	}
	return loads
}

// scattered reports whether, in id order, most of a run of hyperedges' vertices are
// new to the cache. Laying that order out, only to reject it, would be wasted work.
func scattered(g *incidence.Graph, cacheRows int) bool {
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
	return denseCost*float64(n)*float64(n) + 2*loadsPerRow*float64(n) + loadsPerRow*float64(outputs) + 3*cpu.stageCost
}

package plan

// The cost model counts in loads of a row that is in the core's own cache. Its
// constants are fixed, not timed, so a program makes the same plans on every run.
const (
	// cacheRows is the rows of 128 floats that a core's cache holds.
	cacheRows = 1536
	// missCost is a load or a store that goes beyond that cache.
	missCost = 4.0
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

// estimate replays the layout against a first-in, first-out cache.
func (l *layout) estimate() (e estimate) {
	entered := make([]uint32, l.nodes())
	clock, stores := uint32(cacheRows), 0
	for _, task := range l.tasks {
		for i := task.Begin; i < task.End; i++ {
			sources := l.sources(l.order[i])
			e.loads += len(sources)
			before := clock
			for _, source := range sources {
				if clock-entered[source] >= cacheRows {
					clock++
					entered[source] = clock
				}
			}
			e.misses += int(clock - before)
			if i >= task.Results {
				clock++
				stores++
			}
			entered[l.order[i]] = clock
		}
	}
	e.cost = float64(e.loads-e.misses) + missCost*float64(e.misses+stores) +
		rowCost*float64(len(l.order)) + stageCost*float64(len(l.stages)-1)
	return e
}

// denseEstimate is the cost of copying n rows in, multiplying and copying out.
func denseEstimate(n, outputs int) float64 {
	return denseCost*float64(n)*float64(n) + 2*loadsPerRow*float64(n) + loadsPerRow*float64(outputs) + 3*stageCost
}

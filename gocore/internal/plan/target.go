package plan

import "math/bits"

// Target is the limits and the costs of what runs a plan. Costs count in loads of a
// row that is in its cache. They are fixed, not timed, so a program makes the same
// plans on every run.
type Target struct {
	// maxRow is the most entries that one task sums for one row. Longer rows are cut
	// at plan time, so they spread over threads and their sums keep a fixed order.
	maxRow int
	// On a GPU, a task may also have blockShare percent of the mean load of its processors.
	processors, blockShare int
	// A task's limits. Its private rows must stay near the processor, and even a
	// small map should make enough tasks to share among many.
	taskRows, minTaskLoads, maxTaskLoads, wantedTasks int
	// groups is the rows that a task sums side by side. They share a long row, in pieces
	// of at least leastPiece entries.
	groups, leastPiece int
	// residentTasks is the tasks that a GPU runs at once, and latencyCost is how long
	// one of their groups waits for each load.
	residentTasks int
	latencyCost   float64
	// cacheRows is the rows of 128 floats that the cache holds.
	cacheRows int
	// missCost is a load or a store that goes beyond that cache.
	missCost float64
	// jumpCost is an output row that does not follow the one before it. A CPU cannot
	// prefetch it, nor its mask and bias factor.
	jumpCost float64
	// rowCost is starting and ending a row.
	rowCost float64
	// stageCost is the wait at the end of a stage.
	stageCost float64
	// dense says that the executor has a dense product.
	dense bool
}

// cpu counts one core's own cache. A row's cost is mostly a mispredicted branch.
var cpu = Target{
	maxRow: 2048, taskRows: 512, minTaskLoads: 512, maxTaskLoads: 1 << 15, wantedTasks: 64, groups: 1,
	cacheRows: 1536, missCost: 4, jumpCost: 6, rowCost: 1.5, stageCost: 300, dense: true,
}

// cpuFor cuts a hypergraph's maps finely enough for many cores: a large one into more tasks,
// and the long rows of a small one into more pieces. The thread count has no say, so
// results do not depend on it.
func cpuFor(incidences int) Target {
	const tasks, loadsEach = 1024, 1024
	on := cpu
	on.wantedTasks = min(max(2*incidences/loadsEach, on.wantedTasks), tasks)
	on.maxRow = min(max(1<<bits.Len(uint(incidences))/512, 512), on.maxRow)
	return on
}

// GPU describes a device. A task is a block, which sums Groups rows at once and has room
// for SharedRows; both grow as rows narrow. The cuda package's Tuning explains the rest.
type GPU struct {
	Processors, Groups, SharedRows int
	LeastPiece, GroupLoads         int
	LeastBlock, BlockShare         int
	StageCost, LatencyCost         int
}

// Target is the device's for a hypergraph with so many incidences.
//
// The costs are estimates for an A100, and have not been measured on one: 24 MiB of
// useful L2 that serves 8 rows a nanosecond, and memory at a third of that speed.
func (g GPU) Target(incidences int) Target {
	const residentBlocks = 5 // on a multiprocessor, by the registers that the kernels take
	// No group of a block should take more than a quarter of the time of its even share.
	share := incidences / (g.Processors * residentBlocks * g.Groups)
	most := min(max(1<<bits.Len(uint(share))/8, 64), 512)
	return Target{
		maxRow: g.LeastBlock, processors: g.Processors, blockShare: g.BlockShare,
		taskRows: g.SharedRows, groups: g.Groups, leastPiece: g.LeastPiece,
		minTaskLoads: min(g.GroupLoads*g.Groups, g.LeastBlock), maxTaskLoads: g.Groups * (most + loadsPerRow), wantedTasks: 4 * residentBlocks * g.Processors,
		cacheRows: 48 << 10, missCost: 3, rowCost: 2, stageCost: float64(g.StageCost),
		residentTasks: residentBlocks * g.Processors, latencyCost: float64(g.LatencyCost),
	}
}

// LongestTask is the most loads that one task should have in a stage of so many. The stage
// would otherwise wait for it.
func (on *Target) LongestTask(stage int) int {
	if on.processors == 0 {
		return on.maxRow
	}
	return max(on.maxRow, stage/on.processors*on.blockShare/100)
}

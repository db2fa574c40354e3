package cuda

import (
	"fmt"

	"rhgnn/gocore/internal/incidence"
	"rhgnn/gocore/internal/placement"
	"rhgnn/gocore/internal/plan"
)

// Tuning is the constants that only hardware can choose. `python -m benchmarks gpu-sweep`
// races them.
type Tuning struct {
	// levelOneBytes is a block's cache in shared memory. Registers allow five blocks on a
	// multiprocessor, and what they leave goes to the hardware's cache.
	levelOneBytes int
	// byWarp is 1 if a warp that has a row to itself reads 32 entries at once and passes
	// them round, and 0 if every lane reads each one.
	byWarp int
	// leastPiece is the fewest entries for which a long row gets another of its block's groups.
	leastPiece int
	// Piece is about the entries in a piece of a row, where there is no plan. A row of up to twice
	// as many stays whole.
	Piece int
	// longRow is the most entries that one group sums of a row that cannot be cut.
	longRow int
	// A block of a plan may have blockShare percent of a multiprocessor's mean load in its launch,
	// and leastBlock loads in any case. A longer row takes another launch.
	blockShare, leastBlock int
	// shortRow is the most entries that the rows of a flat stage have on average.
	shortRow int
	// maskedReads is the bytes of mask that a backward pass may read for each byte of gated
	// gradient that it then need not write.
	maskedReads int
	// groupLoads is the fewest loads that a block gives each of its groups.
	groupLoads int
	// stageCost is a launch, and latencyCost a group's wait for a load, in loads.
	stageCost, latencyCost int
}

// DefaultTuning is what a device starts with.
var DefaultTuning = Tuning{
	levelOneBytes: 16 << 10, byWarp: 1, leastPiece: 8, Piece: 32, longRow: 512, blockShare: 50, leastBlock: 512,
	shortRow: 8, maskedReads: 2, groupLoads: 8, stageCost: 40000, latencyCost: 200,
}

// Costs comes from timings on an H200, where a float32 multiply-add of torch's product takes
// 45 fs. Rows are gathered at 6.5 TB/s, which is 14 of those for each column, and a launch in a
// CUDA graph takes about 4 µs. The rest of a smoothing's time gives 60 to 110 for a row's column.
// Rows of 8 columns are smoothed little faster than rows of 32. Scan is not timed: it is a float32
// at 3 TB/s.
var Costs = placement.Costs{Incidence: 14, Row: 80, Launch: 9e7, Narrowest: 32, Scan: 30}

// Tune sets a constant for the tables and launches that follow, and returns its former value.
// No other call on the device may be running.
func (t *Tuning) Tune(name string, value int) (int, error) {
	constant, known := map[string]struct {
		field       *int
		least, most int
	}{
		"levelOneBytes": {&t.levelOneBytes, threads * quadBytes, mostShared - 2*threads*quadBytes},
		"byWarp":        {&t.byWarp, 0, 1},
		"leastPiece":    {&t.leastPiece, batch, 1 << 20},
		"longRow":       {&t.longRow, 1, 1 << 20},
		"piece":         {&t.Piece, 1, 1 << 20},
		"blockShare":    {&t.blockShare, 0, 1000},
		"leastBlock":    {&t.leastBlock, 16, 1 << 20},
		"shortRow":      {&t.shortRow, 0, 1 << 20},
		"maskedReads":   {&t.maskedReads, 0, 1 << 20},
		"groupLoads":    {&t.groupLoads, 1, 64},
		"stageCost":     {&t.stageCost, 0, 1 << 24},
		"latencyCost":   {&t.latencyCost, 0, 1 << 24},
	}[name]
	if !known || value < constant.least || value > constant.most {
		return 0, fmt.Errorf("the CUDA kernels have no constant %q that can be %d", name, value)
	}
	former := *constant.field
	*constant.field = value
	return former, nil
}

// Target is what to plan g for, on a device with so many multiprocessors. The plan
// serves every matrix that has no more lanes to a row than one of this width.
func (t Tuning) Target(g *incidence.Graph, processors, width int) plan.Target {
	return plan.GPU{
		Processors: processors, Groups: groupsFor(width), SharedRows: t.levelOneRows(width),
		LeastPiece: t.leastPiece, GroupLoads: t.groupLoads, LeastBlock: t.leastBlock, BlockShare: t.blockShare,
		StageCost: t.stageCost, LatencyCost: t.latencyCost,
	}.Target(g.Incidences())
}

func (t Tuning) levelOneRows(width int) int { return t.levelOneBytes / (lanesFor(width) * quadBytes) }

package gocore

import (
	"rhgnn/gocore/internal/grid"
	"rhgnn/gocore/internal/incidence"
	"rhgnn/gocore/internal/memory"
	"rhgnn/gocore/internal/shard"
)

// The types of training on a grid of ranks.
type (
	// ShardArrangement is a hypergraph renumbered so that it can be cut for any grid.
	ShardArrangement = shard.Arrangement
	// ShardRows is the hyperedges of each of an arrangement's vertices.
	ShardRows = incidence.CSR
	// ShardTally is the incidences of each cluster of hyperedges.
	ShardTally = shard.Tally
	// GridJob is a model to train on a hypergraph, and where.
	GridJob = grid.Job
	// GridTerms is the constants of a machine.
	GridTerms = grid.Terms
	// GridSample is some work that was timed.
	GridSample = grid.Sample
)

// The lengths of an arrangement's marks, and of a row of a tally.
const (
	ShardMarks    = shard.Pieces + 1
	ShardClusters = shard.Clusters
)

// Arrange lays g out for up to so many parts, or at random for 0 parts. It also
// returns the old number of each vertex and hyperedge.
func (g *Graph) Arrange(team Team, parts int) (arranged ShardArrangement, vertices, edges []int32) {
	memory.Need("sharding", 64*(g.NumV()+g.NumE())+16*g.Incidences())
	if parts == 0 {
		return shard.Shuffle(team, g.Graph)
	}
	memory.Need("sharding", 384*(g.NumV()+g.NumE())+128*g.Incidences())
	return shard.Arrange(team, g.Graph, parts)
}

// ShardBounds returns where each of so many parts of an arrangement starts, and the last ends.
func ShardBounds(marks []int, parts int) []int { return shard.Bounds(marks, parts) }

// DealPairs gives each cluster of hyperedges its part, and groups a rank's incidences by those.
func DealPairs(team Team, tally ShardTally, random bool, numE int, pairs, grouped []shard.Pair, sizes []int) {
	shard.Group(pairs, numE, shard.Deal(team, tally, random), grouped, sizes)
}

// CountShards takes the censuses for a world size, or for 0 ranks those that a folder holds.
func CountShards(team Team, arranged ShardArrangement, ranks int) []shard.Census {
	splits := grid.Splits(ranks, arranged.Rows.Rows(), len(arranged.Rows.Idx))
	memory.Need("counting the shards", 8*(arranged.NumE+len(arranged.Rows.Idx))+min(team.Size(), len(splits))*4*arranged.Rows.Rows())
	return arranged.Count(team, splits)
}

// RankGrids predicts every grid for a model of these widths, and returns the fastest first.
func RankGrids(job GridJob, widths []int, nonZeros float64) ([]grid.Prediction, error) {
	job.Layers = grid.Layers(widths, nonZeros)
	return grid.Rank(job)
}

// GridAggregatesFirst says whether a sharded layer aggregates before it projects.
func GridAggregatesFirst(in, out int, sparse, hasGradient bool) bool {
	return grid.AggregatesFirst(in, out, sparse, hasGradient)
}

// BuiltInMachine is the model's constants for a kind of device.
func BuiltInMachine(device string) GridTerms { return grid.BuiltIn(device) }

// FitMachine fits the model's constants. Those that no sample bears on stay as in prior.
func FitMachine(samples []GridSample, prior GridTerms) (GridTerms, error) {
	return grid.Fit(samples, prior)
}

// NumberRows gives the rows that a rank reads its own numbers. See shard.NumberRows.
func NumberRows(ids, bounds []int, k int, copies, byOwner []int) {
	memory.Need("numbering a shard", bounds[len(bounds)-1]/4)
	shard.NumberRows(ids, bounds, k, copies, byOwner)
}

// NumberEdges gives the hyperedges of a rank's incidences its own numbers. See shard.NumberEdges.
func NumberEdges(pairs []shard.Pair, numE int, edges, byJudge []int) {
	memory.Need("numbering a shard", 16*len(pairs)+numE/4)
	shard.NumberEdges(pairs, edges, byJudge)
}

// PickOwners replaces each hyperedge that the ranks reported by its owner, or by -1.
func PickOwners(reported []int, numE int, counts []int) {
	memory.Need("numbering a shard", 24*len(reported)+numE/4)
	shard.PickOwners(reported, counts)
}

// ShardBlocks is the number of blocks in which a rank's cut hyperedges travel.
func ShardBlocks(cut, vertices float64) int { return shard.Blocks(cut, vertices) }

// OrderEdges sorts a rank's hyperedges by block and by owner. See shard.Order.
func OrderEdges(pairs []shard.Pair, edges, owners []int, numE, rank, r int, sizes []int) {
	memory.Need("numbering a shard", 40*len(edges)+numE/4)
	shard.Order(pairs, edges, owners, numE, rank, r, sizes)
}

package gocore

import (
	"rhgnn/gocore/internal/edit"
	"rhgnn/gocore/internal/nearest"
	"rhgnn/gocore/internal/sample"
)

// The types of the calls that make one hypergraph from another, or from features.
type (
	// EditOp is what a row of a journal does.
	EditOp = edit.Op
	// Points is the coordinates of a nearest-neighbour search.
	Points[T nearest.Float] = nearest.Points[T]
	// Fanout limits one hop of a sample.
	Fanout = sample.Fanout
	// Sample is the neighbourhood of some vertices.
	Sample = sample.Sample
)

// Replay applies a journal of normalised rows in place, and returns how many
// hyperedges are left.
func Replay(indptr, indices []int32, weights []float64, ops []EditOp) int {
	return edit.Replay(indptr, indices, weights, ops)
}

// Sample draws the seeds' neighbourhood, one hop per fan-out.
func (g *Graph) Sample(seeds []int32, fanouts []Fanout, seed uint64) (*Sample, error) {
	return sample.Draw(g.Graph, seeds, fanouts, seed)
}

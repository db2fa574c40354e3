package gocore

import (
	"rhgnn/gocore/internal/cpu"
	"rhgnn/gocore/internal/plan"
)

// In this file, every per-incidence slice runs by vertex and then by hyperedge.

// WeightedScratch is the number of scratch elements that WeightedSum needs.
func WeightedScratch[T Float](m Machine, g *Graph, toEdges bool, width int) int {
	hop := g.incidences(toEdges)
	return cpu.ScratchSize(&plan.Program[T]{Scratch: hop.Scratch}, width, m.Size()) + len(hop.Val)
}

// WeightedSum makes one hop, with a weight on each incidence.
func WeightedSum[T Float](m Machine, g *Graph, toEdges bool, weights []T, x, out Matrix[T], scratch []T) error {
	hop := g.incidences(toEdges)
	rows := len(scratch) - len(hop.Val)
	return run(m, cpu.Weighted(m, hop, weights, scratch[rows:]), x, out, scratch[:rows], nil)
}

// Dots multiplies, for each incidence, its vertex's row by its hyperedge's.
func Dots[T Float](m Machine, g *Graph, vertices, edges Matrix[T], out []T) {
	cpu.Dots(m, g.Graph, vertices, edges, out)
}

// ArgMax finds, per receiver and column, the incidence with the largest message.
func ArgMax[T Float](m Machine, g *Graph, toEdges bool, x Matrix[T], weights []T, out []int64) {
	cpu.ArgMax(m, g.Graph, toEdges, x, weights, out)
}

// Softmax normalises scores within each receiver.
func Softmax[T Float](m Machine, g *Graph, toEdges bool, scores, out []T) {
	cpu.Softmax(m, g.Graph, toEdges, scores, out)
}

// Attend scores the incidences and normalises them within each receiver.
func Attend[T Float](m Machine, g *Graph, toEdges bool, a Attention, vertex, edge, out, slopes []T) {
	cpu.Attend(m, g.Graph, toEdges, a, vertex, edge, out, slopes)
}

// Ends lists each incidence's vertex and hyperedge.
func (g *Graph) Ends(vertices, edges []int64) {
	for v := range g.NumV() {
		for k := g.Vertices.Ptr[v]; k < g.Vertices.Ptr[v+1]; k++ {
			vertices[k], edges[k] = int64(v), int64(g.Vertices.Idx[k])
		}
	}
}

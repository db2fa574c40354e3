package gocore

import (
	"rhgnn/gocore/internal/cpu"
	"rhgnn/gocore/internal/memory"
)

// In this file, a matrix with a row for each incidence runs in the order of the list that the
// graph was made from, if any, and otherwise by vertex and then by hyperedge.

type placesKey struct{}

// Places gives the row of each incidence, where those run by vertex and then by hyperedge.
func (g *Graph) Places() []int32 {
	if g.byVertex != nil {
		return g.byVertex
	}
	places, _ := once(g, placesKey{}, func() ([]int32, error) {
		memory.Need("numbering the incidences", 4*g.Incidences())
		places := make([]int32, g.Incidences())
		for k := range places {
			places[k] = int32(k)
		}
		return places, nil
	})
	return places
}

func (g *Graph) hop(toEdges bool) cpu.Hop {
	switch {
	case !toEdges:
		return cpu.Hop{CSR: g.Vertices, Places: g.Places()}
	case g.byEdge != nil:
		return cpu.Hop{CSR: g.Edges, Places: g.byEdge}
	}
	return cpu.Hop{CSR: g.Edges, Places: g.Numbers()}
}

// SegmentSum makes one hop, with a weight for each incidence and head. If chosen is not nil, only
// those elements count, and weights may have no data.
func SegmentSum[T Float](m Machine, g *Graph, toEdges bool, chosen []uint16, weights, x, out Matrix[T]) {
	if chosen == nil {
		cpu.SegmentSum(m, g.hop(toEdges), weights, x, out)
	} else {
		cpu.ChosenSum(m, g.hop(toEdges), chosen, weights, x, out)
	}
}

// PairDots multiplies, for each incidence and head, its vertex's row by its hyperedge's.
func PairDots[T Float](m Machine, g *Graph, chosen []uint16, vertices, edges, out Matrix[T]) {
	// The smaller matrix is the one to read at random.
	toEdges := g.NumE() > g.NumV()
	receivers, senders := vertices, edges
	if toEdges {
		receivers, senders = edges, vertices
	}
	if chosen == nil {
		cpu.PairDots(m, g.hop(toEdges), receivers, senders, out)
	} else {
		cpu.ChosenDots(m, g.hop(toEdges), chosen, receivers, senders, out)
	}
}

// SegmentMax finds each receiver's largest messages, or with a sign of -1 its smallest.
func SegmentMax[T Float](m Machine, g *Graph, toEdges bool, sign T, onlyFirst bool, weights, x, out Matrix[T], chosen []uint16) {
	cpu.SegmentMax(m, g.hop(toEdges), sign, onlyFirst, weights, x, out, chosen)
}

// Totals sums, for each receiver, its incidences' rows of x.
func Totals[T Float](m Machine, g *Graph, toEdges bool, x, out Matrix[T]) {
	cpu.Totals(m, g.hop(toEdges), x, out)
}

// Spread gives each incidence its receiver's row of x.
func Spread[T Float](m Machine, g *Graph, toEdges bool, x, out Matrix[T]) {
	cpu.Spread(m, g.hop(toEdges), x, out)
}

// Softmax normalises each column of the incidences' scores within each receiver.
func Softmax[T Float](m Machine, g *Graph, toEdges bool, scores, out Matrix[T]) {
	cpu.Softmax(m, g.hop(toEdges), scores, out)
}

// SoftmaxGradient takes the gradient of a Softmax's shares back to its scores.
func SoftmaxGradient[T Float](m Machine, g *Graph, toEdges bool, shares, grad, out Matrix[T]) {
	cpu.SoftmaxGradient(m, g.hop(toEdges), shares, grad, out)
}

// PairScores scores each incidence and head from its vertex's score and its hyperedge's.
func PairScores[T Float](m Machine, g *Graph, a Attention, vertices, edges, scores, slopes Matrix[T]) {
	cpu.PairScores(m, g.hop(false), a, vertices, edges, scores, slopes)
}

// Ends lists each incidence's vertex and hyperedge, by vertex and then by hyperedge.
func (g *Graph) Ends(vertices, edges []int64) {
	for v := range g.NumV() {
		for k := g.Vertices.Ptr[v]; k < g.Vertices.Ptr[v+1]; k++ {
			vertices[k], edges[k] = int64(v), int64(g.Vertices.Idx[k])
		}
	}
}

// Pairs is incidences in any order, from which no Graph has been made.
type Pairs = cpu.Pairs

// PairSum is SegmentSum for pairs. Weights may have no data.
func PairSum[T Float](m Machine, p Pairs, weights, x, out Matrix[T]) error {
	return cpu.PairSum(m, p, weights, x, out)
}

// PairProducts is PairDots for pairs.
func PairProducts[T Float](m Machine, p Pairs, senders, receivers, out Matrix[T]) error {
	return cpu.PairProducts(m, p, senders, receivers, out)
}

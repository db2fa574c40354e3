package gocore

import "rhgnn/gocore/internal/mediator"

// Links is HyperGCN's normalised graph: a symmetric matrix over the vertices.
type Links = mediator.Matrix

// Extremes finds the position in each hyperedge of its highest-scoring member, and
// then in each of its lowest.
func Extremes[T float32 | float64](g *Graph, scores []T, extremes []int32) {
	mediator.FindExtremes(g.Edges, scores, extremes[:g.NumE()], extremes[g.NumE():])
}

// Link joins each hyperedge's extremes (rule 0), or its other members to both
// extremes (1), or does both (2).
func (g *Graph) Link(extremes []int32, rule int) (Links, error) {
	choice := mediator.Choice{Edges: g.Edges, High: extremes[:g.NumE()], Low: extremes[g.NumE():], Rule: mediator.Rule(rule)}
	return choice.Smoothing(g.NumV())
}

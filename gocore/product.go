package gocore

import (
	"slices"
	"unsafe"

	"rhgnn/gocore/internal/cpu"
	"rhgnn/gocore/internal/incidence"
	"rhgnn/gocore/internal/memory"
	"rhgnn/gocore/internal/plan"
)

// derived is what only some graphs have.
type derived struct {
	// Of a graph made from a list: the place in it of each entry of Vertices, and of Edges.
	byVertex, byEdge []int32
	// Of a hypergraph with real values: those by incidence number, and as plans take them.
	values []float64
	matrix Factor
	// Of a product: its map, and the transpose.
	product *[2]plan.Map
}

// FromList makes the graph whose incidence k is (vertices[k], edges[k]). The ids must be in range.
func FromList(numV, numE int, vertices, edges []int32) (*Graph, error) {
	if err := checkNodes(max(numV, numE), min(numV, numE), len(edges)); err != nil {
		return nil, err
	}
	g, byVertex, byEdge := incidence.FromList(numV, numE, vertices, edges)
	return listed(g, byVertex, byEdge), nil
}

// Dual is the graph of the same list with its two sides swapped. The two share their arrays.
func (g *Graph) Dual() *Graph {
	return listed(incidence.FromSides(g.Vertices, g.Edges), g.byEdge, g.byVertex)
}

func listed(g *incidence.Graph, byVertex, byEdge []int32) *Graph {
	return &Graph{Graph: g, weights: ones(g.NumE()), searches: new(searches), derived: derived{byVertex: byVertex, byEdge: byEdge}}
}

func ones(n int) []float64 {
	memory.Need("the hypergraph", 8*n)
	return slices.Repeat([]float64{1}, n)
}

// Factor is a graph's incidence matrix, with values.
type Factor = plan.Factor

// NewFactor copies values that run as SegmentSum's weights do. Nil values are all ones.
func NewFactor[T Float](g *Graph, values []T) Factor {
	epsilon := 0x1p-52
	if unsafe.Sizeof(T(0)) == 4 {
		epsilon = 0x1p-23
	}
	return plan.NewFactor(g.Graph, numbered(g, values), epsilon)
}

// numbered copies values into the order of the incidences' numbers.
func numbered[T Float](g *Graph, values []T) []float64 {
	if values == nil {
		return nil
	}
	memory.Need("the incidences' values", 8*len(values))
	ordered := make([]float64, len(values))
	for k, place := range g.Places() {
		ordered[k] = float64(values[place])
	}
	return ordered
}

// Product returns a graph with just one map, diag(left) · last · diag(mid) · firstᵀ · diag(right),
// and its transpose. last is g's matrix. If first is nil, the map is diag(left) · last · diag(mid).
// A nil scale is all ones. The product takes over the scales, and shares g's searches.
func (g *Graph) Product(first *Factor, last Factor, right, mid, left []float64) (*Graph, error) {
	forward := plan.Map{Hops: plan.ToVertices, Left: left, Right: mid}.Through(last, last)
	backward := plan.Map{Hops: plan.ToEdges, Left: mid, Right: left}.Through(last, last)
	if first != nil {
		if err := checkNodes(max(first.NumV(), g.NumV()), g.NumE(), first.Incidences()+g.Incidences()); err != nil {
			return nil, err
		}
		if first.Equal(last.Graph) {
			first.Graph = last.Graph
		}
		if mid == nil {
			mid = ones(g.NumE())
		}
		forward = plan.Map{Hops: plan.Both, Left: left, Mid: mid, Right: right}.Through(*first, last)
		backward = plan.Map{Hops: plan.Both, Left: right, Mid: mid, Right: left}.Through(last, *first)
	}
	return &Graph{Graph: g.Graph, weights: g.weights, searches: g.searches, derived: derived{product: &[2]plan.Map{forward, backward}}}, nil
}

// productMap is a product's map. Its code has a scale on the vertices read, whichever it is, so
// that of the transpose has one on those written.
func (g *Graph) productMap(c Code) plan.Map { return g.product[min(c.outScale(), 1)] }

// Same reports whether given[i*stride] equals kept[i] for every i.
func Same[G, K cpu.Index](m Machine, given []G, stride int, kept []K) bool {
	return cpu.Same(m, given, stride, kept)
}

// Package sketch draws random hypergraphs for property tests.
package sketch

import (
	"math/rand/v2"

	"pgregory.net/rapid"

	"rhgnn/gocore/internal/incidence"
)

// Graph builds a hypergraph from lists of vertices.
func Graph(numV int, edges [][]int32) *incidence.Graph {
	indptr, indices := []int32{0}, []int32{}
	for _, edge := range edges {
		indices = append(indices, edge...)
		indptr = append(indptr, int32(len(indices)))
	}
	g, err := incidence.New(numV, indptr, indices)
	if err != nil {
		panic(err)
	}
	return g
}

// Random returns a generator seeded from the test's own draws.
func Random(t *rapid.T) *rand.Rand {
	return rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
}

// Overlapping makes hyperedges of up to maxSize vertices, most of them near copies
// of an earlier one. Some are empty or repeat a vertex, and low ids are popular.
func Overlapping(r *rand.Rand, numV, numE, maxSize int) *incidence.Graph {
	edges := make([][]int32, numE)
	for e := range edges {
		fresh := r.IntN(maxSize + 1)
		if e > 0 && r.IntN(3) > 0 {
			for _, v := range edges[r.IntN(e)] {
				if r.IntN(8) > 0 {
					edges[e] = append(edges[e], v)
				}
			}
			fresh = r.IntN(2)
		}
		for range fresh {
			edges[e] = append(edges[e], int32(r.IntN(1+r.IntN(numV))))
		}
	}
	return Graph(numV, edges)
}

// Draw picks the sizes of an Overlapping hypergraph.
func Draw(t *rapid.T, r *rand.Rand) *incidence.Graph {
	size := func(name string, least, most int) int { return rapid.IntRange(least, most).Draw(t, name) }
	return Overlapping(r, size("vertices", 1, 80), size("hyperedges", 0, 120), size("size", 1, 30))
}

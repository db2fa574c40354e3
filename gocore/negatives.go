package gocore

import "rhgnn/gocore/internal/negative"

// NegativeMethod is a kind of set that is not a hyperedge.
type NegativeMethod = negative.Method

// Negatives writes to out, for each pattern, a set of its size that is not a
// hyperedge. It returns how many of them are not of the method's kind.
func (g *Graph) Negatives(indptr, indices, degrees, out []int32, method NegativeMethod, seed uint64) (int, error) {
	return negative.Draw(g.Graph, indptr, indices, degrees, out, method, seed)
}

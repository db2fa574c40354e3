package cpu

import (
	"math"

	"rhgnn/gocore/internal/incidence"
	"rhgnn/gocore/internal/plan"
)

// entriesPerTask balances work on incidences, however they are spread over rows.
const entriesPerTask = 2048

// Weighted returns the hop with the given weight on each incidence. The result
// borrows values, which has room for the hop's entries.
func Weighted[T Float](m Machine, hop *plan.Program[int32], weights, values []T) *plan.Program[T] {
	m.For(len(values)).Ranges(len(values), 8*entriesPerTask, func(_, lo, hi int) {
		for k, number := range hop.Val[lo:hi] {
			values[lo+k] = 1
			if number >= 0 {
				values[lo+k] = weights[number]
			}
		}
	})
	return &plan.Program[T]{
		In: hop.In, Out: hop.Out, Private: hop.Private, Scratch: hop.Scratch, Ptr: hop.Ptr, Col: hop.Col,
		Dst: hop.Dst, Val: values, Tasks: hop.Tasks, Stages: hop.Stages, Prefetch: hop.Prefetch,
	}
}

// Dots sets out, for each incidence, to the product of its vertex's row of
// vertices and its hyperedge's row of edges: the gradient of its weight.
func Dots[T Float](m Machine, g *incidence.Graph, vertices, edges Matrix[T], out []T) {
	k, side := kernelsOf[T](m.ISA), g.Vertices
	m.For(len(out)*max(edges.Cols, 16)/4).Ranges(len(out), entriesPerTask, func(_, lo, hi int) {
		for v := side.RowAt(lo+1) - 1; lo < hi; v++ {
			end := min(side.Ptr[v+1], hi)
			k.dots(out[lo:end], vertices.Row(v), edges.Data, side.Idx[lo:end])
			lo = end
		}
	})
}

// numbering returns the function from a side's entries to incidence numbers.
func numbering(g *incidence.Graph, toEdges bool) func(k int) int32 {
	if !toEdges {
		return func(k int) int32 { return int32(k) }
	}
	numbers := g.Numbers()
	return func(k int) int32 { return numbers[k] }
}

// eachRows covers a side's rows with ranges that hold equally many incidences.
func eachRows(m Machine, side incidence.CSR, steps int, do func(lo, hi int)) {
	m.For(steps).Ranges(len(side.Idx)+1, entriesPerTask, func(_, lo, hi int) {
		do(side.RowAt(lo), side.RowAt(hi))
	})
}

// ArgMax sets out, per receiver and column, to the incidence whose weighted sender
// is largest: the first on ties, the first NaN if there is one, and -1 for a
// receiver with none. weights may be nil.
func ArgMax[T Float](m Machine, g *incidence.Graph, toEdges bool, x Matrix[T], weights []T, out []int64) {
	side, number := g.Side(toEdges), numbering(g, toEdges)
	// A huge row cannot be cut without a second pass, but its columns can.
	const tile = 32
	tiles, ranges := ceilDiv(x.Cols, tile), len(side.Idx)/entriesPerTask+1
	m.For(len(side.Idx)*x.Cols).Each(ranges*tiles, func(_, task int) {
		lo, c := task/tiles*entriesPerTask, task%tiles*tile
		var largest [tile]T
		for r, end := side.RowAt(lo), side.RowAt(lo+entriesPerTask); r < end; r++ {
			winners := out[r*x.Cols+c:][:min(tile, x.Cols-c)]
			for i := range winners {
				winners[i] = -1
			}
			for k := side.Ptr[r]; k < side.Ptr[r+1]; k++ {
				n, weight := number(k), T(1)
				if weights != nil {
					weight = weights[n]
				}
				for i, y := range x.Row(int(side.Idx[k]))[c:][:len(winners)] {
					if y *= weight; k == side.Ptr[r] || y > largest[i] || math.IsNaN(float64(y)) && !math.IsNaN(float64(largest[i])) {
						largest[i], winners[i] = y, int64(n)
					}
				}
			}
		}
	})
}

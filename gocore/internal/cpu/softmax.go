package cpu

import (
	"math"

	"rhgnn/gocore/internal/incidence"
)

// Softmax normalises scores, one per incidence, within each receiver.
func Softmax[T Float](m Machine, g *incidence.Graph, toEdges bool, scores, out []T) {
	side, number := g.Side(toEdges), numbering(g, toEdges)
	eachRows(m, side, 16*len(out), func(lo, hi int) {
		for r := lo; r < hi; r++ {
			normalise(side.Ptr[r], side.Ptr[r+1], number, scores, out)
		}
	})
}

func normalise[T Float](begin, end int, number func(int) int32, scores, out []T) {
	largest, total := T(math.Inf(-1)), 0.0
	for k := begin; k < end; k++ {
		largest = max(largest, scores[number(k)])
	}
	for k := begin; k < end; k++ {
		n := number(k)
		power := math.Exp(float64(scores[n] - largest))
		out[n] = T(power)
		total += power
	}
	for k := begin; k < end; k++ {
		out[number(k)] /= T(total)
	}
}

// Attention scores an incidence as
//
//	clamp(dropout(leakyReLU(vertex score + hyperedge score)), Low, High)
type Attention struct {
	Slope, Low, High float64
	Dropout
}

// Attend scores the incidences and normalises them within each receiver, in one
// pass. slopes gets each score's derivative in the sum that it starts from.
func Attend[T Float](m Machine, g *incidence.Graph, toEdges bool, a Attention, vertex, edge, out, slopes []T) {
	side, number := g.Side(toEdges), numbering(g, toEdges)
	receiver, sender := vertex, edge
	if toEdges {
		receiver, sender = edge, vertex
	}
	threshold, scale := a.Threshold(), T(a.Scale())
	start, salt := a.keys(0)
	eachRows(m, side, 16*len(out), func(lo, hi int) {
		for r := lo; r < hi; r++ {
			for k := side.Ptr[r]; k < side.Ptr[r+1]; k++ {
				n, score, slope := number(k), receiver[r]+sender[side.Idx[k]], scale
				if score <= 0 {
					slope *= T(a.Slope)
				}
				if draw(start+uint32(n)*drawStep, salt) < threshold {
					slope = 0
				}
				score *= slope
				if clamped := min(max(score, T(a.Low)), T(a.High)); clamped != score {
					score, slope = clamped, 0
				}
				out[n], slopes[n] = score, slope
			}
			normalise(side.Ptr[r], side.Ptr[r+1], number, out, out)
		}
	})
}

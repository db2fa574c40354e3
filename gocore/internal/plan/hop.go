package plan

import (
	"rhgnn/gocore/internal/incidence"
	"rhgnn/gocore/internal/memory"
)

// Hop returns one of the hops of a map over g as a sparse matrix, with the scales in its values.
// The rows are g's own, to read only. Compact sides are ignored.
func (m Map) Hop(g *incidence.Graph, toEdges bool) (incidence.CSR, []float64) {
	factor, before, after := Factor{Graph: g}, m.Right, m.Left
	if m.Hops == Both && toEdges {
		after = m.Mid
	} else if m.Hops == Both {
		before = nil
	}
	if m.factors != nil && toEdges {
		factor = m.factors[0]
	} else if m.factors != nil {
		factor = m.factors[1]
	}
	rows := factor.Side(toEdges)
	var numbers []int32
	if toEdges && factor.Values != nil {
		numbers = factor.Numbers()
	}
	at := func(scale []float64, i int) float64 {
		if scale == nil {
			return 1
		}
		return scale[i]
	}
	memory.Need(planning, 8*len(rows.Idx))
	values := make([]float64, len(rows.Idx))
	for r := range rows.Rows() {
		for k := rows.Ptr[r]; k < rows.Ptr[r+1]; k++ {
			number := k
			if numbers != nil {
				number = int(numbers[k])
			}
			values[k] = at(after, r) * at(factor.Values, number) * at(before, int(rows.Idx[k]))
		}
	}
	return rows, values
}

// RowSums is the map of a vector of ones, for a map onto the vertices.
func (m Map) RowSums(g *incidence.Graph) []float64 {
	if m.Hops == Both {
		return m.hopOf(g, false, m.hopOf(g, true, nil))
	}
	return m.hopOf(g, false, nil)
}

// hopOf is one hop of a vector, or of ones if that is nil.
func (m Map) hopOf(g *incidence.Graph, toEdges bool, vector []float64) []float64 {
	rows, values := m.Hop(g, toEdges)
	memory.Need(planning, 8*rows.Rows())
	sums := make([]float64, rows.Rows())
	for r := range sums {
		for k := rows.Ptr[r]; k < rows.Ptr[r+1]; k++ {
			if vector != nil {
				values[k] *= vector[rows.Idx[k]]
			}
			sums[r] += values[k]
		}
	}
	return sums
}

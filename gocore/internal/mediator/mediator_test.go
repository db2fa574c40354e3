package mediator

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"rhgnn/gocore/internal/incidence"
)

func hyperedges(rows ...[]int32) incidence.CSR {
	edges := incidence.NewCSR(len(rows), 0)
	for _, row := range rows {
		edges.Idx = append(edges.Idx, row...)
		edges.EndRow()
	}
	return edges
}

func choose(edges incidence.CSR, scores []float64, rule Rule) Choice {
	c := Choice{edges, make([]int32, edges.Rows()), make([]int32, edges.Rows()), rule}
	FindExtremes(edges, scores, c.High, c.Low)
	return c
}

func TestFindExtremes(t *testing.T) {
	scores := []float64{2, 5, 5, 2, math.NaN(), math.NaN()}
	c := choose(hyperedges([]int32{0, 1, 2, 3}, []int32{1, 2}, nil, []int32{1, 4, 5}, []int32{2, 3}), scores, Extremes)
	if !slices.Equal(c.High, []int32{1, 0, 0, 1, 0}) || !slices.Equal(c.Low, []int32{0, 0, 0, 1, 1}) {
		t.Errorf("high is %v and low is %v", c.High, c.Low)
	}
}

// denseLinks builds A + I by asking, of each ordered pair of positions, how often
// the rule links them.
func denseLinks(edges incidence.CSR, scores []float64, rule Rule) [][]float64 {
	a := make([][]float64, len(scores))
	for v := range a {
		a[v] = make([]float64, len(scores))
		a[v][v] = 1
	}
	for e := range edges.Rows() {
		row := edges.Row(e)
		var own []float64
		for _, v := range row {
			own = append(own, scores[v])
		}
		for i, u := range row {
			high, low := slices.Index(own, slices.Max(own)), slices.Index(own, slices.Min(own))
			for j, v := range row {
				times, weight := 0.0, 1/float64(2*len(row)-3)
				if rule == Extremes {
					weight = 1 / float64(len(row))
				}
				if rule != Mediators && i == high && j == low {
					times++
				}
				for _, extreme := range []int{high, low} {
					if rule != Extremes && i == extreme && j != high && j != low {
						times++
					}
				}
				if u != v {
					a[u][v] += times * weight
					a[v][u] += times * weight
				}
			}
		}
	}
	return a
}

func sum(values []float64) (total float64) {
	for _, x := range values {
		total += x
	}
	return total
}

func TestSmoothingEqualsTheDenseMatrix(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for trial := range 300 {
		numV, rule := 1+rng.IntN(12), Rule(trial%3)
		scores, rows := make([]float64, numV), make([][]int32, rng.IntN(10))
		for v := range scores {
			scores[v] = float64(rng.IntN(4)) // many ties
		}
		for e := range rows {
			for range rng.IntN(7) {
				rows[e] = append(rows[e], rng.Int32N(int32(numV)))
			}
			slices.Sort(rows[e])
		}
		edges := hyperedges(rows...)
		m, err := choose(edges, scores, rule).Smoothing(numV)
		if err != nil {
			t.Fatal(err)
		}
		a := denseLinks(edges, scores, rule)
		for u := range numV {
			var cols []int32
			var values []float64
			for v, weight := range a[u] {
				if weight != 0 {
					cols, values = append(cols, int32(v)), append(values, weight/math.Sqrt(sum(a[u])*sum(a[v])))
				}
			}
			got := m.Val[m.Ptr[u]:m.Ptr[u+1]]
			near := func(x, y float64) bool { return math.Abs(x-y) < 1e-12 }
			if !slices.Equal(m.Row(u), cols) || !slices.EqualFunc(got, values, near) {
				t.Fatalf("rule %d on %v: row %d is %v %v, not %v %v", rule, rows, u, m.Row(u), got, cols, values)
			}
		}
	}
}

func TestSmoothingRefusesABadChoice(t *testing.T) {
	edges := hyperedges([]int32{0, 1})
	for want, c := range map[string]Choice{
		"at 2 and 0":  {edges, []int32{2}, []int32{0}, Both},
		"at 0 and -1": {edges, []int32{0}, []int32{-1}, Extremes},
		"rule 3":      {edges, []int32{0}, []int32{1}, 3},
	} {
		if _, err := c.Smoothing(2); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, without %q", err, want)
		}
	}
}

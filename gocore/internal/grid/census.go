package grid

import (
	"math"

	"rhgnn/gocore/internal/shard"
)

// Hypergraph is what the model knows of one: its sizes, and any censuses taken.
type Hypergraph struct {
	Vertices   float64 `json:"vertices"`
	Hyperedges float64 `json:"hyperedges"`
	Incidences float64 `json:"incidences"`
	// Loads is the rows that the whole hypergraph's plan reads, or 0 if that is not known.
	Loads    float64        `json:"loads"`
	Censuses []shard.Census `json:"censuses"`
}

// census returns the one taken for this split. Failing that, it is a random split's,
// corrected by as much as the nearest census differs from a random split.
func (h Hypergraph) census(r, p int) (census shard.Census, counted bool) {
	var nearest *shard.Census
	least := math.Inf(1)
	for i, c := range h.Censuses {
		if c.R == r && c.P == p {
			return c, true
		}
		distance := math.Hypot(math.Log(float64(c.R)/float64(r)), math.Log(float64(c.P)/float64(p)))
		// An axis of one rank sends nothing, and so says nothing about a longer one.
		if distance < least && (c.R > 1) == (r > 1) && (c.P > 1) == (p > 1) {
			nearest, least = &h.Censuses[i], distance
		}
	}
	census = shard.Census{R: r, P: p, Mean: h.random(r, p), Most: h.random(r, p)}
	if nearest != nil {
		expected := h.random(nearest.R, nearest.P)
		for f, value := range expected.Fields() {
			if *value > 0 {
				*census.Mean.Fields()[f] *= *nearest.Mean.Fields()[f] / *value
				*census.Most.Fields()[f] *= *nearest.Most.Fields()[f] / *value
			}
		}
	}
	return census, false
}

// random is a rank's expected load under a random split, if all hyperedges have the
// mean size and all vertices the mean degree.
func (h Hypergraph) random(r, p int) shard.Load {
	rows, parts := float64(r), float64(p)
	ranks := rows * parts
	// Rows with less than one incidence each are taken as fewer rows with one.
	edges, active := min(h.Hyperedges, h.Incidences), min(h.Vertices, h.Incidences)
	size, degree := h.Incidences/max(edges, 1), h.Incidences/max(active, 1)
	touching := rows * (1 - math.Pow(1-1/rows, size))
	whole := min(math.Pow(rows, 1-size), touching)
	guests := (parts - 1) * (1 - math.Pow(1-1/parts, degree)) * active / ranks
	return shard.Load{
		Vertices: h.Vertices / ranks, Guests: guests, Incidences: h.Incidences / ranks,
		Whole: whole * edges / ranks, Cut: (touching - whole) * edges / ranks,
		VertexRows: 2 * guests, EdgeRows: 2 * max(touching-1, 0) * edges / ranks,
	}
}

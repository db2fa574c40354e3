package shard

import "rhgnn/gocore/internal/parallel"

// Load is what one rank holds, and the rows that it sends in one aggregation.
type Load struct {
	Vertices   float64 `json:"vertices"` // whose home it is
	Guests     float64 `json:"guests"`   // the other vertices that its incidences touch
	Incidences float64 `json:"incidences"`
	Whole      float64 `json:"whole"` // hyperedges that no other rank touches
	Cut        float64 `json:"cut"`   // its other hyperedges
	VertexRows float64 `json:"vertex_rows"`
	EdgeRows   float64 `json:"edge_rows"`
}

// Fields lists the numbers of a Load, to treat them alike.
func (l *Load) Fields() []*float64 {
	return []*float64{&l.Vertices, &l.Guests, &l.Incidences, &l.Whole, &l.Cut, &l.VertexRows, &l.EdgeRows}
}

// Census describes the shards of R vertex parts by P hyperedge parts.
type Census struct {
	R    int  `json:"r"`
	P    int  `json:"p"`
	Mean Load `json:"mean"`
	Most Load `json:"most"`
}

// Count takes the census of a grid. Of the n ranks that touch hyperedge e, number
// e mod n adds up the partial sums and returns the total to the others.
func (l Layout) Count(team parallel.Team, r, p int) Census {
	bounds, loads := Bounds(l.Marks, r*p), make([]Load, r*p)
	clusters := make([]uint16, l.NumE)
	for e := range clusters {
		clusters[e] = uint16(e * Clusters / l.NumE)
	}
	// each visits the incidences, and says which is a hyperedge's first in a vertex part.
	last := make([]int32, l.NumE)
	each := func(visit func(i, home, v int, e int32, first bool)) {
		clear(last)
		for h := range loads {
			i, home := h/p, h%p
			for v := bounds[h]; v < bounds[h+1]; v++ {
				team.Poll()
				for _, e := range l.Rows.Row(v) {
					visit(i, home, v, e, last[e] != int32(i+1))
					last[e] = int32(i + 1)
				}
			}
		}
	}
	tally, touching := Tally{r, p, make([]int, (r+p)*Clusters)}, make([]int32, l.NumE)
	each(func(i, home, _ int, e int32, first bool) {
		tally.Counts[i*Clusters+int(clusters[e])]++
		tally.Counts[(r+home)*Clusters+int(clusters[e])]++
		if first {
			touching[e]++
		}
	})
	parts, met, lastGuest := Deal(team, tally, l.Random), make([]int32, l.NumE), make([]int, p)
	each(func(i, home, v int, e int32, first bool) {
		k := int(parts[clusters[e]])
		load := &loads[i*p+k]
		load.Incidences++
		if k != home && lastGuest[k] != v+1 {
			lastGuest[k] = v + 1
			load.Guests++
			load.VertexRows++
			loads[i*p+home].VertexRows++
		}
		switch {
		case !first:
		case touching[e] == 1:
			load.Whole++
		default:
			load.Cut++
			if load.EdgeRows++; met[e] == e%touching[e] {
				load.EdgeRows += float64(touching[e] - 2)
			}
			met[e]++
		}
	})
	census := Census{R: r, P: p}
	mean, most := census.Mean.Fields(), census.Most.Fields()
	for h := range loads {
		loads[h].Vertices = float64(bounds[h+1] - bounds[h])
		for f, value := range loads[h].Fields() {
			*mean[f], *most[f] = *mean[f]+*value, max(*most[f], *value)
		}
	}
	for _, value := range mean {
		*value /= float64(len(loads))
	}
	return census
}

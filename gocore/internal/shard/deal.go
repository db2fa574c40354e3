package shard

import "rhgnn/gocore/internal/parallel"

// Clusters is the number of runs of neighbouring hyperedges that are dealt to ranks.
// Hyperedge e of m is in cluster e·Clusters/m.
const Clusters = 4096

// evenEnough is how far a shard may be above the mean of its vertex part's shards.
const evenEnough = 1.01

// Tally has a row of Clusters incidence counts for each of a grid's R vertex parts,
// and then one for each k below P: of the vertices whose home is piece k of their part.
type Tally struct {
	R, P   int
	Counts []int
}

// Deal gives each cluster one of P hyperedge parts. It prefers the part that is home to
// the cluster's members, and charges ever more for a full shard until all are even.
// The clusters of a random layout are dealt in runs.
func Deal(team parallel.Team, t Tally, random bool) []int32 {
	parts := make([]int32, Clusters)
	if random || t.P == 1 {
		for c := range parts {
			parts[c] = int32(c * t.P / Clusters)
		}
		return parts
	}
	type entry struct{ row, count int }
	entries, means := make([][]entry, Clusters), make([]float64, t.R)
	for i, count := range t.Counts[:t.R*Clusters] {
		if count > 0 {
			entries[i%Clusters] = append(entries[i%Clusters], entry{i / Clusters, count})
			means[i/Clusters] += float64(count) / float64(t.P)
		}
	}
	loads, crowding := make([]int, t.R*t.P), make([]float64, t.P)
	add := func(c, sign int) {
		for _, e := range entries[c] {
			loads[e.row*t.P+int(parts[c])] += sign * e.count
		}
	}
	for c := range parts {
		add(c, 1)
	}
	for price := 0.0; price < 1<<14; price = max(2*price, 0.25) {
		for c := range parts {
			if team.Poll(); len(entries[c]) == 0 {
				continue
			}
			add(c, -1)
			clear(crowding)
			for _, e := range entries[c] {
				share := float64(e.count) / means[e.row]
				for k, load := range loads[e.row*t.P:][:t.P] {
					// The conversions forbid fused multiply-adds, so that all hosts agree.
					crowding[k] += float64(share * float64(load))
				}
			}
			gain := func(k int32) float64 {
				return float64(t.Counts[(t.R+int(k))*Clusters+c]) - float64(price*crowding[k])
			}
			for k := range int32(t.P) {
				if gain(k) > gain(parts[c]) {
					parts[c] = k
				}
			}
			add(c, 1)
		}
		even := true
		for i, load := range loads {
			even = even && float64(load) <= evenEnough*means[i/t.P]
		}
		if even {
			break
		}
	}
	return parts
}

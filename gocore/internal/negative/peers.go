package negative

import (
	"cmp"
	"slices"
)

// fewestPeers is the fewest vertices in a group. Without it, a vertex whose degree
// no other has would stay in every negative.
const fewestPeers = 8

// peers groups the patterns' members by degree. A group lists a vertex once for each
// pattern that it is in, so a vertex is as common in negatives as it is in patterns.
type peers struct {
	groups  [][]int32
	groupOf []int32
}

func groupByDegree(members, degrees []int32) peers {
	sorted := slices.Clone(members)
	slices.SortFunc(sorted, func(u, v int32) int {
		return cmp.Or(cmp.Compare(degrees[v], degrees[u]), cmp.Compare(u, v))
	})
	// The rare high degrees come first, so that they are the ones to be grouped together.
	starts, distinct := []int{0}, 0
	for i, v := range sorted {
		if distinct >= fewestPeers && degrees[v] != degrees[sorted[i-1]] {
			starts, distinct = append(starts, i), 0
		}
		if i == 0 || v != sorted[i-1] {
			distinct++
		}
	}
	if distinct < fewestPeers && len(starts) > 1 {
		starts = starts[:len(starts)-1]
	}
	starts = append(starts, len(sorted))
	p := peers{groupOf: make([]int32, len(degrees))}
	for g := range len(starts) - 1 {
		group := sorted[starts[g]:starts[g+1]]
		for _, v := range group {
			p.groupOf[v] = int32(g)
		}
		p.groups = append(p.groups, group)
	}
	return p
}

func (p peers) of(v int32) []int32 { return p.groups[p.groupOf[v]] }

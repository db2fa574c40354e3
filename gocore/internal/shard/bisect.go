package shard

import (
	"math/rand/v2"

	"rhgnn/gocore/internal/parallel"
)

// coarsest is the size at which starts are tried.
const coarsest = 200

// bisect gives each node a side, so that the sides weigh the same and share few
// hyperedges. It solves a coarser problem, and refines the answer.
func bisect(team parallel.Team, l *level, tries int, random *rand.Rand) []uint8 {
	return descend(team, l, true, tries, random).sides
}

func descend(team parallel.Team, l *level, finest bool, tries int, random *rand.Rand) *split {
	if l.size() > coarsest {
		coarse, groups := l.coarsen(team, random)
		sides := make([]uint8, l.size())
		for u, side := range descend(team, coarse, false, tries, random).sides {
			for _, v := range groups.Row(u) {
				sides[v] = side
			}
		}
		return refined(team, l, sides, finest)
	}
	var best *split
	for range tries {
		if s := refined(team, l, arc(l, random.IntN(l.size())), finest); best == nil || s.score().beats(best.score()) {
			best = s
		}
	}
	return best
}

// arc puts on side 1 the run of nodes from first that makes half the weight.
func arc(l *level, first int) []uint8 {
	sides, taken := make([]uint8, l.size()), 0.0
	for i := 0; i < l.size() && taken < 1; i++ {
		u := (first + i) % l.size()
		incidences, vertices := l.shares(l.weights[u])
		sides[u], taken = 1, taken+incidences+vertices
	}
	return sides
}

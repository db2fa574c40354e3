package cuda

import (
	"rhgnn/gocore/internal/memory"
	"rhgnn/gocore/internal/plan"
)

type term struct {
	source uint32
	weight float32
}

// merged drops each stage that is not worth its launch. Its readers then read its
// sources themselves.
func (t Tuning) merged(p *plan.Program[float32], on *plan.Target, groups int) *plan.Program[float32] {
	// What a block loads in the time of a launch.
	blockLoads := groups * t.stageCost / max(t.latencyCost, 1)
	for s := 0; s+2 < len(p.Stages); {
		if sums := writtenOut(p, s, t.stageCost); sums != nil && isCheaper(p, on, s, sums, t.stageCost, blockLoads) {
			p = without(p, s, sums)
		} else {
			s++
		}
	}
	return p
}

// writtenOut gives each row of stage s as a sum of the rows that the stage reads. It
// returns nil if that takes more terms than the limit.
func writtenOut(p *plan.Program[float32], s, limit int) map[uint32][]term {
	sums := map[uint32][]term{}
	for _, task := range p.Tasks[p.Stages[s]:p.Stages[s+1]] {
		for r := task.Begin; r < task.End; r++ {
			var terms []term
			for k := p.Ptr[r]; k < p.Ptr[r+1]; k++ {
				if terms = substituted(terms, sums, p.Col[k], p.Val[k]); len(terms) > limit {
					return nil
				}
			}
			sums[p.Dst[r]], limit = terms, limit-len(terms)
		}
	}
	// Other stages have private rows of their own under these numbers.
	for id := range uint32(p.Private) {
		delete(sums, id)
	}
	return sums
}

func substituted(terms []term, sums map[uint32][]term, source uint32, weight float32) []term {
	parts, found := sums[source]
	if !found {
		return append(terms, term{source, weight})
	}
	for _, part := range parts {
		terms = append(terms, term{part.source, weight * part.weight})
	}
	return terms
}

// isCheaper says whether the later stages gain few enough loads, in all and in each block, and
// whether no block becomes too long for its launch.
func isCheaper(p *plan.Program[float32], on *plan.Target, s int, sums map[uint32][]term, loads, blockLoads int) bool {
	for s++; s+1 < len(p.Stages); s++ {
		total, longest := 0, 0
		for _, task := range p.Tasks[p.Stages[s]:p.Stages[s+1]] {
			sources, gained := p.Col[p.Ptr[task.Begin]:p.Ptr[task.End]], 0
			for _, source := range sources {
				if int(source) < p.Scratch {
					gained += max(len(sums[source])-1, 0)
				}
			}
			if loads -= gained; loads < 0 || gained > blockLoads {
				return false
			}
			if total += len(sources) + gained; gained > 0 {
				longest = max(longest, len(sources)+gained)
			}
		}
		if longest > on.LongestTask(total) {
			return false
		}
	}
	return true
}

func without(p *plan.Program[float32], s int, sums map[uint32][]term) *plan.Program[float32] {
	memory.Need(tabling, 24*(len(p.Dst)+len(p.Val)))
	q := &plan.Program[float32]{In: p.In, Out: p.Out, Private: p.Private, Scratch: p.Scratch, Ptr: []int{0}, Stages: []int{0}}
	var terms []term
	for stage, end := range p.Stages[1:] {
		if stage == s {
			continue
		}
		for _, task := range p.Tasks[p.Stages[stage]:end] {
			shift := len(q.Dst) - task.Begin
			q.Tasks = append(q.Tasks, plan.Task{Begin: task.Begin + shift, Results: task.Results + shift, End: task.End + shift})
			for r := task.Begin; r < task.End; r++ {
				terms = terms[:0]
				for k := p.Ptr[r]; k < p.Ptr[r+1]; k++ {
					terms = substituted(terms, sums, p.Col[k], p.Val[k])
				}
				for _, each := range terms {
					q.Col, q.Val = append(q.Col, each.source), append(q.Val, each.weight)
				}
				q.Ptr, q.Dst = append(q.Ptr, len(q.Col)), append(q.Dst, p.Dst[r])
			}
		}
		q.Stages = append(q.Stages, len(q.Tasks))
	}
	return q
}

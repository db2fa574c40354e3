package plan

import (
	"math"
	"slices"

	"rhgnn/gocore/internal/incidence"
	"rhgnn/gocore/internal/memory"
	"rhgnn/gocore/internal/parallel"
)

// weighted is a circuit with a value on each entry. Nil values are all ones.
type weighted struct {
	circuit
	values []float64
}

// hop is the factor's plain circuit in one direction.
func (f Factor) hop(toEdges bool) weighted {
	if !toEdges {
		return weighted{plainCircuit(f.Graph).transposed(), f.Values}
	}
	w := weighted{circuit: plainCircuit(f.Graph)}
	if f.Values != nil {
		memory.Need(planning, 8*len(f.Values))
		w.values = make([]float64, len(f.Values))
		for k, number := range f.Numbers() {
			w.values[k] = f.Values[number]
		}
	}
	return w
}

func (w weighted) value(k int) float64 {
	if w.values == nil {
		return 1
	}
	return w.values[k]
}

// without leaves out some entries of a circuit that has no partial sums.
func (w weighted) without(drop func(row int, input int32) bool) weighted {
	kept := weighted{circuit: circuit{w.in, w.out, incidence.NewCSR(w.out, len(w.Idx)), nil}}
	if w.values != nil {
		memory.Need(planning, 8*len(w.values))
		kept.values = make([]float64, 0, len(w.values))
	}
	for r := range w.out {
		for k := w.Ptr[r]; k < w.Ptr[r+1]; k++ {
			if drop(r, w.Idx[k]) {
				continue
			}
			if kept.Idx = append(kept.Idx, w.Idx[k]); w.values != nil {
				kept.values = append(kept.values, w.values[k])
			}
		}
		kept.EndRow()
	}
	return kept
}

// term is an input times a value. Rows can share a sum only where they have the same terms.
type term struct {
	input int32
	bits  uint64
}

// countTerms estimates the number of distinct terms, from a sample of the inputs.
func (w weighted) countTerms() int {
	seen, entries, step := map[term]struct{}{}, 0, int32(sampleStep(w.in))
	memory.Need(planning, 48*len(w.Idx)/int(step))
	for k, input := range w.Idx {
		if input%step == 0 {
			seen[term{input, math.Float64bits(w.values[k])}] = struct{}{}
			entries++
		}
	}
	return int(float64(len(w.Idx)) * float64(len(seen)+1) / float64(entries+1))
}

// shared finds the partial sums of a circuit that has none. It searches a circuit without
// values, which has an input for each distinct term.
func (w weighted) shared(team parallel.Team) weighted {
	if w.values == nil {
		return weighted{circuit: worthSharing(team, w.circuit)}
	}
	expected := w.countTerms()
	if 2*expected >= len(w.Idx) || w.nodes()+len(w.Idx) > math.MaxInt32/2 {
		return w
	}
	memory.Need(planning, 64*expected+4*len(w.Idx))
	var terms []term
	ids, idx := make(map[term]int32, expected), make([]int32, len(w.Idx))
	for k, input := range w.Idx {
		t := term{input, math.Float64bits(w.values[k])}
		id, known := ids[t]
		if !known {
			id = int32(len(terms))
			ids[t], terms = id, append(memory.Grow(planning, terms, 1), t)
		}
		idx[k] = id
	}
	found := worthSharing(team, circuit{len(terms), w.out, incidence.CSR{Ptr: w.Ptr, Idx: idx}, nil})
	if len(found.Idx) >= len(w.Idx) {
		return w
	}
	memory.Need(planning, 8*len(found.Idx))
	values := make([]float64, len(found.Idx))
	for k, node := range found.Idx {
		if found.isPartial(node) {
			found.Idx[k], values[k] = node+int32(w.in-len(terms)), 1
		} else {
			found.Idx[k], values[k] = terms[node].input, math.Float64frombits(terms[node].bits)
		}
	}
	return weighted{circuit{w.in, w.out, found.CSR, nil}, values}
}

// sharedHop is what the search for a factor's partial sums found, in the direction first asked for.
type sharedHop struct {
	searched, toEdges bool
	found             *weighted // nil if nothing saves loads
}

// shared is plain.shared for one of the factor's plain hops. One search serves both.
func (f Factor) shared(team parallel.Team, plain weighted, toEdges bool) weighted {
	s := f.sharing
	if !s.searched {
		if found := plain.shared(team); len(found.Idx) < len(plain.Idx) {
			s.found = &found
		}
		s.searched, s.toEdges = true, toEdges
	}
	switch {
	case s.found == nil:
		return plain
	case s.toEdges == toEdges:
		return *s.found
	}
	return s.found.transposed()
}

// transposed reverses every link, with its value. w has no values, or no reverse yet.
func (w weighted) transposed() weighted {
	t := weighted{circuit: w.circuit.transposed()}
	if w.values == nil {
		return t
	}
	memory.Need(planning, 8*(len(w.values)+t.Rows()))
	next := slices.Clone(t.Ptr)
	t.values = make([]float64, len(w.values))
	for k, node := range w.Idx {
		if w.isPartial(node) {
			node -= int32(w.out)
		}
		t.values[next[node]] = w.values[k]
		next[node]++
	}
	return t
}

// multiplied is last · diag(mid) · first over the chosen hyperedges, for plain circuits.
func multiplied(first, last weighted, chosen []bool, mid []float64) *matrix {
	memory.Need(planning, 16*first.in)
	m := &matrix{CSR: incidence.NewCSR(last.out, 0)}
	sums, seen := make([]float64, first.in), make([]bool, first.in)
	var columns []int32
	for v := range last.out {
		columns = columns[:0]
		for k := last.Ptr[v]; k < last.Ptr[v+1]; k++ {
			e := last.Idx[k]
			for j := first.Ptr[e]; chosen[e] && j < first.Ptr[e+1]; j++ {
				u := first.Idx[j]
				if !seen[u] {
					seen[u], columns = true, append(columns, u)
				}
				sums[u] += last.value(k) * mid[e] * first.value(j)
			}
		}
		slices.Sort(columns)
		m.Idx, m.values = append(memory.Grow(planning, m.Idx, len(columns)), columns...), memory.Grow(planning, m.values, len(columns))
		m.EndRow()
		for _, u := range columns {
			m.values = append(m.values, sums[u])
			sums[u], seen[u] = 0, false
		}
	}
	return m
}

// joinedNet runs first and then last, and adds the collapsed matrix, if there is one.
func joinedNet(first, last weighted, collapsed *matrix, on *Target) *net {
	n := &net{in: first.in, out: last.out, edges: first.out}
	entries, rows := len(first.Idx)+len(last.Idx), first.Rows()+last.Rows()
	if collapsed != nil {
		entries += len(collapsed.Idx)
	}
	memory.Need(planning, 12*entries+16*rows)
	n.idx, n.values, n.rows = make([]int32, 0, entries), make([]float64, 0, entries), make([]span, 0, rows)
	begin := 0
	// add ends a row with row r of w, whose inputs and partial sums start at the given nodes.
	add := func(w weighted, r, inputs, partials int) {
		for k := w.Ptr[r]; k < w.Ptr[r+1]; k++ {
			shift := inputs
			if w.isPartial(w.Idx[k]) {
				shift = partials - w.in - w.out
			}
			n.idx, n.values = append(n.idx, w.Idx[k]+int32(shift)), append(n.values, w.value(k))
		}
		n.rows, begin = append(n.rows, span{begin, len(n.idx)}), len(n.idx)
	}
	edges := n.in + n.out
	for v := range last.out {
		if collapsed != nil {
			n.idx = append(n.idx, collapsed.Row(v)...)
			n.values = append(n.values, collapsed.values[collapsed.Ptr[v]:collapsed.Ptr[v+1]]...)
		}
		add(last, v, edges, edges+first.Rows())
	}
	for r := range first.Rows() {
		add(first, r, 0, edges+first.out)
	}
	for r := last.out; r < last.Rows(); r++ {
		add(last, r, edges, edges+first.Rows())
	}
	return n.cutLongRows(on)
}

package plan

import (
	"slices"

	"rhgnn/gocore/internal/memory"
	"rhgnn/gocore/internal/partition"
)

type span struct{ begin, end int }

// net is a whole linear map as a network of sums. Its nodes are the inputs, the
// outputs, then the inner rows: first any hyperedges, then partial sums.
type net struct {
	in, out, edges int
	rows           []span // of node in+r, in idx
	idx            []int32
	// values multiplies the first entries; it holds the collapsed hyperedges.
	values []float64
	pieces int // of the rows that were cut
}

func (n *net) sources(node int32) []int32 {
	r := n.rows[int(node)-n.in]
	return n.idx[r.begin:r.end]
}

func (n *net) nodes() int { return n.in + len(n.rows) }

func (n *net) isInner(node int32) bool { return int(node) >= n.in+n.out }

// hopNet runs one circuit. Its entries keep their numbers.
func hopNet(c circuit, on *Target) *net {
	memory.Need(planning, 16*c.Rows())
	n := &net{in: c.in, out: c.out, rows: make([]span, c.Rows()), idx: slices.Clip(c.Idx)}
	for r := range n.rows {
		n.rows[r] = span{c.Ptr[r], c.Ptr[r+1]}
	}
	return n.cutLongRows(on)
}

// bothNet runs toEdges and then its transpose, and adds the collapsed matrix, if
// there is one.
func bothNet(toEdges circuit, collapsed *matrix, on *Target) *net {
	toVertices := toEdges.transposed()
	numV, numE, partials := toEdges.in, toEdges.out, toEdges.Rows()-toEdges.out
	entries := 2 * len(toEdges.Idx)
	n := &net{in: numV, out: numV, edges: numE}
	if collapsed != nil {
		entries += len(collapsed.Idx)
		memory.Need(planning, 8*(len(collapsed.Idx)+toVertices.Ptr[numV]))
		n.values = make([]float64, 0, len(collapsed.Idx)+toVertices.Ptr[numV])
	}
	pieces := 2 * entries / on.maxRow // room for cutLongRows, which would copy everything
	memory.Need(planning, 4*(entries+pieces)+16*(numV+numE+2*partials+pieces))
	n.idx, n.rows = make([]int32, 0, entries+pieces), make([]span, 0, numV+numE+2*partials+pieces)
	// add appends row r of c, with its inputs and partial sums renumbered.
	add := func(c circuit, r, inputShift, partialShift int) {
		begin := 0
		if len(n.rows) > 0 {
			begin = n.rows[len(n.rows)-1].end
		}
		for _, node := range c.Row(r) {
			if c.isPartial(node) {
				n.idx = append(n.idx, node+int32(partialShift))
			} else {
				n.idx = append(n.idx, node+int32(inputShift))
			}
		}
		n.rows = append(n.rows, span{begin, len(n.idx)})
	}
	for v := range numV {
		if collapsed != nil {
			n.idx = append(n.idx, collapsed.Row(v)...)
			n.values = append(n.values, collapsed.values[collapsed.Ptr[v]:collapsed.Ptr[v+1]]...)
			for range toVertices.Len(v) {
				n.values = append(n.values, 1)
			}
		}
		add(toVertices, v, 2*numV, numV+partials)
	}
	for r := range toEdges.Rows() {
		add(toEdges, r, 0, numV)
	}
	for r := numV; r < toVertices.Rows(); r++ {
		add(toVertices, r, 2*numV, numV+partials)
	}
	return n.cutLongRows(on)
}

// cutLongRows turns each long row into the sum of its pieces.
//
// Pieces cost a stage. So none is made unless a row is too long for its own, and then they are
// made well short of that limit.
func (n *net) cutLongRows(on *Target) *net {
	stage := len(n.idx)
	if n.edges > 0 {
		stage /= 2
	}
	limit := on.LongestTask(stage)
	if !slices.ContainsFunc(n.rows, func(row span) bool { return row.end-row.begin > limit }) {
		return n
	}
	maxRow := on.LongestTask(stage / 3)
	for r := 0; r < len(n.rows); r++ {
		for n.rows[r].end-n.rows[r].begin > maxRow {
			whole, begin := n.rows[r], len(n.idx)
			length := whole.end - whole.begin
			pieces := (length + maxRow - 1) / maxRow
			n.idx, n.rows = memory.Grow(planning, n.idx, pieces), memory.Grow(planning, n.rows, pieces)
			for p := range pieces {
				n.idx = append(n.idx, int32(n.nodes()))
				n.rows = append(n.rows, span{whole.begin + length*p/pieces, whole.begin + length*(p+1)/pieces})
			}
			n.rows[r] = span{begin, len(n.idx)}
			n.pieces += pieces
		}
	}
	return n
}

// places puts every node on the line of an order. A partial sum lies where its
// first term does.
func (n *net) places(hops Hops, order partition.Order) []int32 {
	memory.Need(planning, 4*n.nodes())
	place := make([]int32, 0, n.nodes())
	switch hops {
	case ToEdges:
		place = append(append(place, order.Vertex...), order.Edge...)
	case ToVertices:
		place = append(append(place, order.Edge...), order.Vertex...)
	default:
		place = append(append(append(place, order.Vertex...), order.Vertex...), order.Edge...)
	}
	known := int32(len(place))
	for node := known; int(node) < n.nodes(); node++ {
		first := node
		for int(first) >= len(place) {
			first = n.sources(first)[0]
		}
		place = append(place, place[first])
	}
	return place
}

package plan

import (
	"rhgnn/gocore/internal/incidence"
	"rhgnn/gocore/internal/partition"
)

// blockCircuit is the RHGNN paper's redundancy elimination: within a block, the
// vertices that lie in the same hyperedges are summed once.
func blockCircuit(g *incidence.Graph, blocks partition.Blocks) circuit {
	// A vertex's class stands for the hyperedges of the block, so far, that hold
	// it. Each mention moves it to the class that follows its own.
	type class struct{ edge, next, sum int32 }
	classOf := make([]int32, g.NumV())
	first := int32(g.NumV() + g.NumE())
	var rows [][]int32
	var classes []class
	outputs := make([][]int32, g.NumE())
	for b := range blocks.Rows() {
		block := blocks.Row(b)
		if len(block) == 1 {
			outputs[block[0]] = g.Edges.Row(int(block[0]))
			continue
		}
		classes = append(classes[:0], class{edge: -1})
		for _, e := range block {
			for _, v := range g.Edges.Row(int(e)) {
				c := classOf[v]
				if classes[c].edge != e {
					classes[c].edge, classes[c].next = e, int32(len(classes))
					classes = append(classes, class{edge: -1})
				}
				classOf[v] = classes[c].next
			}
		}
		// The first vertex met of each class stands in for all of it.
		for _, e := range block {
			for _, v := range g.Edges.Row(int(e)) {
				if classOf[v] == 0 {
					continue
				}
				c := &classes[classOf[v]]
				if c.sum == 0 {
					c.sum = first + int32(len(rows))
					rows = append(rows, []int32{v})
				}
				if members := &rows[c.sum-first]; (*members)[0] == v {
					outputs[e] = append(outputs[e], c.sum)
				} else {
					*members = append(*members, v)
					classOf[v] = 0
				}
			}
		}
		for _, e := range block {
			for _, v := range g.Edges.Row(int(e)) {
				classOf[v] = 0
			}
		}
	}
	c := circuit{g.NumV(), g.NumE(), incidence.NewCSR(g.NumE()+len(rows), g.Incidences()), nil}
	for _, row := range append(outputs, rows...) {
		c.Idx = append(c.Idx, row...)
		c.EndRow()
	}
	return c.pruned(nil, 0)
}

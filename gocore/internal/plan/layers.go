package plan

import (
	"math/bits"
	"slices"
)

// layered is a layout with no private rows: each row is computed in the stage before
// its earliest user. A new hypergraph waits for this, so it keeps one bit a row where
// the scheduler's state would miss the cache at every entry.
func (n *net) layered(place []int32, loadLimit func(stage []int32) int, rowLimit int) *layout {
	l := &layout{net: n, order: make([]int32, 0, len(n.rows)), stages: []int{0}}
	done := make([]bool, n.nodes())
	for _, layer := range slices.Backward(n.layers()) {
		layer = slices.DeleteFunc(layer, func(node int32) bool { return done[node] })
		sortBy(layer, func(node int32) int32 { return place[node] })
		begin, loads, most := len(l.order), 0, loadLimit(layer)
		for _, node := range layer {
			done[node] = true
			more, rows := len(n.sources(node))+loadsPerRow, len(l.order)-begin
			if rows > 0 && (loads+more > most || n.isInner(node) && rows == rowLimit) {
				l.tasks = append(l.tasks, Task{begin, begin, len(l.order)})
				begin, loads = len(l.order), 0
			}
			l.order, loads = append(l.order, node), loads+more
		}
		l.tasks = append(l.tasks, Task{begin, begin, len(l.order)})
		l.stages = append(l.stages, len(l.tasks))
	}
	return l
}

// layers returns the outputs, the inner rows that they use, those that these use, and
// so on. A row may be in several.
func (n *net) layers() (layers [][]int32) {
	layer := make([]int32, n.out)
	for i := range layer {
		layer[i] = int32(n.in + i)
	}
	used := make([]uint64, n.nodes()/64+1)
	for len(layer) > 0 {
		layers = append(layers, layer)
		for _, node := range layer {
			for _, source := range n.sources(node) {
				used[uint32(source)/64] |= 1 << (uint32(source) % 64)
			}
		}
		layer = nil
		for i := (n.in + n.out) / 64; i < len(used); i++ {
			for ; used[i] != 0; used[i] &= used[i] - 1 {
				if node := int32(64*i + bits.TrailingZeros64(used[i])); n.isInner(node) {
					layer = append(layer, node)
				}
			}
		}
	}
	return layers
}

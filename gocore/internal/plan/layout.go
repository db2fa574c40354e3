package plan

import (
	"slices"

	"rhgnn/gocore/internal/memory"
)

// Task is a run of rows for one thread. Rows Begin to Results are private: only
// this task reads them, so they never leave the cache. That is how the two
// aggregations fuse.
type Task struct{ Begin, Results, End int }

// layout is the order in which a net's rows are computed.
type layout struct {
	*net
	order  []int32
	tasks  []Task
	stages []int // bounds in tasks; the last stage writes the outputs
}

// scheduler builds a fused layout from the outputs backwards.
type scheduler struct {
	*net
	state     []rowState
	loadLimit float32
	rowLimit  float32
	sink      int32

	order, ready []int32
	tasks        []Task
}

type rowState struct {
	// How many uses are not yet scheduled, and the one task that holds all the
	// others: 0 for none yet, mixed for several.
	pending, owner int32
	// An upper bound on what a task takes on with this row, counting a part of each
	// inner row that it uses.
	loads, rows float32
}

const mixed = -1

// warm starts loading the state of a row's sources all at once. The loops that need
// it branch on it, and would wait for one cache miss after another.
func (s *scheduler) warm(node int32) {
	sum := s.sink
	for _, source := range s.sources(node) {
		sum += s.state[max(int(source)-s.in, 0)].pending
	}
	s.sink = sum
}

// arrange orders the rows that the outputs need by their place. With fuse, a row
// that only one task uses is computed inside that task.
func (n *net) arrange(place []int32, fuse bool, on *Target) *layout {
	loadLimit := func(stage []int32) int {
		total, loads := len(n.idx)+loadsPerRow*n.out, 0
		if on.processors > 0 { // a GPU has to fill its processors in a small stage too
			for _, node := range stage {
				loads += len(n.sources(node)) + loadsPerRow
			}
			total = min(total, 2*loads)
		}
		return min(max(total/on.wantedTasks, on.minTaskLoads), on.maxTaskLoads)
	}
	if !fuse {
		memory.Need(planning, 24*len(n.rows))
		return n.layered(place, loadLimit, on.taskRows)
	}
	memory.Need(planning, 48*len(n.rows)+8*n.nodes()) // with what its estimate takes
	s := scheduler{
		net: n, state: make([]rowState, len(n.rows)), order: make([]int32, 0, len(n.rows)),
		rowLimit: float32(on.taskRows),
	}
	for _, node := range n.idx {
		if n.isInner(node) {
			s.state[int(node)-n.in].pending++
		}
	}
	for node := int32(n.in + n.out); int(node) < n.nodes(); node++ {
		if s.state[int(node)-n.in].loads == 0 {
			s.weigh(node)
		}
	}
	roots := make([]int32, n.out)
	for i := range roots {
		roots[i] = int32(n.in + i)
		s.weigh(roots[i])
	}
	bounds := []int{0}
	for len(roots) > 0 {
		sortBy(roots, func(node int32) int32 { return place[node] })
		s.loadLimit = float32(loadLimit(roots))
		s.cutTasks(roots)
		bounds = append(bounds, len(s.tasks))
		roots, s.ready = s.ready, roots[:0]
	}
	l := &layout{net: n, order: s.order, stages: []int{0}}
	for stage := len(bounds) - 1; stage > 0; stage-- {
		l.tasks = append(l.tasks, s.tasks[bounds[stage-1]:bounds[stage]]...)
		l.stages = append(l.stages, len(l.tasks))
	}
	return l
}

// sortBy sorts ids by a key that is not negative, and then by id.
func sortBy(ids []int32, key func(int32) int32) {
	packed := make([]int64, len(ids))
	for i, id := range ids {
		packed[i] = int64(key(id))<<32 | int64(id)
	}
	slices.Sort(packed)
	for i, p := range packed {
		ids[i] = int32(p)
	}
}

func (s *scheduler) weigh(node int32) {
	s.warm(node)
	loads, rows := float32(len(s.sources(node))+loadsPerRow), float32(0)
	if s.isInner(node) {
		rows = 1
	}
	for _, source := range s.sources(node) {
		if !s.isInner(source) {
			continue
		}
		r := int(source) - s.in
		if s.state[r].loads == 0 {
			s.weigh(source)
		}
		loads += s.state[r].loads / float32(s.state[r].pending)
		rows += s.state[r].rows / float32(s.state[r].pending)
	}
	s.state[int(node)-s.in].loads, s.state[int(node)-s.in].rows = loads, rows
}

func (s *scheduler) cutTasks(roots []int32) {
	for len(roots) > 0 {
		loads, rows, count := float32(0), float32(0), 0
		for ; count < len(roots); count++ {
			r := int(roots[count]) - s.in
			if count > 0 && (loads+s.state[r].loads > s.loadLimit || rows+s.state[r].rows > s.rowLimit) {
				break
			}
			loads, rows = loads+s.state[r].loads, rows+s.state[r].rows
		}
		// A single row may exceed the limits; what it uses is then left to other tasks.
		s.addTask(roots[:count], loads <= s.loadLimit && rows <= s.rowLimit)
		roots = roots[count:]
	}
}

func (s *scheduler) addTask(roots []int32, fuse bool) {
	id, begin := int32(len(s.tasks)+1), len(s.order)
	release := func(node int32) {
		for _, source := range s.sources(node) {
			if !s.isInner(source) {
				continue
			}
			r := int(source) - s.in
			if s.state[r].owner == 0 {
				s.state[r].owner = id
			} else if s.state[r].owner != id {
				s.state[r].owner = mixed
			}
			if s.state[r].pending--; s.state[r].pending > 0 {
				continue
			}
			if fuse && s.state[r].owner == id {
				s.order = append(s.order, source)
			} else {
				s.ready = append(s.ready, source)
			}
		}
	}
	for _, node := range roots {
		s.warm(node)
	}
	for _, node := range roots {
		release(node)
	}
	for i := begin; i < len(s.order); i++ {
		release(s.order[i])
	}
	slices.Reverse(s.order[begin:]) // each was found after all its users
	results := len(s.order)
	s.order = append(s.order, roots...)
	s.tasks = append(s.tasks, Task{begin, results, len(s.order)})
}

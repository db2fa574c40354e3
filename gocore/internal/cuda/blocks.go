package cuda

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"rhgnn/gocore/internal/memory"
	"rhgnn/gocore/internal/plan"
)

// batch is the entries that a kernel reads at once, even at the end of a row.
const batch = 4

// rowWords and stepWords are the sizes of a Row and a Step of kernels/program.h.
const rowWords, stepWords = 4, 4

// goesOn is the target of a step that is not the last of its sum.
const goesOn = math.MaxUint32

var one = math.Float32bits(1)

// stageBounds is one launch: its tasks, and the most rows that one has in shared memory.
type stageBounds struct {
	first, count, shared int
	flat                 bool
}

// Plan lays a program out as kernels/program.h describes. Unless it is the plain one,
// the rows that a block reads most join its partial sums in shared memory.
func (t Tuning) Plan(p *plan.Program[float32], on plan.Target, width int, strategy plan.Strategy) (*Table, error) {
	if strategy == plan.Auto {
		p = t.merged(p, &on, groupsFor(width))
	}
	b := builder{Program: p, room: p.Private, groups: groupsFor(width), leastPiece: t.leastPiece, shortRow: t.shortRow}
	if strategy != plan.Plain {
		b.room = max(b.room, t.levelOneRows(width))
		memory.Need(tabling, 4*(p.Scratch+p.In))
		b.uses = make([]int32, p.Scratch+p.In)
	}
	return b.build()
}

// builder turns each task into a block's phases, with a barrier between them: first
// the copies of hot rows, then each level of private rows, and last the results. A long
// row is summed by several groups, and its pieces are joined a phase later.
//
// A block's shared memory holds its private rows, its hot rows, and then its pieces.
type builder struct {
	*plan.Program[float32]
	// room is the private and hot rows that a block may have.
	room, groups, leastPiece, shortRow int

	tasks, phases, rows, entries, runs, steps []uint32
	// flat says that the stage that is being written is a flat one.
	flat bool

	// uses is by row of the program. While a task is written, it holds the complement
	// of each hot row's place in shared memory; between tasks it is all 0.
	uses         []int32
	touched, hot []uint32
	// after is, by place in shared memory, the first phase that may read it.
	after []int32
	// The sums of the task that is being written, and the places that it has taken.
	sums   []sum
	places int
}

// sum is the program's entries from begin to end. If it joins pieces, it is those places
// of shared memory, and if it copies, it is that one of the hot rows.
type sum struct {
	begin, end    int
	target        uint32
	phase         int32
	joins, copies bool
}

// sharedEnd leaves room for the pieces, of which a task has at most two for each group.
func (b *builder) sharedEnd() int { return b.room + 2*b.groups }

func (b *builder) build() (*Table, error) {
	t := &Table{In: b.In, Out: b.Out, Scratch: b.Scratch - b.Private, sharedEnd: b.sharedEnd()}
	// The lists are moved as they grow.
	memory.Need(tabling, 40*(len(b.Dst)+len(b.Val)))
	b.after = make([]int32, b.room)
	for s, end := range b.Stages[1:] {
		tasks := b.Tasks[b.Stages[s]:end]
		b.flat = b.areShort(tasks)
		stage := stageBounds{first: len(b.tasks), flat: b.flat}
		for _, task := range b.heavyFirst(tasks) {
			if task.End > task.Begin {
				stage.count, stage.shared = stage.count+1, max(stage.shared, b.addTask(task))
			}
		}
		// The next stage may count its phases in other things, so this one's last gets its own end.
		b.tasks = append(b.tasks, uint32(len(b.phases)))
		b.startPhase()
		t.stages = append(t.stages, stage)
	}
	// The kernels count in 32 bits, and step a little past the end.
	if size := max(len(b.entries)/2, len(b.rows)/rowWords, len(b.steps)/stepWords); size > math.MaxUint32-2*threads {
		return nil, fmt.Errorf("the plan has %d entries, but one on a GPU must have fewer than 2^32", size)
	}
	t.arrays = [][]uint32{
		b.tasks, b.phases, append(b.rows, b.next(), 0, 0, 0), append(b.entries, make([]uint32, 2*(batch-1))...),
		append(b.runs, uint32(len(b.steps)/stepWords)), append(b.steps, make([]uint32, stepWords*(batch-1))...),
	}
	return t, nil
}

// areShort says whether the rows of these tasks are too short, on average, to keep loads in flight.
func (b *builder) areShort(tasks []plan.Task) bool {
	loads, rows := 0, 0
	for _, task := range tasks {
		loads, rows = loads+b.loads(task), rows+task.End-task.Begin
	}
	return loads < b.shortRow*rows
}

func (b *builder) loads(task plan.Task) int { return b.Ptr[task.End] - b.Ptr[task.Begin] }

// heavyFirst starts the few blocks that would otherwise finish long after the rest.
// The others keep their order, in which they share rows through the cache.
func (b *builder) heavyFirst(tasks []plan.Task) []plan.Task {
	total := 0
	for _, task := range tasks {
		total += b.loads(task)
	}
	excess := func(task plan.Task) int { return max(b.loads(task)-2*total/len(tasks), 0) }
	return slices.SortedStableFunc(slices.Values(tasks), func(x, y plan.Task) int { return excess(y) - excess(x) })
}

func (b *builder) startPhase() {
	if b.flat {
		b.phases = append(b.phases, uint32(len(b.runs)))
	} else {
		b.phases = append(b.phases, uint32(len(b.rows)/rowWords))
	}
}

// next is the number of the next entry.
func (b *builder) next() uint32 { return uint32(len(b.entries) / 2) }

// The memories that a source may be in, in the order of a row's entries.
const (
	inInput = iota
	inScratch
	inShared
	nowhere
)

// find says where the task that is being written reads a row of the program.
func (b *builder) find(id uint32) (space int, row uint32) {
	if b.uses != nil && b.uses[id] < 0 {
		return inShared, uint32(^b.uses[id])
	}
	return b.home(id)
}

// home says where a row of the program is, apart from any copy of it.
func (b *builder) home(id uint32) (space int, row uint32) {
	switch {
	case int(id) < b.Private:
		return inShared, id
	case int(id) < b.Scratch:
		return inScratch, id - uint32(b.Private)
	}
	return inInput, id - uint32(b.Scratch)
}

// target renumbers a row of the program, making room for hot rows and pieces.
func (b *builder) target(id uint32) uint32 {
	if int(id) < b.Private {
		return id
	}
	return id + uint32(b.sharedEnd()-b.Private)
}

// eachTerm visits what a sum adds, in the order of the memories.
func (b *builder) eachTerm(s sum, visit func(space int, row, value uint32)) {
	switch {
	case s.copies:
		space, row := b.home(b.hot[s.begin])
		visit(space, row, one)
	case s.joins:
		for place := s.begin; place < s.end; place++ {
			visit(inShared, uint32(place), one)
		}
	default:
		for space := range nowhere {
			for k := s.begin; k < s.end; k++ {
				if found, row := b.find(b.Col[k]); found == space {
					visit(space, row, math.Float32bits(b.Val[k]))
				}
			}
		}
	}
}

func (b *builder) addRow(s sum) {
	first := b.next()
	bounds := [...]uint32{first, first, first}
	b.eachTerm(s, func(space int, row, value uint32) {
		b.entries = append(b.entries, row, value)
		for later := space + 1; later < nowhere; later++ {
			bounds[later] = b.next()
		}
	})
	b.rows = append(b.rows, bounds[inInput], bounds[inScratch], bounds[inShared], s.target)
}

func (b *builder) addSteps(s sum) {
	b.eachTerm(s, func(space int, row, value uint32) { b.steps = append(b.steps, row, uint32(space), value, goesOn) })
	if s.begin == s.end {
		b.steps = append(b.steps, 0, nowhere, 0, goesOn)
	}
	b.steps[len(b.steps)-1] = s.target
}

// addPhase gives the sums to the groups in turn.
func (b *builder) addPhase(sums []sum) {
	if b.startPhase(); !b.flat {
		for _, s := range sums {
			b.addRow(s)
		}
		return
	}
	for group := range min(b.groups, len(sums)) {
		b.runs = append(b.runs, uint32(len(b.steps)/stepWords))
		for i := group; i < len(sums); i += b.groups {
			b.addSteps(sums[i])
		}
	}
}

// addTask returns the rows that the task keeps in shared memory.
func (b *builder) addTask(task plan.Task) int {
	b.places, b.sums = task.Results-task.Begin, b.sums[:0]
	b.tasks = append(b.tasks, uint32(len(b.phases)))
	if b.uses != nil {
		b.chooseHot(b.Col[b.Ptr[task.Begin]:b.Ptr[task.End]], b.room-b.places)
	}
	for i, id := range b.hot {
		b.sums = append(b.sums, sum{begin: i, end: i + 1, target: uint32(b.places), copies: true})
		b.uses[id], b.after[b.places] = ^int32(b.places), 1
		b.places++
	}
	for sums := b.schedule(task); len(sums) > 0; {
		count := 1
		for count < len(sums) && sums[count].phase == sums[0].phase {
			count++
		}
		b.addPhase(sums[:count])
		sums = sums[count:]
	}
	for _, id := range b.touched {
		b.uses[id] = 0
	}
	return b.places
}

// chooseHot picks, of the rows that a task reads from device memory, those that it
// reads most. It picks none unless the loads saved are worth a barrier.
func (b *builder) chooseHot(sources []uint32, room int) {
	const leastUses = 4
	b.touched, b.hot = b.touched[:0], b.hot[:0]
	for _, id := range sources {
		if int(id) < b.Private {
			continue
		}
		switch b.uses[id]++; b.uses[id] {
		case 1:
			b.touched = append(b.touched, id)
		case leastUses:
			b.hot = append(b.hot, id)
		}
	}
	slices.SortFunc(b.hot, func(x, y uint32) int { return cmp.Or(cmp.Compare(b.uses[y], b.uses[x]), cmp.Compare(x, y)) })
	b.hot = b.hot[:min(len(b.hot), room)]
	saved := 0
	for _, id := range b.hot {
		saved += int(b.uses[id]) - 1
	}
	if saved < max(len(sources)/8, 4*b.groups) {
		b.hot = b.hot[:0]
	}
}

// schedule adds a task's sums, and sorts all by phase. Groups take a phase's sums in turn, so with
// the longest first their shares are even, and groups in one warp keep in step.
func (b *builder) schedule(task plan.Task) []sum {
	piece, last := max(ceilDiv(b.loads(task), b.groups), b.leastPiece), int32(min(len(b.hot), 1))
	for r := task.Begin; r < task.End; r++ {
		s := sum{begin: b.Ptr[r], end: b.Ptr[r+1], target: b.target(b.Dst[r]), phase: last}
		if r < task.Results {
			s.phase = 0
			for _, id := range b.Col[s.begin:s.end] {
				if space, place := b.find(id); space == inShared {
					s.phase = max(s.phase, b.after[place])
				}
			}
		}
		if s.end-s.begin > piece+b.leastPiece {
			s = b.cut(s, ceilDiv(s.end-s.begin, piece))
		}
		if b.sums = append(b.sums, s); r < task.Results {
			b.after[s.target], last = s.phase+1, max(last, s.phase+1)
		}
	}
	slices.SortStableFunc(b.sums, func(x, y sum) int {
		return cmp.Or(int(x.phase-y.phase), (y.end-y.begin)-(x.end-x.begin))
	})
	return b.sums
}

// cut schedules a sum in so many pieces, and returns the sum that joins them.
func (b *builder) cut(whole sum, pieces int) sum {
	length := whole.end - whole.begin
	for i := range pieces {
		begin, end := whole.begin+length*i/pieces, whole.begin+length*(i+1)/pieces
		b.sums = append(b.sums, sum{begin: begin, end: end, target: uint32(b.places + i), phase: whole.phase})
	}
	b.places += pieces
	return sum{begin: b.places - pieces, end: b.places, target: whole.target, phase: whole.phase + 1, joins: true}
}

package gocore

import (
	"fmt"
	"math"

	"rhgnn/gocore/internal/cache"
	"rhgnn/gocore/internal/mapped"
	"rhgnn/gocore/internal/memory"
	"rhgnn/gocore/internal/stream"
)

// The types of out-of-core training.
type (
	// Scheduler cuts a hypergraph's hops into blocks that fit on a device.
	Scheduler = stream.Scheduler
	// Schedule is one hop, cut into blocks.
	Schedule = stream.Schedule
	// Block counts the parts of one block.
	Block = stream.Block
	// Batch is consecutive blocks of a schedule.
	Batch = stream.Batch
	// Budget divides a device's memory.
	Budget = stream.Budget
	// MappedMatrix is a matrix in memory that may be a file.
	MappedMatrix = mapped.Matrix
)

// Scheduler returns a scheduler that works on the team.
func (g *Graph) Scheduler(team Team) *Scheduler {
	memory.Need("scheduling the stream", 128*(g.NumV()+g.NumE())+72*g.Incidences())
	return stream.NewScheduler(team, g.Graph)
}

// ScheduleRequest asks for one hop's schedule. The fields from Handle on are the answer.
//
//rhgnn:abi
type ScheduleRequest struct {
	ToEdges bool
	// Order is replaced by the one that is chosen.
	Order, Policy int
	Handle        uintptr
	// Buffer, Slots and Resident count rows of the workspace, and the resident ones start at Base.
	// The others count the elements of the arrays.
	Buffer, Slots, Base, Resident, Blocks, Sent, Indices int
}

// ScheduleHop returns a hop's schedule, and answers all of the request but its Handle.
func ScheduleHop(s *Scheduler, b *Budget, r *ScheduleRequest) (*Schedule, error) {
	if r.Order < 0 || r.Order > int(stream.Auto) || r.Policy < 0 || r.Policy > int(cache.Hyperdegree) {
		return nil, fmt.Errorf("there is no order %d with cache policy %d", r.Order, r.Policy)
	}
	l := b.Limits(r.ToEdges)
	if l.Cache < 0 || l.Sums < 1 || l.Entries < 2 || max(l.Base()+l.Resident, l.Entries) > math.MaxInt32 {
		return nil, fmt.Errorf("no schedule has the limits %+v", l)
	}
	made, chosen := s.Schedule(r.ToEdges, stream.Order(r.Order), l, cache.Policy(r.Policy), b.Row)
	r.Order, r.Buffer, r.Slots, r.Base, r.Resident = int(chosen), l.Buffer, made.Slots, l.Base(), l.Resident
	r.Blocks, r.Sent, r.Indices = len(made.Blocks), len(made.Sent), made.Indices
	return made, nil
}

// UncachedRows counts the vertex rows that streaming the hyperedges in this order
// sends, in chunks that fill the room and with nothing kept between them.
func (g *Graph) UncachedRows(order []int32, room int) int {
	memory.Need("scheduling the stream", 4*g.NumV())
	return stream.Uncached(stream.HopOf(g.Graph, true), order, room)
}

// CopyMapped copies a matrix whose memory may be a file, and returns its checksum.
func CopyMapped(dst []byte, m MappedMatrix) (uint32, error) { return mapped.Copy(dst, m) }

// SameMapped reports whether such a matrix equals its copy.
func SameMapped(team Team, kept []byte, m MappedMatrix) bool { return mapped.Same(team, kept, m) }

// RunBatch makes the sums of consecutive blocks on the processor.
func RunBatch[T Float](m Machine, batch Batch, x, slots, staging, out Matrix[T], scales []T) {
	stream.Run(m, batch, stream.Operands[T]{X: x, Slots: slots, Staging: staging, Out: out, Scales: scales})
}

// CollapseHops sets out to H diag(scales) Hᵀ, with vertex v in row and column places[v].
func CollapseHops[T Float](team Team, g *Graph, scales []float64, places []int64, out Matrix[T]) {
	stream.Collapse(team, g.Graph, scales, places, out)
}

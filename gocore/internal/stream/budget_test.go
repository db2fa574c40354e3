package stream

import (
	"math/rand/v2"
	"testing"
)

func randomBudget(r *rand.Rand) Budget {
	columns, width := 1+r.IntN(300), 1+r.IntN(100)
	b := Budget{
		Weights: 4 * columns * width, FirstWeight: 4 * columns * width, Row: 4 * width, Columns: columns, Channels: width,
		Vertices: r.IntN(5000), Edges: r.IntN(5000), Incidences: r.IntN(50000), OnHost: r.IntN(2) == 0, Plain: r.IntN(2) == 0, SelfTerm: r.IntN(2) == 0,
	}
	b.Collapsed = 4 * b.Vertices * (r.IntN(4) / 3)
	b.Divide()
	b.Memory = b.Least + r.IntN(1<<r.IntN(30))
	b.Divide()
	return b
}

func TestABudgetIsKeptAndGivesEveryPartSomeRoom(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		b := randomBudget(r)
		if b.Total+b.Spare > b.Memory || b.Spare < 0 || b.Room < leastRoom || b.Batch < 1 || b.DenseBatch(4*b.Columns, 8*b.Columns) < 1 {
			t.Fatalf("%+v", b)
		}
		for toEdges, l := range map[bool]Limits{true: b.Limits(true), false: b.Limits(false)} {
			room := b.Workspace
			if toEdges && l.Resident > 0 {
				room = b.Floor / b.Row
			} else if toEdges && b.ResidentEdges > 0 {
				room = b.Limits(false).Base() // the hop writes the resident hyperedges
			}
			if l.Buffer < 1 || l.Cache < 0 || l.Base()+l.Resident > room {
				t.Fatalf("%+v has the limits %+v", b, l)
			}
		}
	}
}

func TestALargerBudgetKeepsAllRowsAndThenSparesTheRest(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	for range 200 {
		b := randomBudget(r)
		b.OnHost = false
		b.Memory = b.Least + 2*((b.Vertices+b.Edges+100)*(b.Row+roomIndices)+b.scheduleBytes()+b.pieces()*b.Row)
		if b.Divide(); b.ResidentVertices != b.Vertices || b.ResidentEdges != b.Edges || b.Total+b.Spare != b.Memory {
			t.Fatalf("%+v", b)
		}
	}
}

func TestSparseBatchesCoverTheRowsAndFitTheArena(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		b := randomBudget(r)
		offsets, bounds := make([]int64, b.Vertices+1), make([]int64, b.Vertices+1)
		for i := range b.Vertices {
			offsets[i+1] = offsets[i] + int64(r.IntN(b.Columns+1)*r.IntN(2))
		}
		count := b.SparseBatches(offsets, bounds)
		if bounds[0] != 0 || int(bounds[count]) != b.Vertices {
			t.Fatalf("the batches of %d rows run from %d to %d", b.Vertices, bounds[0], bounds[count])
		}
		for i := range count {
			rows, nonzeros := int(bounds[i+1]-bounds[i]), int(offsets[bounds[i+1]]-offsets[bounds[i]])
			if rows < 1 || rows*b.projected()+nonzeros*nonzeroBuffers > b.Arena || nonzeros*nonzeroTemporaries > b.Temporaries {
				t.Fatalf("%d rows with %d non-zeros do not fit %+v", rows, nonzeros, b)
			}
		}
	}
}

package stream

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"rhgnn/gocore/internal/cache"
	"rhgnn/gocore/internal/cpu"
	"rhgnn/gocore/internal/parallel"
)

func filled(rows, cols int, value func(i int) float32) cpu.Matrix[float32] {
	m := cpu.Matrix[float32]{Data: make([]float32, rows*cols), Rows: rows, Cols: cols}
	for i := range m.Data {
		m.Data[i] = value(i)
	}
	return m
}

// Whole numbers add up exactly in any order.
func TestBatchesOfAnySizeMakeTheScaledSums(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g, toEdges, limits := drawCase(t)
		h, width := HopOf(g, toEdges), rapid.SampledFrom([]int{1, 7, 32, 131}).Draw(t, "width")
		part := withResident(h, nil).withStanding(rapid.IntRange(0, limits.Cache).Draw(t, "standing"), limits)
		s := cut(parallel.Team{}, part, ids(h.Sums.Rows()), limits, cache.NextUse)
		m := cpu.Machine{Team: parallel.Team{Threads: 2}, ISA: rapid.SampledFrom(cpu.Available).Draw(t, "isa")}
		stale := func(int) float32 { return 1e9 }
		x := filled(h.Readers.Rows(), width, func(i int) float32 { return float32(i*i%23 - 11) })
		scales := filled(len(s.Order), 1, func(i int) float32 { return float32(i%5 - 1) }).Data
		slots, staging, out := filled(s.Slots, width, stale), filled(limits.Sums+limits.Open, width, stale), filled(len(s.Order), width, stale)

		batch, done := Batch{Sent: s.Sent, Index: slices.Concat(s.Index...), Buffer: limits.Buffer}, 0
		for batch.Blocks = range slices.Chunk(s.Blocks, rapid.IntRange(1, 9).Draw(t, "blocks")) {
			rest := cpu.Matrix[float32]{Data: out.Data[done*width:], Rows: out.Rows - done, Cols: width}
			Run(m, batch, Operands[float32]{x, slots, staging, rest, scales[done:]})
			for _, b := range batch.Blocks {
				batch.Sent, batch.Index, done = batch.Sent[b.Sent:], batch.Index[b.Indices():], done+int(b.Finished)
			}
		}
		for i, sum := range s.Order {
			expected := make([]float32, width)
			for _, row := range h.Sums.Row(int(sum)) {
				for c, term := range x.Row(int(row)) {
					expected[c] += scales[i] * term
				}
			}
			require.True(t, slices.Equal(expected, out.Row(i)), "sum %d is %v, not %v", sum, out.Row(i), expected)
		}
	})
}

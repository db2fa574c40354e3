//go:build cgo

package gocore

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"rhgnn/gocore/internal/cuda"
	"rhgnn/gocore/internal/cuda/standin"
	"rhgnn/gocore/internal/plan"
)

// times is the dense float64 product of a matrix, which is a list of rows, with x.
func times(matrix [][]float64, x Matrix[float32]) (out []float32) {
	for _, row := range matrix {
		for c := range x.Cols {
			sum := 0.0
			for k, weight := range row {
				sum += weight * float64(x.Row(k)[c])
			}
			out = append(out, float32(sum))
		}
	}
	return out
}

func zeroMatrix(rows, cols int) (matrix [][]float64) {
	for range rows {
		matrix = append(matrix, make([]float64, cols))
	}
	return matrix
}

// incidenceMatrix has a row for each receiver of a hop, and the weight of each place in it.
func (r *rig) incidenceMatrix(toEdges bool, weight func(place int32, receiver, sender int) float64) [][]float64 {
	h := r.g.hop(toEdges)
	matrix := zeroMatrix(h.Rows(), r.g.hop(!toEdges).Rows())
	for row := range matrix {
		for k := h.Ptr[row]; k < h.Ptr[row+1]; k++ {
			matrix[row][h.Idx[k]] += weight(h.Places[k], row, int(h.Idx[k]))
		}
	}
	return matrix
}

func TestStandinMultipliesBySparseFeaturesAfterDropout(t *testing.T) {
	onAwkwardShapes(t, func(_ *rapid.T, r *rig) {
		toEdges := r.flip()
		hop, pairs, senders, receivers := r.headLists(toEdges)
		values, e := r.numbers(pairs.Count), DeviceEpilogue{Dropout: r.dropout()}
		// The dropout of a dense matrix of ones is what each entry is multiplied by.
		kept := Matrix[float32]{Data: slices.Repeat([]float32{1}, receivers*senders), Rows: receivers, Cols: senders}
		Activate(host, kept, kept, &Epilogue[float32]{Dropout: e.Dropout})
		e.StoredSeed = r.seed(&e.Dropout)
		_, dropped := standin.Alloc[float32](r.Driver, pairs.Count, r.skip)
		r.run(r.DropEntries(pairs, r.vector(values), dropped, e))

		x, bias := r.matrix(senders), r.numbers(r.width)
		want := times(r.incidenceMatrix(toEdges, func(place int32, row, column int) float64 {
			return float64(values[place] * kept.Row(row)[column])
		}), x)
		for i := range want {
			want[i] += bias[i%r.width]
		}
		out, read := r.output(receivers)
		r.run(r.Product(hop, dropped, r.input(x), out, DeviceEpilogue{Bias: r.vector(bias)}))
		r.near(want, read(), r.kind)
	})
}

func TestStandinAppliesAMaskAsItReads(t *testing.T) {
	onAwkwardShapes(t, func(_ *rapid.T, r *rig) {
		r.kind, r.skip, r.width = cuda.Float32, 0, (r.width+3)/4*4
		hops, n := []plan.Hops{plan.ToEdges, plan.Both}[r.random.IntN(2)], r.g.NumV()
		table := r.table(PlanTable, withStrategy(Code(hops), plan.Strategy(r.random.IntN(4))))
		grad, e, mask := r.matrix(n), DeviceEpilogue{Dropout: r.dropout()}, make([]uint16, r.words(n))
		for i := range mask {
			mask[i] = uint16(r.random.Uint32())
		}
		gated := r.matrix(n)
		for i := range gated.Data {
			column := i % r.width
			if mask[r.words(i/r.width)+column/MaskBits]>>(column%MaskBits)&1 == 0 {
				gated.Data[i], grad.Data[i] = 0, float32(math.NaN())
			} else {
				gated.Data[i] = grad.Data[i] * float32(e.Scale())
			}
		}
		one := func(int32, int, int) float64 { return 1 }
		want := times(r.incidenceMatrix(true, one), gated)
		if hops == plan.Both {
			want = times(r.incidenceMatrix(false, one), Matrix[float32]{Data: want, Rows: r.g.NumE(), Cols: r.width})
		}
		e.Mask = standin.Copy(r.Driver, mask, r.random.IntN(2))
		out, read := r.output(table.Out)
		r.run(r.GatherGated(table, r.input(grad), out, r.scratchRows(table.Scratch), e))
		r.near(want, read(), r.kind)
		if r.skip = 1; e.Mask != 0 && r.width > 0 {
			require.ErrorContains(r, r.GatherGated(table, r.input(grad), out, r.scratchRows(table.Scratch), e), "a mask cannot be read")
		}
	})
}

func TestStandinComparesWithACopyOfTheNonzeros(t *testing.T) {
	onAwkwardShapes(t, func(_ *rapid.T, r *rig) {
		count, blocks, share := r.random.IntN(5000), 1+r.random.IntN(4), r.random.Float64()
		numbers, runs, values := r.numbers(count), make([]uint32, (count+31)/32*2), []uint32{}
		for i := range numbers {
			if i%32 == 0 {
				runs[i/32*2+1] = uint32(len(values))
			}
			if r.random.Float64() > share*share {
				numbers[i] *= 0 // which keeps its sign
			}
			if numbers[i] != 0 {
				runs[i/32*2] |= 1 << (i % 32)
				values = append(values, math.Float32bits(numbers[i]))
			}
		}
		changed := count > 0 && r.flip()
		if changed {
			at := []int{count - 1, r.random.IntN(count)}[r.random.IntN(2)]
			if r.flip() && numbers[at] != 0 {
				numbers[at] = 0
			} else {
				numbers[at]++
			}
		}
		differs, address := standin.Alloc[float32](r.Driver, blocks, r.skip)
		given := r.input(Matrix[float32]{Data: numbers, Rows: 1, Cols: count})
		r.run(r.CompareNonzeros(given.Address, r.kind, count, standin.Copy(r.Driver, append(runs, values...), 0), address, blocks))
		assert.Equal(r, changed, slices.Max(differs) != 0)
	})
}

func TestStandinRedoesAProductOnlyIfItsMatrixDiffers(t *testing.T) {
	onAwkwardShapes(t, func(_ *rapid.T, r *rig) {
		rows, length := r.random.IntN(30), r.random.IntN(300)
		numbers, matrix := r.numbers(rows*length), zeroMatrix(rows, length)
		given := DeviceCompared{RowStep: length, Step: 1, Flags: 1 + r.random.IntN(600)}
		if r.flip() {
			given.RowStep, given.Step = 1, rows
		}
		for i := range numbers {
			at := i/length*given.RowStep + i%length*given.Step
			if r.random.IntN(4) > 0 {
				numbers[at] = 0
			}
			matrix[i/length][i%length] = float64(numbers[at])
		}
		x, bias, flags := r.matrix(length), r.numbers(r.width), make([]float32, given.Flags)
		want := slices.Repeat([]float32{float32(math.NaN())}, rows*r.width)
		if r.random.IntN(4) > 0 {
			flags[r.random.IntN(len(flags))], want = 1, times(matrix, x)
			for i := range want {
				want[i] += bias[i%r.width]
			}
		}
		given.Address, given.Differs = r.input(Matrix[float32]{Data: numbers, Rows: rows, Cols: length}).Address, r.vector(flags)
		out, read := r.output(rows)
		r.run(r.RedoProduct(given, r.input(x), out, r.vector(bias)))
		r.near(want, read(), r.kind)
	})
}

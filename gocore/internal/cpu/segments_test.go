package cpu

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"rhgnn/gocore/internal/incidence"
	"rhgnn/gocore/internal/parallel"
)

// headResults runs every kernel with heads, and returns all its buffers with their guards.
func headResults[T Float](isa *ISA, heads, columns int) ([]uint64, []uint16) {
	const senders, receivers, count = 7, 6, 20
	tr := &trial[T]{Rand: rand.New(rand.NewPCG(uint64(heads), uint64(columns)))}
	from, to := make([]int32, count), make([]int32, count)
	for k := range count {
		from[k], to[k] = tr.Int32N(senders), tr.Int32N(receivers-1)
	}
	g, _, places := incidence.FromList(senders, receivers, from, to)
	m, h, width := Machine{ISA: isa}, Hop{g.Edges, places}, heads*columns
	matrix := func(rows, cols int) Matrix[T] { return Matrix[T]{tr.floats(rows * cols), rows, cols} }
	x, weights := matrix(senders, width), matrix(count, heads)
	x.Data[tr.IntN(len(x.Data))] = T(math.NaN())
	SegmentSum(m, h, weights, x, matrix(receivers, width))
	PairDots(m, h, matrix(receivers, width), x, matrix(count, heads))
	_ = PairSum(m, Pairs{from, to}, weights, x, matrix(receivers, width))
	_ = PairProducts(m, Pairs{from, to}, x, matrix(receivers, width), matrix(count, heads))
	for _, sign := range []T{1, -1} {
		SegmentMax(m, h, sign, sign < 0, weights, x, matrix(receivers, width), tr.mask(count*ceilDiv(width, MaskBits)))
	}
	var bits []uint64
	for _, y := range slices.Concat(tr.whole...) {
		if isNaN(y) {
			y = -54321
		}
		bits = append(bits, math.Float64bits(float64(y)+0))
	}
	return bits, slices.Concat(tr.words...)
}

func TestHeadKernelsEqualTheirTwins(t *testing.T) {
	for _, results := range []func(*ISA, int, int) ([]uint64, []uint16){headResults[float32], headResults[float64]} {
		for _, heads := range []int{1, 2, 3, 4, 5, 9} {
			for columns := 1; columns <= 73; columns++ {
				wantBits, wantWords := results(&portable, heads, columns)
				bits, words := results(Available[0], heads, columns)
				require.True(t, slices.Equal(wantBits, bits) && slices.Equal(wantWords, words), "%d heads of %d", heads, columns)
			}
		}
	}
}

func TestLongRowsAreSummedInPiecesWithTheSameBitsOnAnyTeam(t *testing.T) {
	const senders, heads, width = 50, 2, 6
	random := rand.New(rand.NewPCG(3, 4))
	var from, to []int32
	lengths := []int{0, 3, 2*entriesPerTask + 1, 5 * entriesPerTask, 0, 2 * entriesPerTask, 9001, 1}
	for r, length := range lengths {
		for range length {
			from, to = append(from, random.Int32N(senders)), append(to, int32(r))
		}
	}
	matrix := func(rows, cols int) Matrix[float64] {
		m := Matrix[float64]{make([]float64, rows*cols), rows, cols}
		for i := range m.Data {
			m.Data[i] = random.NormFloat64()
		}
		return m
	}
	x, weights, want := matrix(senders, width), matrix(len(from), heads), make([]float64, len(lengths)*width)
	for k, sender := range from {
		for c, y := range x.Row(int(sender)) {
			want[int(to[k])*width+c] += y * weights.Row(k)[c*heads/width]
		}
	}
	g, _, places := incidence.FromList(senders, len(lengths), from, to)
	h, alone, shared := Hop{g.Edges, places}, matrix(len(lengths), width), matrix(len(lengths), width)
	require.Equal(t, []int{2, 3, 6}, h.longRows())
	SegmentSum(Machine{ISA: Available[0]}, h, weights, x, alone)
	SegmentSum(Machine{parallel.Team{Threads: 3}, Available[0]}, h, weights, x, shared)
	require.InDeltaSlice(t, want, alone.Data, 1e-9)
	require.Equal(t, alone, shared)
}

func TestPairsAreSummedInTheirOrderOnAnyTeam(t *testing.T) {
	const senders, receivers, count, width = 50, 40, 3*entriesPerTask + 5, 70
	random := rand.New(rand.NewPCG(5, 6))
	x, p := Matrix[float32]{make([]float32, senders*width), senders, width}, Pairs{}
	for i := range x.Data {
		x.Data[i] = float32(random.NormFloat64())
	}
	want := make([]float32, receivers*width)
	for k := range count {
		p.Sources, p.Targets = append(p.Sources, random.Int32N(senders)), append(p.Targets, random.Int32N(receivers))
		for c, y := range x.Row(int(p.Sources[k])) {
			want[int(p.Targets[k])*width+c] += y
		}
	}
	ones, out := Matrix[float32]{Cols: 1}, Matrix[float32]{make([]float32, len(want)), receivers, width}
	for threads := 1; threads <= 3; threads++ {
		require.NoError(t, PairSum(Machine{parallel.Team{Threads: threads}, Available[0]}, p, ones, x, out))
		require.Equal(t, want, out.Data)
	}
	doubles := Matrix[float32]{slices.Repeat([]float32{2}, count), count, 1}
	require.NoError(t, PairSum(Machine{ISA: Available[0]}, p, doubles, x, out))
	for i, y := range want {
		require.Equal(t, 2*y, out.Data[i])
	}
	for _, id := range []int32{-1, receivers, math.MinInt32} {
		p.Targets[count/2] = id
		require.Error(t, PairSum(Machine{ISA: Available[0]}, p, ones, x, out))
	}
}

func TestAnyChangedIdIsNoticed(t *testing.T) {
	for _, isa := range Available {
		given, kept := make([]int64, 700), make([]int32, 700)
		for i := range given {
			given[i], kept[i] = int64(i-9), int32(i-9)
		}
		require.True(t, Same(Machine{ISA: isa}, given, 1, kept))
		for i := range given {
			for _, bit := range []int64{1, 1 << 32} {
				given[i] ^= bit
				require.False(t, Same(Machine{ISA: isa}, given, 1, kept))
				given[i] ^= bit
			}
		}
	}
}

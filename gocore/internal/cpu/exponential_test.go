package cpu

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"rhgnn/gocore/internal/incidence"
)

// requireDigits allows a few roundings of a result, or of the floor if that is larger.
func requireDigits(t *testing.T, want, got []float32, floor float64) {
	for i, y := range want {
		if isNaN(y) || y == got[i] {
			require.Equal(t, isNaN(y), isNaN(got[i]), "element %d", i)
			continue
		}
		require.InDelta(t, y, got[i], 5e-7*max(math.Abs(float64(y)), floor), "element %d", i)
	}
}

func TestELUHasItsTwinsDigits(t *testing.T) {
	x := []float32{0, float32(math.Inf(1)), float32(math.Inf(-1)), float32(math.NaN())}
	for size := float32(1e-30); size < 1e4; size *= 1.003 {
		x = append(x, size, -size)
	}
	for _, grad := range [][]float32{nil, slices.Repeat([]float32{1.5}, len(x))} {
		want, got := make([]float32, len(x)), make([]float32, len(x))
		ELU(Machine{ISA: &portable}, want, x, grad)
		ELU(Machine{ISA: Available[0]}, got, x, grad)
		requireDigits(t, want, got, 1e-30)
	}
}

func TestSoftmaxesHaveTheirTwinsDigits(t *testing.T) {
	const receivers, count = 30, 100
	random := rand.New(rand.NewPCG(1, 2))
	from, to := make([]int32, count), make([]int32, count)
	for k := range to {
		to[k] = 1 + random.Int32N(receivers-2)
	}
	g, _, places := incidence.FromList(1, receivers, from, to)
	h := Hop{g.Edges, places}
	for heads := 1; heads <= 19; heads++ {
		// The elements after each matrix must stay as they are.
		matrix := func(scale float64) Matrix[float32] {
			m := Matrix[float32]{make([]float32, count*heads, count*heads+8), count, heads}
			for i := range m.Data {
				m.Data[i] = float32(scale * random.NormFloat64())
			}
			return m
		}
		scores, grad, want, got := matrix(20), matrix(0.2), matrix(1), matrix(1)
		for _, odd := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
			scores.Data[random.IntN(count*heads)] = float32(odd)
		}
		Softmax(Machine{ISA: &portable}, h, scores, want)
		Softmax(Machine{ISA: Available[0]}, h, scores, got)
		requireDigits(t, want.Data[:cap(want.Data)], got.Data[:cap(got.Data)], 1e-30)
		copy(scores.Data, want.Data)
		SoftmaxGradient(Machine{ISA: &portable}, h, scores, grad, want)
		SoftmaxGradient(Machine{ISA: Available[0]}, h, scores, grad, got)
		requireDigits(t, want.Data[:cap(want.Data)], got.Data[:cap(got.Data)], 0.1)
	}
}

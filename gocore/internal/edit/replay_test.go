package edit

import (
	"math/rand/v2"
	"slices"
	"testing"
)

type row struct {
	members []int32
	weight  float64
}

func TestReplayEqualsOneChangeAtATime(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var want []row
		var indices []int32
		var weights []float64
		var ops []Op
		indptr := []int32{0}
		for range random.IntN(30) {
			next, op := row{[]int32{0, 1, 2}[random.IntN(2):][:random.IntN(3)], random.Float64()}, Op(random.IntN(6))
			indices, weights, ops = append(indices, next.members...), append(weights, next.weight), append(ops, op)
			indptr = append(indptr, int32(len(indices)))

			equal := func(r row) bool { return slices.Equal(r.members, next.members) }
			switch at := slices.IndexFunc(want, equal); {
			case op == Remove:
				want = slices.DeleteFunc(want, equal)
			case at < 0 || op == Keep:
				want = append(want, next)
			default:
				a, b := want[at].weight, next.weight
				want[at].weight = map[Op]float64{Mean: (a + b) / 2, Sum: a + b, Max: max(a, b), Replace: b}[op]
			}
		}
		if kept := Replay(indptr, indices, weights, ops); kept != len(want) {
			t.Fatalf("%v left %d hyperedges, not %d", ops, kept, len(want))
		}
		for e, r := range want {
			if got := indices[indptr[e]:indptr[e+1]]; !slices.Equal(got, r.members) || weights[e] != r.weight {
				t.Fatalf("after %v, hyperedge %d is %v with weight %v, not %v", ops, e, got, weights[e], r)
			}
		}
	}
}

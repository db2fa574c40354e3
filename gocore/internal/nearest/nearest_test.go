package nearest

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"rhgnn/gocore/internal/parallel"
)

// The points lie on an integer grid, so distances tie, and in two distant
// clusters, so float32 products cannot tell neighbours apart.
func TestChooseEqualsSortingAllDistances(t *testing.T) {
	const n, width = 300, 3
	random, team := rand.New(rand.NewPCG(1, 2)), parallel.Team{Threads: 3}
	for _, gap := range []int{0, 1 << 20} {
		p := Points[float32]{Data: make([]float32, n*width), Width: width, Norms: make([]float64, n)}
		for k := range p.Data {
			p.Data[k] = float32(random.IntN(6) + k/width%2*gap)
		}
		centred, products := make([]float32, n*width), make([]float32, n*n)
		if err := p.Centre(team, centred); err != nil {
			t.Fatal(err)
		}
		distances := make([]int, n*n)
		for at := range products {
			for c := range width {
				a, b := at/n*width+c, at%n*width+c
				products[at] += centred[a] * centred[b]
				distances[at] += int(p.Data[a]-p.Data[b]) * int(p.Data[a]-p.Data[b])
			}
		}
		for _, k := range []int{1, 2, 7, n} {
			out := make([]int32, n*k)
			p.Choose(team, 0, k, products, out)
			for i := range n {
				row, want := distances[i*n:][:n], make([]int32, n)
				row[i] = -1
				for j := range want {
					want[j] = int32(j)
				}
				slices.SortStableFunc(want, func(a, b int32) int { return cmp.Compare(row[a], row[b]) })
				slices.Sort(want[:k])
				if got := slices.Sorted(slices.Values(out[i*k:][:k])); !slices.Equal(got, want[:k]) {
					t.Fatalf("gap %d: point %d got %v, not %v", gap, i, got, want[:k])
				}
			}
		}
	}
}

func TestCentreRefusesWhatIsNotFinite(t *testing.T) {
	for _, x := range []float64{math.NaN(), math.Inf(-1)} {
		p := Points[float64]{Data: []float64{1, x}, Width: 1, Norms: make([]float64, 2)}
		if p.Centre(parallel.Team{}, make([]float64, 2)) == nil {
			t.Errorf("%v was accepted", x)
		}
	}
}

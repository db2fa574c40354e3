package negative

import (
	"slices"
	"strings"
	"testing"

	"rhgnn/gocore/internal/incidence"
)

func draw(t *testing.T, numV int, indptr, indices []int32, method Method) ([]int32, int, error) {
	t.Helper()
	g, err := incidence.New(numV, indptr, indices)
	if err != nil {
		t.Fatal(err)
	}
	out := make([]int32, len(indices))
	standIns, err := Draw(g, indptr, indices, make([]int32, numV), out, method, 1)
	return out, standIns, err
}

func TestAPathHasOneNegativePair(t *testing.T) {
	for method, wanted := range map[Method]int{Sized: 0, Motif: 2, Clique: 2, Degree: 0} {
		out, standIns, err := draw(t, 3, []int32{0, 2, 4}, []int32{0, 1, 1, 2}, method)
		slices.Sort(out)
		if err != nil || standIns != wanted || !slices.Equal(out, []int32{0, 0, 2, 2}) {
			t.Errorf("method %d gave %v, with %d stand-ins and error %v", method, out, standIns, err)
		}
	}
}

func TestImpossibleSizesAreRefused(t *testing.T) {
	_, _, err := draw(t, 3, []int32{0, 2, 4, 6}, []int32{0, 1, 1, 2, 0, 2}, Motif)
	if err == nil || !strings.Contains(err.Error(), "every set of 2") {
		t.Errorf("a triangle gave %v", err)
	}
	if _, _, err = draw(t, 3, []int32{0, 1}, []int32{0}, Clique); err == nil {
		t.Error("a pattern of one vertex was accepted")
	}
}

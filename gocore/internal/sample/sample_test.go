package sample

import (
	"reflect"
	"testing"

	"rhgnn/gocore/internal/incidence"
)

func graph(t *testing.T, numV int, edges ...[]int32) *incidence.Graph {
	t.Helper()
	indptr, indices := []int32{0}, []int32{}
	for _, edge := range edges {
		indices = append(indices, edge...)
		indptr = append(indptr, int32(len(indices)))
	}
	g, err := incidence.New(numV, indptr, indices)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func TestTheLastVerticesKeepTheirDegrees(t *testing.T) {
	g := graph(t, 6, []int32{0, 1}, []int32{1, 2, 2}, []int32{2, 3}, []int32{3, 4, 5}, []int32{4, 5})
	got, err := Draw(g, []int32{3, 3}, []Fanout{{-1, -1}}, 0)
	want := &Sample{
		Vertices: []int32{2, 3, 4, 5}, Edges: []int32{1, 2, 3, 4},
		Indptr: []int32{0, 2, 4, 7, 9}, Indices: []int32{0, 0, 0, 1, 1, 2, 3, 2, 3},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v and %v, not %+v", got, err, want)
	}
	if _, err := Draw(g, []int32{6}, nil, 0); err == nil {
		t.Error("a seed out of range was accepted")
	}
}

func TestDrawsAreUniformAndWithoutReplacement(t *testing.T) {
	g := graph(t, 6, []int32{0, 1}, []int32{0, 2}, []int32{0, 3}, []int32{0, 4}, []int32{0, 5})
	counts := map[[2]int32]int{}
	for seed := range uint64(10000) {
		s, err := Draw(g, []int32{0}, []Fanout{{2, 0}}, seed)
		if err != nil || len(s.Edges) != 2 || len(s.Vertices) != 1 {
			t.Fatalf("got %+v and %v", s, err)
		}
		counts[[2]int32(s.Edges)]++
	}
	// Each of the 10 pairs is expected 1000 times, with a standard deviation of 30.
	for pair, count := range counts {
		if count < 850 || count > 1150 {
			t.Errorf("hyperedges %v were drawn %d times", pair, count)
		}
	}
}

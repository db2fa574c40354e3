package incidence

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCheckNamesTheFault(t *testing.T) {
	for message, c := range map[string]struct{ indptr, indices []int64 }{
		"indptr is empty":                        {nil, nil},
		"must start at 0":                        {[]int64{1, 1}, []int64{0}},
		"from 2 to 1 at hyperedge 1":             {[]int64{0, 2, 1}, []int64{0}},
		"must end at the number of indices, 1":   {[]int64{0, 2}, []int64{0}},
		"hyperedge 2 contains vertex 3":          {[]int64{0, 1, 1, 2}, []int64{0, 3}},
		"hyperedge 0 contains vertex -1":         {[]int64{0, 1}, []int64{-1}},
		"hyperedge 0 contains vertex 4294967296": {[]int64{0, 1}, []int64{1 << 32}},
	} {
		assert.ErrorContains(t, Check(3, c.indptr, c.indices), message)
	}
}

func TestGraphHoldsBothOrientations(t *testing.T) {
	g, err := New(4, []int32{0, 3, 3, 5}, []int32{2, 0, 0, 3, 0})
	require.NoError(t, err)
	assert.Equal(t, []int32{0, 0, 2, 0, 3}, g.Edges.Idx)
	assert.Equal(t, CSR{[]int{0, 3, 3, 4, 5}, []int32{0, 0, 2, 0, 2}}, g.Vertices)
	assert.Equal(t, []int32{0, 1, 3, 2, 4}, g.Numbers())
	assert.Equal(t, []int32{0, 2, 3}, g.Active)
	assert.Equal(t, []float64{7, 0, 2, 3}, g.Degrees([]float64{2, 9, 3}))
}

func TestMergeKeepsTheFirstPlace(t *testing.T) {
	for op, want := range map[MergeOp]float64{MergeMean: 3.75, MergeSum: 9, MergeMax: 6} {
		indptr, indices := []int32{0, 2, 4, 5, 7, 7}, []int32{0, 1, 0, 1, 2, 0, 1}
		weights := []float64{1, 2, 5, 6, 7}
		require.Equal(t, 3, Merge(indptr, indices, weights, op))
		assert.Equal(t, []int32{0, 2, 3, 3}, indptr[:4])
		assert.Equal(t, []int32{0, 1, 2}, indices[:3])
		assert.Equal(t, []float64{want, 5, 7}, weights[:3])
	}
}

func TestTransposeInBandsEqualsTheDirectOne(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for _, cols := range []int{5, 1 << bandBits, 3<<bandBits + 7} {
		c := NewCSR(0, 0)
		for range 3000 {
			for range r.IntN(20) {
				c.Idx = append(c.Idx, int32(cols-1-r.IntN(1+r.IntN(cols))))
			}
			c.EndRow()
		}
		assert.Equal(t, c.Transpose(cols), c.transposeInBands(cols))
	}
}

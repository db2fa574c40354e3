//go:build cgo

package gocore

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"rhgnn/gocore/internal/cuda/standin"
)

func TestStandinMovesRowsBothWays(t *testing.T) {
	onAwkwardShapes(t, func(_ *rapid.T, r *rig) {
		total, width, back := 1+r.random.IntN(120), r.width, r.flip()
		ids, index := r.random.Perm(total)[:r.random.IntN(total+1)], DeviceIntegers{Bytes: 4 * r.random.IntN(3)}
		narrow, wide := make([]int32, len(ids)), make([]int64, len(ids))
		for i := range ids {
			if index.Bytes == 0 {
				ids[i] = i
			}
			narrow[i], wide[i] = int32(ids[i]), int64(ids[i])
		}
		index.Address = map[int]Address{4: standin.Copy(r.Driver, narrow, r.skip), 8: standin.Copy(r.Driver, wide, r.skip)}[index.Bytes]
		block, blockAt := standin.Alloc[uint32](r.Driver, len(ids)*width, r.skip)
		matrix, matrixAt := standin.Alloc[uint32](r.Driver, total*width, r.skip*r.random.IntN(2))
		for _, words := range [][]uint32{block, matrix} {
			for i := range words {
				words[i] = r.random.Uint32() // any bits must survive, those of a NaN too
			}
		}
		wantBlock, wantMatrix := slices.Clone(block), slices.Clone(matrix)
		for i, id := range ids {
			to, from := wantBlock[i*width:][:width], wantMatrix[id*width:][:width]
			if back {
				to, from = from, to
			}
			copy(to, from)
		}
		r.run(r.MoveRows(blockAt, matrixAt, index, len(ids), 4*width, back))
		require.True(r, slices.Equal(wantBlock, block) && slices.Equal(wantMatrix, matrix))
	})
}

func TestStandinPinsOnlyWhatKernelsReachAtItsOwnAddress(t *testing.T) {
	r := fixedRig(t, 2, 2, 2, 4)
	_, at := standin.Alloc[byte](r.Driver, 8192, 0)
	require.NoError(t, r.Pin(at, 8192, true))
	assert.ErrorIs(t, r.Pin(at+4096, 16, true), ErrDriver)
	require.NoError(t, r.Unpin(at))
	assert.ErrorIs(t, r.Unpin(at), ErrDriver)
	assert.ErrorContains(t, r.Pin(at, 1<<60, true), "pinning memory")
	r.Fail("cuMemHostGetDevicePointer", 1)
	assert.ErrorIs(t, r.Pin(at, 8192, true), ErrDriver)
	assert.Zero(t, r.Count("pinned"))
	assert.ErrorContains(t, r.MoveRows(at+2, at, DeviceIntegers{}, 1, 4, false), "whole words")
}

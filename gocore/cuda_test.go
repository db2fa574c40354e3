//go:build cgo

package gocore

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"rhgnn/gocore/internal/cuda"
	"rhgnn/gocore/internal/cuda/standin"
	"rhgnn/gocore/internal/plan"
	"rhgnn/gocore/internal/sketch"
)

const hgnn = Code(plan.Both) | inverseRoot<<2 | inverseRoot<<4 | edgeWeight | edgeMean

func withStrategy(c Code, s plan.Strategy) Code { return c | Code(s)<<11 }

func (r *rig) code(hops plan.Hops) Code {
	c := Code(hops) | Code(r.random.IntN(3))<<2 | Code(r.random.IntN(3))<<4 | Code(r.random.IntN(8))<<8
	return withStrategy(c|Code(r.random.IntN(4))*compactIn, plan.Strategy(r.random.IntN(4)))
}

func (r *rig) dropout() Dropout {
	return Dropout{Rate: []float64{0, 0.3, 0.5, 1}[r.random.IntN(4)], Seed: r.random.Uint64()}
}

func (r *rig) words(rows int) int { return rows * ((r.width + MaskBits - 1) / MaskBits) }

func (r *rig) onHost(c, biasMap Code, x Matrix[float32], rows int, e *Epilogue[float32]) []float32 {
	size, err := Prepare[float32](host, r.g, c, r.width)
	require.NoError(r, err)
	out := r.matrix(rows)
	require.NoError(r, Propagate(host, r.g, c, biasMap, x, out, make([]float32, size), e))
	return out.Data
}

func (r *rig) gather(t *Table, x Matrix[float32], e DeviceEpilogue) []float32 {
	out, read := r.output(t.Out)
	r.run(r.Gather(t, r.input(x), out, r.scratchRows(t.Scratch), e))
	return read()
}

// mapped runs a code from its plan, or from the lists. The plan gives the sizes.
func (r *rig) mapped(c Code, planned *Table, x Matrix[float32], e DeviceEpilogue) []float32 {
	if r.flip() {
		return r.gather(planned, x, e)
	}
	out, read := r.output(planned.Out)
	lists := r.table(ListsTable, 0)
	r.run(MapLists(r.Stream, lists, c, r.input(x), out, r.scratch(MapScratch(lists, c, r.width)), e))
	return read()
}

func TestStandinRunsEveryMap(t *testing.T) {
	onAwkwardShapes(t, func(_ *rapid.T, r *rig) {
		c := r.code(plan.Hops(r.random.IntN(4)))
		table := r.table(PlanTable, c)
		x := r.matrix(table.In)
		if len(x.Data) > 0 && r.flip() {
			x.Data[r.random.IntN(len(x.Data))] = float32(math.NaN())
		}
		r.near(r.onHost(c, 0, x, table.Out, nil), r.mapped(c, table, x, DeviceEpilogue{}), r.kind)
	})
}

func TestStandinFusesTheEpilogue(t *testing.T) {
	onAwkwardShapes(t, func(_ *rapid.T, r *rig) {
		c, n := r.code([]plan.Hops{plan.Stay, plan.ToVertices, plan.Both}[r.random.IntN(3)])&^compactOut, r.g.NumV()
		table, biasMap := r.table(PlanTable, c), Code(0)
		e := Epilogue[float32]{ReLU: r.flip(), Dropout: r.dropout(), Mask: make([]uint16, r.words(n))}
		d := DeviceEpilogue{ReLU: e.ReLU, Dropout: e.Dropout}
		d.StoredSeed = r.seed(&d.Dropout)
		if r.flip() {
			e.Bias = r.numbers(r.width)
			if d.Bias = r.vector(e.Bias); r.flip() {
				biasMap, d.Factors = hgnn, r.factors(hgnn)
			}
		}
		if r.flip() {
			residual := r.matrix(n)
			e.Residual, d.Residual = residual.Data, r.input(residual).Address
		}
		var mask []uint16
		mask, d.Mask = standin.Alloc[uint16](r.Driver, r.words(n), r.skip)
		x := r.matrix(table.In)
		want, got := r.onHost(c, biasMap, x, n, &e), r.mapped(c, table, x, d)
		r.near(want, got, r.kind)
		// Where a sum cancels, its rounding decides the ReLU's bit. What a fused
		// multiply-add leaves of it is too small to show in float16.
		for i := range want {
			mayDiffer := want[i] != got[i] || r.kind == cuda.Float16
			if e.ReLU && mayDiffer && (want[i] == 0 || got[i] == 0) {
				word, bit := r.words(i/r.width)+i%r.width/MaskBits, uint16(1)<<(i%r.width%MaskBits)
				mask[word], e.Mask[word] = mask[word]|bit, e.Mask[word]|bit
			}
		}
		require.Equal(r, e.Mask, mask)
	})
}

func TestStandinActivatesPartOfAMatrix(t *testing.T) {
	onAwkwardShapes(t, func(_ *rapid.T, r *rig) {
		n := r.g.NumV()
		e := Epilogue[float32]{ReLU: r.flip(), Dropout: r.dropout(), Mask: make([]uint16, r.words(n)), FirstColumn: r.random.IntN(50)}
		if r.flip() {
			for range n {
				e.Vertices = append(e.Vertices, r.random.Int64N(1<<40))
			}
		}
		x, want := r.matrix(n), r.matrix(n)
		Activate(host, x, want, &e)
		mask, address := standin.Alloc[uint16](r.Driver, r.words(n), r.skip)
		out, read := r.output(n)
		r.run(r.Activate(r.input(x), out, DeviceEpilogue{
			Mask: address, Vertices: standin.Copy(r.Driver, e.Vertices, r.skip), ReLU: e.ReLU, Dropout: e.Dropout, FirstColumn: e.FirstColumn,
		}))
		r.near(want.Data, read(), r.kind)
		require.Equal(r, e.Mask, mask)
	})
}

func (r *rig) checkGate() {
	n, rows, biasMap := r.g.NumV(), r.g.NumV(), Code(0)
	e, ranks := Epilogue[float32]{Dropout: r.dropout()}, (*Table)(nil)
	if r.flip() {
		for range r.words(n) {
			e.Mask = append(e.Mask, uint16(r.random.Uint32()))
		}
	}
	d := DeviceEpilogue{Dropout: e.Dropout, Mask: standin.Copy(r.Driver, e.Mask, r.skip)}
	if r.flip() {
		biasMap, d.Factors, ranks = hgnn, r.factors(hgnn), r.table(ListsTable, 0)
	}
	if r.flip() {
		rows, ranks = len(r.g.Active), r.table(ListsTable, 0)
	}
	var wantBias, gotBias []float32
	var biasGrad Address
	if r.flip() || n > 1000 {
		wantBias = make([]float32, r.width)
		gotBias, biasGrad = standin.Alloc[float32](r.Driver, r.width, r.skip)
	}
	grad, want := r.matrix(n), r.matrix(rows)
	require.NoError(r, Gate(host, r.g, biasMap, grad, want, &e, wantBias))
	out, read := r.output(rows)
	r.run(r.Gate(r.input(grad), out, ranks, d, biasGrad, r.scratchRows(min(n, 1024))))
	r.near(want.Data, read(), r.kind)
	r.near(wantBias, gotBias, cuda.Float32)
}

func TestStandinGatesGradients(t *testing.T) {
	onAwkwardShapes(t, func(_ *rapid.T, r *rig) { r.checkGate() })
	// So many rows that each group takes several.
	r := fixedRig(t, 9000, 50, 20, 68)
	r.checkGate()
}

// spoil sets a few values, or nearly all, to one that is not finite.
func (r *rig) spoil(values []float32) []float32 {
	bad := float32([]float64{math.NaN(), math.Inf(1), math.Inf(-1), math.Inf(-1)}[r.random.IntN(4)])
	share := []float64{0, 0.02, 0.98}[r.random.IntN(3)]
	for i := range values {
		if r.random.Float64() < share {
			values[i] = bad
		}
	}
	return values
}

func TestStandinSumsAStreamedBlock(t *testing.T) {
	onAwkwardShapes(t, func(_ *rapid.T, r *rig) {
		x, sums := r.matrix(1+r.random.IntN(9)), r.random.IntN(70)
		offsets, entries, want := []int32{0}, []int32{}, make([]float32, sums*r.width)
		for sum := range sums {
			for range r.random.IntN(11) {
				row := r.random.IntN(x.Rows)
				entries = append(entries, int32(row))
				for c, term := range x.Row(row) {
					want[sum*r.width+c] += term
				}
			}
			offsets = append(offsets, int32(len(entries)))
		}
		out, read := r.output(sums)
		r.run(r.BlockSums(r.input(x), out, standin.Copy(r.Driver, offsets, r.skip), standin.Copy(r.Driver, entries, r.skip)))
		r.near(want, read(), r.kind)
	})
}

// headLists puts a hop of the CPU's on the device, usually with its long rows cut.
func (r *rig) headLists(toEdges bool) (hop DeviceHop, pairs DevicePairs, senders, receivers int) {
	h, count := r.g.hop(toEdges), r.g.Incidences()
	offsets, from, to := []int32{0}, make([]int32, count), make([]int32, count)
	for row := range h.Rows() {
		offsets = append(offsets, int32(h.Ptr[row+1]))
		for k := h.Ptr[row]; k < h.Ptr[row+1]; k++ {
			from[h.Places[k]], to[h.Places[k]] = h.Idx[k], int32(row)
		}
	}
	put := func(ids []int32) Address { return standin.Copy(r.Driver, ids, r.skip) }
	hop = DeviceHop{Senders: put(h.Idx), Split: DeviceSplit{Offsets: put(offsets), Places: put(h.Places), Owners: put(to), Piece: r.Piece}}
	if way := r.random.IntN(4); way > 0 {
		hop.Pieces = Pieces(r.Device, []*Graph{r.g, nil}[way%2], toEdges, count)
		hop.Scratch = r.scratch(hop.Pieces * r.width)
	}
	return hop, DevicePairs{Senders: put(from), Receivers: put(to), Count: count}, r.g.hop(!toEdges).Rows(), h.Rows()
}

func TestStandinRunsHopsWithHeads(t *testing.T) {
	onAwkwardShapes(t, func(_ *rapid.T, r *rig) {
		kind := r.kind
		toEdges, k, h := r.flip(), r.g.Incidences(), DeviceHeads{Count: 1 + r.random.IntN(5)}
		for r.width%h.Count != 0 {
			h.Count--
		}
		hop, pairs, senders, receivers := r.headLists(toEdges)
		x, want, weights := r.matrix(senders), r.matrix(receivers), Matrix[float32]{Rows: k, Cols: h.Count}
		if r.flip() {
			weights.Data = r.numbers(k * h.Count)
			h.Weights = r.vector(weights.Data)
		}
		spoiled, sign, firsts := x, float32(1-2*r.random.IntN(2)), DeviceMatrix{}
		spoiled.Data = r.spoil(slices.Clone(x.Data))
		onlyFirst, chosen := r.flip(), make([]uint16, r.words(k))
		given := r.input(spoiled)
		if r.kind = cuda.Float32; onlyFirst {
			firsts, _ = r.output(receivers)
		}
		SegmentMax(host, r.g, toEdges, sign, onlyFirst, weights, spoiled, want, chosen)
		var got []uint16
		got, h.Chosen = standin.Alloc[uint16](r.Driver, len(chosen), r.skip)
		out, read := r.output(receivers)
		r.run(r.SegmentMax(hop, pairs, given, out, h, sign, firsts.Address))
		r.near(want.Data, read(), r.kind)
		require.True(r, slices.Equal(chosen, got), "the chosen messages")

		if weights.Data != nil && r.flip() {
			chosen, h.Chosen = nil, 0
		}
		h.Strict, r.kind = r.flip(), kind
		SegmentSum(host, r.g, toEdges, chosen, weights, x, want)
		out, read = r.output(receivers)
		r.run(r.SegmentSum(hop, r.input(x), out, h))
		r.near(want.Data, read(), r.kind)

		y, dots := r.matrix(receivers), Matrix[float32]{Data: make([]float32, k*h.Count), Rows: k, Cols: h.Count}
		if toEdges {
			PairDots(host, r.g, chosen, x, y, dots)
		} else {
			PairDots(host, r.g, chosen, y, x, dots)
		}
		products, address := standin.Alloc[float32](r.Driver, len(dots.Data), r.skip)
		r.run(r.PairDots(pairs, r.input(x), r.input(y), h, address))
		r.near(dots.Data, products, cuda.Float32)
	})
}

func TestStandinNormalisesScores(t *testing.T) {
	onAwkwardShapes(t, func(_ *rapid.T, r *rig) {
		toEdges, k, heads := r.flip(), r.g.Incidences(), []int{1, 1, 2, 3, 8, 67}[r.random.IntN(6)]
		if k > 2000 {
			heads = min(heads, 3)
		}
		r.kind, r.width = cuda.Float32, 2*heads
		hop, pairs, _, receivers := r.headLists(toEdges)
		norms := DeviceMatrix{Address: r.scratch(receivers * r.width).Address, Rows: receivers, Cols: r.width}
		r.width = heads
		scores, want := r.matrix(k), r.matrix(k)
		for i := range r.spoil(scores.Data) {
			scores.Data[i] += 100 // exp would overflow without the shift
		}
		Softmax(host, r.g, toEdges, scores, want)
		got, out := standin.Alloc[float32](r.Driver, k*heads, r.skip)
		r.run(r.SegmentSoftmax(hop, pairs, r.vector(scores.Data), norms, out))
		r.near(want.Data, got, cuda.Float32)

		a := Attention{Slope: 0.2, Low: math.Inf(-1), High: math.Inf(1), Dropout: r.dropout()}
		if r.flip() {
			a.Low, a.High = 0.001, 1.7
		}
		vertices, edges, wantSlopes := r.matrix(r.g.NumV()), r.matrix(r.g.NumE()), r.matrix(k)
		r.spoil(vertices.Data)
		PairScores(host, r.g, a, vertices, edges, want, wantSlopes)
		gotSlopes, slopes := standin.Alloc[float32](r.Driver, k*heads, r.skip)
		stored := r.seed(&a.Dropout)
		_, pairs, _, _ = r.headLists(true)
		r.run(r.PairScores(pairs, heads, a, stored, r.vector(vertices.Data), r.vector(edges.Data), out, slopes))
		r.near(want.Data, got, cuda.Float32)
		r.near(wantSlopes.Data, gotSlopes, cuda.Float32)
	})
}

func fixedRig(t *testing.T, numV, numE, maxSize, width int) *rig {
	driver, devices := openDevices(t)
	random := rand.New(rand.NewPCG(1, 2))
	g := weightedGraph(random, sketch.Overlapping(random, numV, numE, maxSize))
	return &rig{t, driver, Stream{Device: devices[0], Handle: workStream}, g, random, width, 0, cuda.Float32}
}

// Blocks that raced, or an order that depended on alignment or on the loop's form, would change the bits.
func TestStandinGivesTheSameBitsInAnyOrder(t *testing.T) {
	r := fixedRig(t, 200, 300, 90, 136)
	x := r.matrix(200)
	for strategy := range plan.Auto + 1 {
		var results [][]float32
		for form := range 5 {
			r.skip = form / 2 % 2
			r.Reset(form%2 == 1)
			_, err := r.Tune("byWarp", form%2)
			require.NoError(t, err)
			_, err = r.Tune("shortRow", form/3*1000)
			require.NoError(t, err)
			c := withStrategy(hgnn, strategy)
			table := r.table(PlanTable, c)
			results = append(results, slices.Clone(r.gather(table, x, DeviceEpilogue{})))
			assert.True(t, strategy == plan.Plain || r.Count("shared_bytes") > 0, "use of the level-1 cache")
			r.near(r.onHost(c, 0, x, 200, nil), results[form], cuda.Float32)
		}
		for _, result := range results[1:] {
			assert.Equal(t, results[0], result)
		}
	}
}

func TestStandinErrorsNameTheirCauseAndLeaveTheContext(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	r := fixedRig(t, 20, 10, 5, 8)
	table := r.table(PlanTable, hgnn)
	x, scratch := r.input(r.matrix(20)), r.scratchRows(table.Scratch)
	assert.ErrorContains(t, r.Gather(table, r.input(r.matrix(19)), x, scratch, DeviceEpilogue{}), "expected a 20 × 8 matrix")
	assert.ErrorContains(t, r.Gather(table, x, x, r.scratch(1), DeviceEpilogue{}), "scratch")
	assert.ErrorContains(t, r.Gate(x, r.input(r.matrix(3)), nil, DeviceEpilogue{}, 0, scratch), "not the active vertices")
	assert.Zero(t, r.Count("launches"))

	r.Fail("cuLaunchKernel", 719)
	err := r.Gather(table, x, x, scratch, DeviceEpilogue{})
	assert.ErrorIs(t, err, ErrDeviceContext)
	assert.ErrorContains(t, err, "CUDA_ERROR_LAUNCH_FAILED")
	r.Fail("cuLaunchKernel", 218)
	assert.ErrorIs(t, r.Gather(table, x, x, scratch, DeviceEpilogue{}), ErrDriver)
	_, err = r.Tune("levelOneBytes", 1<<20)
	assert.ErrorContains(t, err, "levelOneBytes")
	r.Fail("cuModuleLoadData", 2)
	_, err = OpenDevice(r.Path, 0)
	assert.ErrorIs(t, err, ErrDeviceMemory)
	_, err = OpenDevice(r.Path, 2)
	assert.ErrorIs(t, err, ErrDriver)
	assert.Zero(t, r.Count("contexts"))
}

func TestAMissingDriverIsAnError(t *testing.T) {
	_, err := OpenDevice(t.TempDir()+"/libcuda.so.1", 0)
	assert.ErrorIs(t, err, ErrDriver)
	assert.ErrorContains(t, err, "libcuda.so.1")
}

func TestStandinComparisonSeesAnyOneChange(t *testing.T) {
	onAwkwardShapes(t, func(t *rapid.T, r *rig) {
		count, stride, blocks := r.random.IntN(1500), r.random.IntN(3), 1+r.random.IntN(4)
		given, kept := make([]int64, max((count-1)*stride+1, 0)), make([]int32, count)
		for i := range given {
			given[i] = int64(r.random.IntN(100) - 50)
		}
		for i := range kept {
			kept[i] = int32(given[i*stride])
		}
		changed := count > 0 && r.flip()
		if changed {
			given[r.random.IntN(count)*stride] += 1 << r.random.IntN(63)
		}
		differs, address := standin.Alloc[float32](r.Driver, blocks, r.skip)
		r.run(r.Compare(DeviceIntegers{Address: standin.Copy(r.Driver, given, r.skip), Bytes: 8},
			DeviceIntegers{Address: standin.Copy(r.Driver, kept, r.skip), Bytes: 4}, count, stride, address, blocks))
		assert.Equal(t, changed, slices.Max(differs) != 0)
	})
}

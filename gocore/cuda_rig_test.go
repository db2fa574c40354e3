//go:build cgo

package gocore

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"rhgnn/gocore/internal/cuda"
	"rhgnn/gocore/internal/cuda/standin"
	"rhgnn/gocore/internal/incidence"
	"rhgnn/gocore/internal/sketch"
)

const workStream = 9

var host = func() Machine {
	isa, _ := FindISA("go")
	return Machine{ISA: isa}
}()

// rig is one problem on the stand-in: a hypergraph, a width, a type and an alignment.
type rig struct {
	require.TestingT
	*standin.Driver
	Stream
	g           *Graph
	random      *rand.Rand
	width, skip int
	kind        DeviceType
}

func openDevices(t *testing.T) (*standin.Driver, []*Device) {
	driver, devices := standin.Load(t), make([]*Device, 2)
	for ordinal := range devices {
		var err error
		devices[ordinal], err = OpenDevice(driver.Path, ordinal)
		require.NoError(t, err)
	}
	return driver, devices
}

func weightedGraph(random *rand.Rand, g *incidence.Graph) *Graph {
	weights := make([]float64, g.NumE())
	for e := range weights {
		weights[e] = 0.5 + random.Float64()
	}
	return &Graph{Graph: g, weights: weights, searches: new(searches)}
}

// onAwkwardShapes draws problems with empty and repeated members, isolated vertices,
// rows long enough to be cut twice, and widths around every boundary.
func onAwkwardShapes(t *testing.T, test func(*rapid.T, *rig)) {
	driver, devices := openDevices(t)
	rapid.Check(t, func(t *rapid.T) {
		random := sketch.Random(t)
		pick := func(options ...int) int { return options[random.IntN(len(options))] }
		driver.Reset(pick(0, 1) == 1)
		var g *incidence.Graph
		width := pick(0, 1, 2, 4, 5, 8, 12, 16, 17, 20, 33, 64, 100, 128, 129, 132, 260)
		switch pick(0, 0, 0, 0, 1, 1, 2, 3) {
		case 0:
			g = sketch.Draw(t, random)
		case 1:
			g = sketch.Overlapping(random, pick(3, 300), pick(9, 150), pick(4, 150))
		case 2:
			g = sketch.Graph(pick(0, 3), make([][]int32, pick(0, 2)))
		default:
			g, width = sketch.Overlapping(random, 40, 2, 9000), min(width, 20)
		}
		device := devices[pick(0, 1)]
		for name, value := range map[string]int{
			"byWarp": pick(0, 1), "leastPiece": pick(4, 16), "longRow": pick(3, 128), "leastBlock": pick(16, 512), "stageCost": pick(0, 40000),
			"piece": pick(1, 5, 32), "shortRow": pick(0, 8, 1000), "blockShare": pick(0, 50),
		} {
			_, err := device.Tune(name, value)
			require.NoError(t, err)
		}
		test(t, &rig{
			t, driver, Stream{Device: device, Handle: workStream}, weightedGraph(random, g),
			random, width, pick(0, 0, 1), DeviceType(pick(0, 0, 1, 2)),
		})
	})
}

func (r *rig) flip() bool { return r.random.IntN(2) == 0 }

func (r *rig) table(kind TableKind, c Code) *Table {
	t, err := r.g.Table(Team{}, r.Device, kind, c, r.width)
	require.NoError(r, err)
	require.NoError(r, t.Write(standin.Alloc[uint32](r.Driver, t.Bytes()/4, 0)))
	return t
}

func (r *rig) factors(c Code) Address {
	exact, err := r.g.factor(c)
	require.NoError(r, err)
	factors := make([]float32, len(exact))
	for v, factor := range exact {
		factors[v] = float32(factor)
	}
	return r.vector(factors)
}

// seed leaves the seed in the dropout, or moves it to the device.
func (r *rig) seed(d *Dropout) Address {
	if r.flip() {
		return 0
	}
	stored := standin.Copy(r.Driver, []uint64{d.Seed}, r.skip)
	d.Seed = 0
	return stored
}

// numbers are small multiples of 1/32, which every type holds exactly.
func (r *rig) numbers(n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(r.random.IntN(129)-64) / 32
	}
	return values
}

func (r *rig) matrix(rows int) Matrix[float32] {
	return Matrix[float32]{Data: r.numbers(rows * r.width), Rows: rows, Cols: r.width}
}

func (r *rig) vector(values []float32) Address { return standin.Copy(r.Driver, values, r.skip) }

func (r *rig) scratch(size int) DeviceScratch {
	_, address := standin.Alloc[float32](r.Driver, size, 0)
	return DeviceScratch{Address: address, Size: size}
}

func (r *rig) scratchRows(rows int) DeviceScratch { return r.scratch(rows * ((r.width + 3) / 4 * 4)) }

func (r *rig) input(m Matrix[float32]) DeviceMatrix {
	d := DeviceMatrix{Rows: m.Rows, Cols: m.Cols, Type: r.kind}
	if r.kind == cuda.Float32 || m.Data == nil {
		d.Address = r.vector(m.Data)
		return d
	}
	halves := make([]uint16, len(m.Data))
	for i, x := range m.Data {
		bits := math.Float32bits(x)
		if halves[i] = uint16(bits >> 16); r.kind == cuda.Float16 && x != 0 {
			halves[i] = uint16(bits>>31<<15 | min(bits>>23&255-112, 31)<<10 | bits>>13&1023)
		}
	}
	d.Address = standin.Copy(r.Driver, halves, r.skip)
	return d
}

// output returns a matrix full of NaNs, and the function that reads it.
func (r *rig) output(rows int) (DeviceMatrix, func() []float32) {
	d := DeviceMatrix{Rows: rows, Cols: r.width, Type: r.kind}
	var singles []float32
	if r.kind == cuda.Float32 {
		singles, d.Address = standin.Alloc[float32](r.Driver, rows*r.width, r.skip)
		return d, func() []float32 { return singles }
	}
	var halves []uint16
	halves, d.Address = standin.Alloc[uint16](r.Driver, rows*r.width, r.skip)
	return d, func() []float32 {
		for _, h := range halves {
			x := math.Float32frombits(uint32(h) << 16)
			if r.kind == cuda.Float16 {
				x = math.Float32frombits(uint32(h>>15)<<31|uint32(h&0x7FFF)<<13) * 0x1p112
				if h>>10&31 == 31 {
					x = math.Float32frombits(uint32(h>>15)<<31 | 255<<23 | uint32(h&1023)<<13)
				}
			}
			singles = append(singles, x)
		}
		return singles
	}
}

// run checks a call's error, and waits for its kernels.
func (r *rig) run(err error) {
	require.NoError(r, err)
	require.True(r, r.Finish(workStream), "a kernel broke one of CUDA's rules")
}

// near allows sums to differ in order, and each element to be rounded to its type.
func (r *rig) near(want, got []float32, kind DeviceType) {
	require.Len(r, got, len(want))
	largest := 1e-2
	for _, x := range want {
		if size := math.Abs(float64(x)); size < math.MaxFloat32 {
			largest = max(largest, size)
		}
	}
	rounding := []float64{0, 0x1p-11, 0x1p-8}[kind]
	for i, x := range want {
		w, g := float64(x), float64(got[i])
		if kind == cuda.Float16 && math.Abs(w) > 65000 && math.IsInf(g, 0) {
			continue
		}
		if w != g && (!math.IsNaN(w) || !math.IsNaN(g)) && !(math.Abs(w-g) <= 1e-4*largest+rounding*math.Abs(w)) {
			require.FailNow(r, "the device differs from the CPU", "element %d is %g, not %g", i, g, w)
		}
	}
}

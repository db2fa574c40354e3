package gocore

import (
	"fmt"
	"runtime/debug"

	"rhgnn/gocore/internal/cuda"
	"rhgnn/gocore/internal/memory"
	"rhgnn/gocore/internal/plan"
)

// The types of the calls on a GPU, which are the methods of Stream.
type (
	// Device is one GPU with the kernels loaded.
	Device = cuda.Device
	// Stream is a queue of work on a device.
	Stream = cuda.Stream
	// Table is a plan or a list, which the caller finds device memory for.
	Table = cuda.Table
	// Address is a place in device memory.
	Address = cuda.Address
	// DeviceType is the precision of a DeviceMatrix.
	DeviceType = cuda.Type
	// DeviceMatrix is a contiguous row-major matrix on a device.
	DeviceMatrix = cuda.Matrix
	// DeviceScratch is device memory to work in.
	DeviceScratch = cuda.Scratch
	// DeviceHop is a hop's CSR arrays on a device.
	DeviceHop = cuda.HopLists
	// DeviceSplit is CSR rows on a device, and how the long ones are cut.
	DeviceSplit = cuda.Split
	// DevicePairs is each incidence's two ends on a device.
	DevicePairs = cuda.Pairs
	// DeviceHeads is the weights and the mask of a hop with heads.
	DeviceHeads = cuda.Heads
	// DeviceIntegers is a vector of ids, or of the bits of floats, on a device.
	DeviceIntegers = cuda.Integers
	// DeviceCompared is a dense matrix on a device, and the result of its comparison.
	DeviceCompared = cuda.Compared
	// DeviceEpilogue is an Epilogue on a device.
	DeviceEpilogue = cuda.Epilogue
)

// What the errors of a GPU's driver wrap.
var (
	ErrDriver        = cuda.ErrDriver
	ErrDeviceMemory  = cuda.ErrMemory
	ErrDeviceContext = cuda.ErrContext
)

// OpenDevice loads the CUDA driver at path, and the kernels on one of its devices.
func OpenDevice(path string, ordinal int) (*Device, error) { return cuda.Open(path, ordinal) }

// Pieces is the Pieces of a DeviceSplit of so many entries. They are those of a hop of g or, if g is
// nil, of rows whose lengths the host does not know.
func Pieces(d *Device, g *Graph, toEdges bool, entries int) int {
	if g == nil {
		return cuda.PiecesOf(entries, entries, d.Piece)
	}
	return cuda.PiecesOf(entries, g.Side(toEdges).Longest(), d.Piece)
}

// TableKind says what a Table holds.
type TableKind int

// The kinds of table.
//
//rhgnn:abi TableKind Table
const (
	PlanTable  TableKind = iota // the map of a code
	ListsTable                  // the CSR arrays and the scales, from which every code runs with no plan
)

// Table makes a table for matrices of up to this width. The graph does not keep it.
func (g *Graph) Table(team Team, d *Device, kind TableKind, c Code, width int) (*Table, error) {
	switch kind {
	case PlanTable:
		on := d.Target(g.Graph, d.Processors, width)
		p, err := g.gpuProgram(team, d, c, on)
		if err != nil {
			return nil, err
		}
		return d.Plan(p, on, width, c.strategy())
	case ListsTable:
		return g.lists(d), nil
	}
	return nil, fmt.Errorf("there is no table of kind %d", kind)
}

// lists orders the parts of the scales as a Code orders their bits.
func (g *Graph) lists(d *Device) *Table {
	memory.Need("scaling the aggregation", 24*g.NumV()+16*g.NumE())
	degrees := g.Degrees(g.weights)
	t := d.Lists(g.Graph,
		[][]float64{vertexScale(inverseDegree, degrees), vertexScale(inverseRoot, degrees)},
		[][]float64{g.weights, g.edgeScale(edgeMean, degrees), g.edgeScale(edgeUni, degrees)})
	t.NoRoots = checkRoots(degrees)
	return t
}

// MapLists sets out to the map c of x, straight from a ListsTable.
func MapLists(s Stream, lists *Table, c Code, x, out DeviceMatrix, scratch DeviceScratch, e DeviceEpilogue) error {
	if c.hops() != plan.Stay && c.takesRoots() && lists.NoRoots != nil {
		return lists.NoRoots
	}
	return s.Map(lists, cuda.ListMap{
		Hops: c.hops(), In: uint32(c.inScale()), Out: uint32(c.outScale()), Edge: uint32(c & (edgeWeight | edgeMean | edgeUni) / edgeWeight),
		CompactIn: c&compactIn != 0, CompactOut: c&compactOut != 0,
	}, x, out, scratch, e)
}

func (g *Graph) gpuProgram(team Team, d *Device, c Code, target plan.Target) (*plan.Program[float32], error) {
	// The search prices its candidates for rows of one whole tile, on an A100.
	const processors, width = 108, 128
	m, err := g.linearMap(c)
	if err != nil {
		return nil, err
	}
	g.making.Lock()
	defer g.making.Unlock()
	s := c.strategy()
	if g.gpuPlanners[s] == nil {
		g.gpuPlanners[s] = plan.NewPlannerFor(g.Graph, s, d.Target(g.Graph, processors, width))
	}
	if g.Incidences() > 1<<20 && s != plan.Plain {
		defer debug.FreeOSMemory()
	}
	return plan.BuildFor[float32](team, g.gpuPlanners[s], m, target), nil
}

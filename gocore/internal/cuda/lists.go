package cuda

import (
	"errors"
	"math"
	"unsafe"

	"rhgnn/gocore/internal/incidence"
	"rhgnn/gocore/internal/memory"
	"rhgnn/gocore/internal/plan"
)

// The arrays of a table of lists.
const (
	edgeOffsets = iota
	edgeEntries
	edgeOwners
	vertexOffsets
	vertexEntries
	vertexOwners
	vertexRanks
	vertexParts
	edgeParts
)

// Lists is all that any map of g needs to run with no plan: its CSR arrays, each vertex's
// place among the Out active ones, and up to three parts that the scales of its vertices,
// and those of its hyperedges, are products of.
func (tuning Tuning) Lists(g *incidence.Graph, vertex, edge [][]float64) *Table {
	memory.Need(tabling, 24*(g.NumV()+g.NumE())+8*g.Incidences()/tuning.Piece)
	t := &Table{In: g.NumV(), Out: len(g.Active), vertices: g.NumV(), edges: g.NumE(), isLists: true, piece: tuning.Piece}
	for i, side := range []incidence.CSR{g.Edges, g.Vertices} {
		t.pieces[i] = PiecesOf(len(side.Idx), side.Longest(), t.piece)
		offsets, owners := make([]uint32, len(side.Ptr)), make([]uint32, 0, t.pieces[i])
		for r := range side.Rows() {
			offsets[r+1] = uint32(side.Ptr[r+1])
			for len(owners) < t.pieces[i] && len(owners)*t.piece < side.Ptr[r+1] {
				owners = append(owners, uint32(r))
			}
		}
		t.arrays = append(t.arrays, offsets, unsafe.Slice((*uint32)(unsafe.Pointer(unsafe.SliceData(side.Idx))), len(side.Idx)), owners)
	}
	ranks := make([]uint32, g.NumV())
	for v := range ranks {
		ranks[v] = math.MaxUint32
	}
	for i, v := range g.Active {
		ranks[v] = uint32(i)
	}
	t.arrays = append(t.arrays, ranks, asQuads(vertex), asQuads(edge))
	return t
}

func asQuads(parts [][]float64) []uint32 {
	words := make([]uint32, 4*len(parts[0]))
	for p, part := range parts {
		for i, x := range part {
			words[4*i+p] = math.Float32bits(float32(x))
		}
	}
	return words
}

// ListMap is a plan.Map whose scales are a bit for each of the parts that they multiply.
type ListMap struct {
	Hops                  plan.Hops
	In, Edge, Out         uint32
	CompactIn, CompactOut bool
}

type scaleArguments struct {
	parts     Address
	chosen, _ uint32
}

type listsArguments struct {
	epilogue                                           epilogueArguments
	split                                              splitArguments
	before, after                                      scaleArguments
	entries, values, inRank, outRank, in, out, scratch Address
	width, lanes, outFormat, _                         uint32
}

// ListsScratch is the scratch that Map needs: the pieces' rows, and between two hops the hyperedges'.
func (t *Table) ListsScratch(hops plan.Hops, width int) int {
	rows := 0
	if hops != plan.Stay {
		rows = max(t.pieces[0], t.pieces[1])
	}
	if hops == plan.Both {
		rows += t.edges
	}
	return 4 * rows * quads(width)
}

// Map sets out, which is of x's type, to a map of x, passed through the epilogue.
func (s Stream) Map(lists *Table, m ListMap, x, out Matrix, scratch Scratch, e Epilogue) error {
	at := lists.addresses
	side := func(ofEdges, compact bool) (rows int, rank Address) {
		switch {
		case ofEdges:
			return lists.edges, 0
		case compact:
			return lists.Out, at[vertexRanks]
		}
		return lists.vertices, 0
	}
	inRows, inRank := side(m.Hops == plan.ToVertices, m.CompactIn)
	outRows, outRank := side(m.Hops == plan.ToEdges, m.CompactOut)
	if err := errors.Join(x.fits(inRows, x.Cols), out.fits(outRows, x.Cols), scratch.holds(lists.ListsScratch(m.Hops, x.Cols))); err != nil {
		return err
	}
	edges := scaleArguments{parts: at[edgeParts], chosen: m.Edge}
	toEdges := func(out Matrix, e Epilogue) error {
		split := Split{at[edgeOffsets], 0, at[edgeOwners], lists.piece, lists.pieces[0], scratch}
		a := listsArguments{before: scaleArguments{parts: at[vertexParts], chosen: m.In}, after: edges, entries: at[edgeEntries], inRank: inRank}
		return s.sumLists(split, lists.edges, a, x, out, e)
	}
	toVertices := func(x Matrix, before scaleArguments) error {
		split := Split{at[vertexOffsets], 0, at[vertexOwners], lists.piece, lists.pieces[1], scratch}
		a := listsArguments{before: before, after: scaleArguments{parts: at[vertexParts], chosen: m.Out}, entries: at[vertexEntries], outRank: outRank}
		return s.sumLists(split, lists.vertices, a, x, out, e)
	}
	switch m.Hops {
	case plan.Stay:
		return s.sumLists(Split{}, lists.vertices, listsArguments{inRank: inRank, outRank: outRank}, x, out, e)
	case plan.ToEdges:
		return toEdges(out, e)
	case plan.ToVertices:
		return toVertices(x, edges)
	}
	between := Matrix{scratch.Address + Address(4*lists.ListsScratch(plan.ToEdges, x.Cols)), lists.edges, x.Cols, Float32}
	if err := toEdges(between, Epilogue{}); err != nil {
		return err
	}
	return toVertices(between, scaleArguments{})
}

// BlockSums sets row r of out to the sum of the rows of x that are listed in
// entries[offsets[r]:offsets[r+1]]. Both lists are int32, and are not checked.
func (s Stream) BlockSums(x, out Matrix, offsets, entries Address) error {
	return s.Product(HopLists{Split{Offsets: offsets}, entries}, 0, x, out, Epilogue{})
}

// Product sets out to the epilogue of a sparse matrix times x. The matrix has a float32 in values
// for each place, or ones if that is 0.
func (s Stream) Product(hop HopLists, values Address, x, out Matrix, e Epilogue) error {
	if err := errors.Join(x.fits(x.Rows, x.Cols), out.fits(out.Rows, x.Cols)); err != nil {
		return err
	}
	return s.sumLists(hop.Split, out.Rows, listsArguments{entries: hop.Senders, values: values}, x, out, e)
}

func (s Stream) sumLists(split Split, rows int, a listsArguments, x, out Matrix, e Epilogue) error {
	lanes := lanesFor(x.Cols)
	a.epilogue, a.out, a.scratch = e.arguments(), out.Address, split.Scratch.Address
	a.width, a.lanes, a.outFormat = uint32(x.Cols), uint32(lanes), out.format(e.Bias, e.Residual)
	return s.eachLaunch(split, rows, x.Cols, func(cut splitArguments, blocks, shared int) error {
		if cut.joins != 0 {
			x.Address, x.Type = a.scratch, Float32
			a.before, a.entries, a.values, a.inRank = scaleArguments{}, 0, 0, 0
		}
		a.split, a.in = cut, x.Address
		return launch(s, kernelLists+kernel(x.format()), blocks, tiles(x.Cols, lanes), shared, a)
	})
}

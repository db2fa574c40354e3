package stream

import "rhgnn/gocore/internal/incidence"

// ArenaAlignment is what the start of every piece of the arena is a multiple of.
//
//rhgnn:abi
const ArenaAlignment = 64

const (
	// The most buffers that a sweep takes from the arena: any, and those over dense and over sparse
	// features. Each may lose some bytes to alignment.
	pieces, densePieces, sparsePieces = 24, 8, 12

	leastRoom, leastSums, leastEntries = 16, 8, 64
	// How the processor's memory above the least is shared out. The rest is room for the summed rows.
	forSums, forEntries = 0.35, 0.05
	// Larger blocks fall out of a processor's cache.
	blockBytes = 4 << 20
	// Each of the two buffers gets one part in this many of the room, and the cache the rest.
	buffersInRoom = 16
	// A row of the room takes up to so many bytes of indices and of their temporaries.
	roomIndices = 8
	// Bytes for each entry of a block: two buffers of indices, and what the sum's kernel adds.
	entryBuffers, entryTemporaries = 8, 16
	// The same for each sum, besides its rows: an offset, scales and a vertex id.
	sumBuffers, sumTemporaries = 80, 32
	// On a GPU, a block may have an open sum beside each, with an offset and a slot.
	openBuffers = 16
	// And for each non-zero of sparse features, which a product may copy and transpose.
	nonzeroBuffers, nonzeroTemporaries = 32, 64
	// The temporaries of a sparse product, in rows of its result.
	sparseTemporaries = 3
	// A dense product of fewer rows at a time is slow.
	leastCollapsedBatch = 32
)

// Budget divides a device's memory between a model's weights, an arena that holds the schedules'
// workspaces and every buffer, the temporaries that torch allocates, and what is kept. Divide fills
// in the fields from Least on.
//
//rhgnn:abi
type Budget struct {
	// The bytes of the device, of all weights, of the first, and of the widest aggregated row.
	Memory, Weights, FirstWeight, Row int
	// Columns is the width of the features, and Channels the sum of the layers' widths.
	Columns, Channels           int
	Vertices, Edges, Incidences int
	// Collapsed is the bytes of a row of the collapsed matrix, if that suits the widest layer.
	Collapsed int
	// Plain says that every layer's output shows the gradient of its epilogue. ScaledSelfTerm says
	// that a layer with a self term also scales the vertices' rows.
	OnHost, Plain, SelfTerm, ScaledSelfTerm bool

	// Least is the smallest Memory that works. With less, the further fields mean nothing.
	Least int
	// Room counts the rows in both buffers and the cache. Sums and Entries bound a block.
	Room, Sums, Entries int
	// The rows that the hops sum, and that never leave the device: every vertex's or none, and
	// those of the last hyperedges.
	ResidentVertices, ResidentEdges int
	// The arena starts with Floor bytes for the workspace of the resident vertices. Any other
	// workspace comes next, and has up to Workspace rows.
	Floor, Workspace int
	// Total is the bytes of the weights, their gradients, the arena and the temporaries. Spare is
	// what that leaves of a GPU, to keep schedules, features and activations in.
	Arena, Temporaries, Total, Spare int
	// Batch is the most rows in a sweep over a matrix at once.
	Batch int
}

// lanes is the most matrices that come or go in buffers beside the aggregated one.
func (b *Budget) lanes() int {
	// A self term adds the rows that it reads and those for its own gradient.
	lanes := 1
	if b.SelfTerm {
		lanes += 2
	}
	if !b.OnHost {
		return lanes
	}
	if b.ScaledSelfTerm {
		lanes++
	}
	return lanes + 1
}

// perSum returns the bytes of buffers and of temporaries for each sum of a block.
func (b *Budget) perSum() (buffers, temporaries int) {
	rows := 9
	if b.Plain && (b.OnHost || b.SelfTerm) {
		rows = 5
	} else if b.Plain {
		rows = 3
	}
	buffers = 2*b.lanes()*b.Row + sumBuffers
	if !b.OnHost {
		buffers += openBuffers
	}
	return buffers, rows*b.Row + sumTemporaries
}

// allot sets aside the memory for these limits and the resident rows, and returns its total.
func (b *Budget) allot(room, sums, entries int) int {
	buffers, temporaries := b.perSum()
	b.Room, b.Sums, b.Entries, b.Floor, b.Workspace = room, sums, entries, 0, room
	if b.ResidentVertices > 0 {
		b.Floor = ((b.Limits(true).Base()+b.Vertices)*b.Row/ArenaAlignment + 1) * ArenaAlignment
	}
	if b.ResidentEdges > 0 {
		b.Workspace += b.pieces() + b.ResidentEdges
	}
	// One row of the features must fit, however many of its columns are filled.
	b.Arena = b.Floor + b.Workspace*b.Row + room*roomIndices + sums*buffers + entries*entryBuffers +
		b.Columns*nonzeroBuffers + ArenaAlignment*pieces
	b.Temporaries = sums*temporaries + entries*entryTemporaries + b.Columns*nonzeroTemporaries
	// A layer has a few vectors besides, and a sparse product needs two more of its weight.
	b.Total = 2*b.Weights + 32*8*b.Channels + 2*b.FirstWeight + b.Arena + b.Temporaries
	return b.Total
}

// Describe takes the hypergraph's sizes, for rows whose numbers have so many bytes.
func (b *Budget) Describe(g *incidence.Graph, size int) {
	b.Vertices, b.Edges, b.Incidences, b.Collapsed = g.NumV(), g.NumE(), g.Incidences(), 0
	if Collapses(g, b.Row/size, size) {
		b.Collapsed = b.Vertices * size
	}
}

// Divide shares the memory out, but sets no more aside than the hypergraph can use.
func (b *Budget) Divide() {
	b.ResidentVertices, b.ResidentEdges = 0, 0
	if b.Least = b.allot(leastRoom, leastSums, leastEntries); b.Memory < b.Least {
		return
	}
	if !b.OnHost {
		b.divideDevice()
		return
	}
	spare, rows := float64(b.Memory-b.Least), max(b.Vertices, b.Edges)
	buffers, temporaries := b.perSum()
	sums := leastSums + min(int(spare*forSums)/(buffers+temporaries), blockBytes/b.Row)
	entries := leastEntries + min(int(spare*forEntries)/(entryBuffers+entryTemporaries), blockBytes/4)
	room := (b.Memory - b.allot(0, sums, entries)) / (b.Row + roomIndices)
	b.allot(min(room, 3*rows+leastRoom), min(sums, rows+leastSums), min(entries, b.Incidences+leastEntries))
	// The processor needs no second buffers, and a plain layer at most two rows of temporaries,
	// so there twice the sums of a block fit.
	if b.Batch = b.Sums; b.Plain {
		b.Batch *= 2
	}
}

// Limits splits the room of a hop into both buffers, the cache and one unfinished sum.
func (b *Budget) Limits(toEdges bool) Limits {
	l, sources, room := Limits{Sums: b.Sums, Entries: b.Entries, Resident: b.ResidentEdges}, b.Edges, b.Room
	if toEdges {
		l.Resident, sources = b.ResidentVertices, b.Vertices
	}
	if b.OnHost {
		l.Buffer = max(min(room/buffersInRoom, blockBytes/b.Row, sources), 1)
		l.Cache = min(room-1-2*l.Buffer, sources)
		return l
	}
	if l.Resident > 0 {
		l.Pieces = b.pieces()
	}
	// Hyperedge rows and open sums take less memory than the rows that a layer goes on with.
	if !toEdges {
		l.Open = l.Sums
	} else if l.Sums *= 2; l.Resident > 0 {
		room = leastRoom
	}
	if l.Buffer = room / buffersInDeviceRoom; b.ResidentVertices > 0 && l.Resident > sources/edgesPerRoom {
		l.Buffer *= 2
	}
	l.Buffer = min(l.Buffer, deviceBlockBytes/b.Row+1)
	l.Cache = room - 1 - 2*l.Buffer
	return l
}

// scratch is the bytes of the arena that a sweep which sums nothing may take.
func (b *Budget) scratch() int { return b.Arena - b.Floor }

// projected is the bytes for a projected row in both buffers. A self term may need it both
// scaled and not.
func (b *Budget) projected() int {
	if b.SelfTerm {
		return 4 * b.Row
	}
	return 2 * b.Row
}

// DenseBatch is how many rows of dense features are projected at once. A row has so many bytes,
// and is first copied as unconverted ones if it is of another type.
func (b *Budget) DenseBatch(row, unconverted int) int {
	buffers := 4*row + b.projected() + 16 // there is room for the features' gradient too
	return min((b.scratch()-densePieces*ArenaAlignment)/buffers, b.Temporaries/(max(row, unconverted)+b.Row), max(b.Batch, b.Sums))
}

// SparseBatches cuts CSR features into the batches that are projected at once. It sets bounds,
// which is as long as offsets, to the rows between them, and returns the number of batches.
func (b *Budget) SparseBatches(offsets, bounds []int64) int {
	perRow, arena := b.projected()+32, b.scratch()-sparsePieces*ArenaAlignment
	// Each kind of memory keeps room for one full row, and the rows get half of the rest.
	rows := min((arena-b.Columns*nonzeroBuffers)/(2*perRow),
		(b.Temporaries-b.Columns*nonzeroTemporaries)/(2*sparseTemporaries*b.Row), b.Sums)
	nonzeros := min((arena-rows*perRow)/nonzeroBuffers, (b.Temporaries-rows*sparseTemporaries*b.Row)/nonzeroTemporaries)
	count, last := 0, len(offsets)-1
	bounds[0] = 0
	for begin, end := 0, 1; begin < last; begin, end = end, end+1 {
		for end < min(last, begin+rows) && int(offsets[end+1]-offsets[begin]) <= nonzeros {
			end++
		}
		count++
		bounds[count] = int64(end)
	}
	return count
}

// CollapsedBatch is how many rows of the collapsed matrix to send at once, or 0 if two hops are
// better. They share the workspace of the hops with all vertex rows, and both have two buffers.
func (b *Budget) CollapsedBatch(g *incidence.Graph, width, size int) int {
	n := g.NumV()
	fit := min((b.Workspace/2-n)*b.Row/max(n*size, 1), b.Sums)
	sendsNoRow := b.ResidentVertices+b.ResidentEdges == n+g.NumE()
	least := min(n, leastCollapsedBatch)
	if !b.OnHost {
		least = min(least, b.Sums) // the hops' blocks would be no larger
	}
	if sendsNoRow || fit < least || !Collapses(g, width, size) {
		return 0
	}
	return fit
}

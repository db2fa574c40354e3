package stream

// What stays on a GPU is chosen by the transfers that a byte saves in a training step. A row that
// the hops sum would be written and read in each layer, both ways. A schedule would be read in
// each layer, both ways. Features and activations would cross the bus only twice.
const (
	// Each block costs the host about as long as ten megabytes take on the bus. So blocks get up to
	// forBlocks of a small budget, until they have one part in blocksInRows of what the summed rows
	// would take, and then one part in blocksInMemory of the budget.
	forBlocks                    = 0.35
	blocksInRows, blocksInMemory = 12, 8
	// Beyond so many bytes of rows, a block's cost no longer shows.
	deviceBlockBytes = 64 << 20
	// Each buffer gets one part in so many of the room. That is twice as much where the most read
	// rows are resident, as few of the others are read again.
	buffersInDeviceRoom = 8
	// The room gets one row for so many that are not resident. With less, each row that it gave up
	// would cause more transfers than a resident one saves.
	verticesPerRoom, edgesPerRoom = 2, 4
	// The lists of a block have int32 offsets, and a workspace has int32 rows.
	mostEntries, mostRows = 1 << 28, 1 << 30
)

// pieces bounds Limits.Pieces. No resident row is in a piece twice for one incidence.
func (b *Budget) pieces() int { return b.Incidences / pieceRows }

// scheduleBytes is roughly what the schedules and scales of resident rows take.
func (b *Budget) scheduleBytes() int { return 8*b.Incidences + 12*b.Edges + 48*b.Vertices }

func (b *Budget) divideDevice() {
	spare, rows := b.Memory-b.Least, b.Vertices+b.Edges
	blocks := min(int(float64(spare)*forBlocks), max(rows*b.Row/blocksInRows, spare/blocksInMemory))
	buffers, temporaries := b.perSum()
	// The entries get what the vertices' sums need, up to half of a block's memory.
	perSum, perEntry := buffers+temporaries, entryBuffers+entryTemporaries
	degree := min(5*b.Incidences/(4*max(b.Vertices, 1))+1, perSum/perEntry)
	sums := min(blocks/(perSum+degree*perEntry), deviceBlockBytes/b.Row, max(b.Vertices, b.Edges/2))
	entries := min((blocks-sums*perSum)/perEntry, b.Incidences, mostEntries)
	sums, entries = sums+leastSums, entries+leastEntries

	free := min((b.Memory-b.allot(0, sums, entries))/(b.Row+roomIndices), mostRows)
	least := max(b.Vertices/verticesPerRoom, leastRoom)
	// Vertex rows are scattered and gathered by id, so they stay either all or not at all. They
	// come first: their hop is then free to finish the most read hyperedges last, where they stay.
	left := free - b.Vertices - b.pieces() - leastRoom - ArenaAlignment/b.Row - 1
	if left >= max(b.Edges/(2*edgesPerRoom), leastRoom) {
		b.ResidentVertices, free, least = b.Vertices, left, leastRoom
	}
	room := free
	switch left = free - b.pieces(); {
	case b.Collapsed > 0 && (left-least-b.Edges)*(b.Row+roomIndices) < b.scheduleBytes():
		// Until nothing at all need be sent, the memory is better spent on the collapsed matrix.
		batch := min(sums, b.Vertices/buffersInDeviceRoom+leastCollapsedBatch)
		room = min(free, max(2*(b.Vertices+batch*b.Collapsed/b.Row+1), least))
	case left > max(least, b.Edges/edgesPerRoom):
		b.ResidentEdges = min(b.Edges, left-least, (edgesPerRoom*left-b.Edges)/(edgesPerRoom-1))
		if room = left - b.ResidentEdges; b.ResidentEdges == b.Edges {
			room = least
		}
	}
	b.Spare = b.Memory - b.allot(room, sums, entries)
	// With no hop, one more matrix comes in buffers.
	b.Batch = min(sums, (b.scratch()-pieces*ArenaAlignment)/(buffers+2*b.Row))
}

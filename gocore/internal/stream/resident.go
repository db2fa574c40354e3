package stream

// pieceRows is how many resident rows of a long sum are added up ahead of it. Otherwise each
// longestPiece of them would end a block, and a block costs the host far more than the device.
const pieceRows = 1024

func (b *builder) pieceSize() int { return min(pieceRows, b.Entries) }

// sumPieces writes the blocks that leave the pieces of all long sums in the workspace.
func (b *builder) sumPieces(place int) {
	b.pieces = map[int32][]int32{}
	var pieces [][]int32
	size, first := b.pieceSize(), int32(1+b.Cache)
	for sum := range int32(b.split.resident.Rows()) {
		for rows := b.split.resident.Row(int(sum)); len(rows) >= size && len(pieces) < b.Pieces; rows = rows[size:] {
			b.pieces[sum], pieces = append(b.pieces[sum], ^(first+int32(len(pieces)))), append(pieces, rows[:size])
		}
	}
	if len(pieces) > 0 && len(b.offsets) > 1 {
		b.end(place)
	}
	for len(pieces) > 0 {
		count := min(len(pieces), b.Sums, b.Entries/size)
		index := make([]int32, 2*count+1+count*size)
		for i, piece := range pieces[:count] {
			index[i+1], index[len(index)-count+i] = int32((i+1)*size), first+int32(i)
			for k, row := range piece {
				index[count+1+i*size+k] = int32(2*b.Buffer) + b.resident(row)
			}
		}
		b.write(Block{Open: int64(count), Entries: int64(count * size)}, index)
		pieces, first = pieces[count:], first+int32(count)
	}
}

// readResident adds a sum's resident rows to it. It is at the given place in the order.
func (b *builder) readResident(sum int32, place int) {
	pieces, makeRoom := b.pieces[sum], func() {
		if !b.hasRoom(0) {
			b.end(place)
		}
	}
	for _, piece := range pieces {
		makeRoom()
		b.entries = append(b.entries, piece)
	}
	for _, row := range b.split.resident.Row(int(sum))[len(pieces)*b.pieceSize():] {
		makeRoom()
		b.entries = append(b.entries, ^b.resident(row))
	}
}

// resident counts a read of a resident row, and returns its row after the buffers.
func (b *builder) resident(row int32) int32 {
	if block := int32(len(b.Blocks) + 1); b.seen[row] != block {
		b.seen[row], b.found = block, b.found+1
	}
	return int32(b.Base()-2*b.Buffer) + row
}

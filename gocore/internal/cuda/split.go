package cuda

// Split is CSR rows, with what a kernel needs to cut the long ones. kernels/spans.h explains it.
// The lists are int32, and are not checked.
type Split struct {
	Offsets, Places, Owners Address
	// Pieces is the entries over Piece, rounded up, or 0 to cut no row. Scratch has a row for each.
	Piece, Pieces int
	Scratch       Scratch
}

type splitArguments struct {
	offsets, places, owners                          Address
	rows, piece, pieces, pieceBlocks, longRow, joins uint32
}

// PiecesOf is the Pieces of so many entries, of which one row has at most `longest`.
func PiecesOf(entries, longest, piece int) int {
	if longest <= 2*piece {
		return 0
	}
	return ceilDiv(entries, piece)
}

// eachLaunch calls run for the rows and the pieces, and again if there may be pieces to join.
func (s Stream) eachLaunch(split Split, rows, width int, run func(a splitArguments, blocks, sharedBytes int) error) error {
	if err := split.Scratch.holds(split.Pieces * width); err != nil {
		return err
	}
	// There is a block for each multiprocessor even where few would do, so that none has much of one row.
	groups := groupsFor(width)
	blocks := max(ceilDiv(split.Pieces, groups), min(split.Pieces, s.Processors))
	a := splitArguments{
		split.Offsets, split.Places, split.Owners,
		uint32(rows), uint32(split.Piece), uint32(split.Pieces), uint32(blocks), uint32(s.longRow), 0,
	}
	// A block joins slices in a quad for each thread, and has a Work for each group.
	shared := (threads + groups) * quadBytes
	if err := run(a, blocks+ceilDiv(rows, groups), shared); err != nil {
		return err
	}
	a.joins, a.longRow = 1, min(a.longRow, 2*a.piece)
	return run(a, blocks, shared)
}

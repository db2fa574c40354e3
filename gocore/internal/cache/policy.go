package cache

import "math"

// Policy ranks the rows that compete for the slots.
type Policy int

const (
	// NextUse keeps the rows that are read soonest. That is Belady's rule, which
	// a schedule can follow because it knows every read ahead.
	NextUse Policy = iota
	// Hyperdegree is the RHGNN paper's rule: after the rows that the next block
	// shares, keep those of the highest degree, less the reads seen so far.
	Hyperdegree
)

// Never is the key of a row that is not read again.
const Never = math.MaxInt64

// Outlook is what lies ahead of a row that has just been read.
type Outlook struct {
	// Next is the place in the order of the next sum that reads it.
	Next int32
	// Left is the number of reads to come.
	Left int32
}

// Key ranks a row. The next block is expected to end at the place horizon.
func (p Policy) Key(o Outlook, horizon int) int64 {
	switch {
	case o.Left == 0:
		return Never
	case p == NextUse || int(o.Next) <= horizon:
		return int64(o.Next)
	}
	return 1<<32 - int64(o.Left)
}

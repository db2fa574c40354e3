package stream

import "rhgnn/gocore/internal/incidence"

// split is a hop whose longest sums stay open on the device from start to end. Each
// takes one row of the cache, and adds its rows whenever they first arrive, so it
// never has one sent again.
type split struct {
	Hop                    // the other sums; the standing ones are empty here
	resident incidence.CSR // sum → its resident rows, which are in none of the other lists
	standing []int32       // the sums
	feeds    incidence.CSR // row → the places in standing of the sums that read it
}

// withResident takes the given rows out of the hop, and numbers them by their place in that list.
func withResident(h Hop, resident []int32) split {
	rows, sums := h.Readers.Rows(), h.Sums.Rows()
	s := split{Hop: h, resident: incidence.CSR{Ptr: make([]int, sums+1)}, feeds: incidence.CSR{Ptr: make([]int, rows+1)}}
	if len(resident) == 0 {
		return s
	}
	places, reads := make([]int32, rows), 0 // the places count from 1
	for i, row := range resident {
		places[row], reads = int32(i+1), reads+h.Readers.Len(int(row))
	}
	s.Sums, s.resident = incidence.NewCSR(sums, len(h.Sums.Idx)-reads), incidence.NewCSR(sums, reads)
	for sum := range sums {
		for _, row := range h.Sums.Row(sum) {
			if place := places[row]; place > 0 {
				s.resident.Idx = append(s.resident.Idx, place-1)
			} else {
				s.Sums.Idx = append(s.Sums.Idx, row)
			}
		}
		s.Sums.EndRow()
		s.resident.EndRow()
	}
	s.Readers = s.Sums.Transpose(rows)
	return s
}

// withStanding makes up to count sums standing.
func (s split) withStanding(count int, limits Limits) split {
	h, rows := s.Hop, s.Readers.Rows()
	if count == 0 {
		return s
	}
	longest := longestFirst(h.Sums)
	// All that a row feeds must fit in one block, with room to spare.
	most := min(limits.Sums/2, (limits.Entries-2)/4)
	members, fed, isStanding := incidence.NewCSR(count, 0), make([]int, rows), make([]bool, len(longest))
	for _, sum := range longest {
		row, fits := h.Sums.Row(int(sum)), true
		if len(s.standing) == count || len(row) == 0 {
			break
		}
		for _, r := range row {
			fed[r]++
			fits = fits && fed[r] <= most
		}
		if !fits {
			for _, r := range row {
				fed[r]--
			}
			continue
		}
		s.standing, members.Idx, isStanding[sum] = append(s.standing, sum), append(members.Idx, row...), true
		members.EndRow()
	}
	s.Sums = incidence.NewCSR(len(longest), len(h.Sums.Idx)-len(members.Idx))
	for sum := range longest {
		if !isStanding[sum] {
			s.Sums.Idx = append(s.Sums.Idx, h.Sums.Row(sum)...)
		}
		s.Sums.EndRow()
	}
	s.Readers, s.feeds = s.Sums.Transpose(rows), members.Transpose(rows)
	return s
}

// others drops the standing sums from an order of all sums. It puts the empty ones
// first, where a pass that has no use for them can skip their blocks.
func (s split) others(order []int32) []int32 {
	isStanding := make([]bool, len(order))
	for _, sum := range s.standing {
		isStanding[sum] = true
	}
	others := make([]int32, 0, len(order))
	for _, empty := range []bool{true, false} {
		for _, sum := range order {
			if !isStanding[sum] && s.isEmpty(sum) == empty {
				others = append(others, sum)
			}
		}
	}
	return others
}

func (s split) isEmpty(sum int32) bool { return s.Sums.Len(int(sum))+s.resident.Len(int(sum)) == 0 }

package shard

import (
	"math"
	"math/bits"
	"slices"
	"sort"
)

// Pair is an incidence: its vertex, and its hyperedge.
type Pair = [2]int

// Read lists the incidences of the vertices from first to end, and counts them by cluster.
// The arrays may come from files, so it returns the name of one that is damaged, or "".
// Ids has the number that each vertex had before it was arranged.
func (l Arrangement) Read(ids []int32, first, end int, pairs []Pair, clusters []int) (damaged string) {
	ptr := l.Rows.Ptr
	for v := first; v < end; v++ {
		if ids[v] < 0 || int(ids[v]) >= len(ids) {
			return "vertices"
		}
		if ptr[v] > ptr[v+1] {
			return "indptr"
		}
	}
	if ptr[first] < 0 || ptr[end] > len(l.Rows.Idx) {
		return "indptr"
	}
	for v := first; v < end; v++ {
		for i := ptr[v]; i < ptr[v+1]; i++ {
			e := int(l.Rows.Idx[i])
			if e < 0 || e >= l.NumE {
				return "hyperedges"
			}
			pairs[i-ptr[first]] = Pair{v, e}
			clusters[e*Clusters/l.NumE]++
		}
	}
	return ""
}

// Group copies the pairs into grouped, by the part of their hyperedge's cluster and otherwise
// in their order. It counts each part's pairs in sizes, which starts at zero.
func Group(pairs []Pair, numE int, parts []int32, grouped []Pair, sizes []int) {
	for _, pair := range pairs {
		sizes[parts[pair[1]*Clusters/numE]]++
	}
	next := starts(sizes)
	for _, pair := range pairs {
		k := parts[pair[1]*Clusters/numE]
		grouped[next[k]] = pair
		next[k]++
	}
}

// Blocks is the number of blocks in which cut hyperedges travel, if a rank has so many of them
// and of vertices on average. Each block takes a pass over the vertices, so there are only enough
// to keep a block from outnumbering them. One of under 2048 rows is not worth its messages.
func Blocks(cut, vertices float64) int {
	return int(min(cut/2048+1, max(1, math.Ceil(cut/max(vertices, 1))), 16))
}

// Order sorts a rank's hyperedges into groups, and rewrites the pairs' places to match. Group 0
// is the whole ones. Then each block has a group of those that this rank owns, and one for each
// rank's others. Sizes, which starts at zero, counts each group, and has 1 + blocks·(1 + r).
func Order(pairs []Pair, edges, owners []int, numE, rank, r int, sizes []int) {
	blocks, groups := (len(sizes)-1)/(1+r), make([]int, len(edges))
	for i, e := range edges {
		if owners[i] >= 0 {
			if groups[i] = 1 + e*Clusters/numE%blocks*(1+r); owners[i] != rank {
				groups[i] += 1 + owners[i]
			}
		}
		sizes[groups[i]]++
	}
	// Within a group the hyperedges ascend.
	_, rankOf := distinct(slices.Clone(edges))
	ascending, next, old := make([]int, len(edges)), starts(sizes), slices.Clone(edges)
	for i, e := range old {
		ascending[rankOf(e)] = i
	}
	places := make([]int, len(edges))
	for _, i := range ascending {
		places[i], edges[next[groups[i]]] = next[groups[i]], old[i]
		next[groups[i]]++
	}
	for i, pair := range pairs {
		pairs[i][1] = places[pair[1]]
	}
}

// NumberRows rewrites each id as a row of rank k, which owns those from bounds[k] to bounds[k+1].
// Its own rows come first, and then its copies of the others'. Those are listed in copies, which has
// room for all the ids, in ascending order. ByOwner counts each rank's.
func NumberRows(ids, bounds []int, k int, copies, byOwner []int) {
	first, end := bounds[k], bounds[k+1]
	copies = copies[:0]
	for _, id := range ids {
		if id < first || id >= end {
			copies = append(copies, id)
		}
	}
	copies, place := distinct(copies)
	for rank := range byOwner {
		byOwner[rank] = sort.SearchInts(copies, bounds[rank+1]) - sort.SearchInts(copies, bounds[rank])
	}
	for i, id := range ids {
		if ids[i] = id - first; id < first || id >= end {
			ids[i] = end - first + place(id)
		}
	}
}

// NumberEdges rewrites each pair's hyperedge as a place in edges, which has room for all the pairs.
// It groups them by the rank that picks their owners. ByJudge, which starts at zero, counts each group.
func NumberEdges(pairs []Pair, edges, byJudge []int) {
	for i, pair := range pairs {
		edges[i] = pair[1]
	}
	edges, place := distinct(edges)
	r := len(byJudge)
	for _, e := range edges {
		byJudge[e%r]++
	}
	ascending, next, places := slices.Clone(edges), starts(byJudge), make([]int, len(edges))
	for i, e := range ascending {
		places[i], edges[next[e%r]] = next[e%r], e
		next[e%r]++
	}
	for i, pair := range pairs {
		pairs[i][1] = places[place(pair[1])]
	}
}

// distinct sorts the ids and drops their repeats, in place. It also returns a function that
// gives an id's place among them. That takes two bits for each id up to the largest.
func distinct(ids []int) ([]int, func(int) int) {
	if len(ids) == 0 {
		return ids, nil
	}
	present := make([]uint64, slices.Max(ids)/64+1)
	for _, id := range ids {
		present[id/64] |= 1 << (id % 64)
	}
	ids, before := ids[:0], make([]int, len(present))
	for w, word := range present {
		for before[w] = len(ids); word != 0; word &= word - 1 {
			ids = append(ids, 64*w+bits.TrailingZeros64(word))
		}
	}
	return ids, func(id int) int { return before[id/64] + bits.OnesCount64(present[id/64]&(1<<(id%64)-1)) }
}

func starts(sizes []int) []int {
	found := make([]int, len(sizes))
	for k := 1; k < len(sizes); k++ {
		found[k] = found[k-1] + sizes[k-1]
	}
	return found
}

// PickOwners replaces each hyperedge that a rank reported by the rank that adds up its partial
// sums, or by -1 if no other rank touches it. Counts has the number that each rank reported.
//
// No rank knows all hyperedges. So those that touch hyperedge e report it to rank e mod r, which
// picks the (e mod n)-th of the n that did.
func PickOwners(reported, counts []int) {
	edges, place := distinct(slices.Clone(reported))
	touching, seen, owners := make([]int32, len(edges)), make([]int32, len(edges)), make([]int, len(edges))
	for _, e := range reported {
		touching[place(e)]++
	}
	for rank, first := range starts(counts) {
		for _, e := range reported[first:][:counts[rank]] {
			i := place(e)
			if touching[i] == 1 {
				owners[i] = -1
			} else if seen[i] == int32(e)%touching[i] {
				owners[i] = rank
			}
			seen[i]++
		}
	}
	for i, e := range reported {
		reported[i] = owners[place(e)]
	}
}

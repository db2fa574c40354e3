// Package negative draws sets of vertices that are not hyperedges, for hyperedge
// prediction. Two vertices are neighbours if they share a hyperedge. The graph of
// neighbours is quadratic in the hyperedges' sizes, and is never built.
package negative

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"rhgnn/gocore/internal/incidence"
	"rhgnn/gocore/internal/memory"
)

// Method is a kind of negative.
type Method int

// The methods.
//
//rhgnn:abi Negatives
const (
	Sized  Method = iota // any vertices
	Motif                // a connected set
	Clique               // a pattern with one member replaced by a neighbour of all the others
	Degree               // a pattern with each member replaced by a patterns' member of like degree
)

// The bounds of the searches.
const (
	sizedAttempts    = 1 << 14 // sets for one negative
	attempts         = 64      // sets of another kind for one negative
	stepsPerMember   = 16      // neighbours drawn for each vertex of a motif
	cliqueCandidates = 16      // neighbours drawn for one replacement
	peerCandidates   = 16      // peers drawn for one member
)

type sampler struct {
	graph  *incidence.Graph
	random *rand.Rand
	// known holds the hash of each hyperedge. A collision only rejects a good set.
	known  map[uint64]struct{}
	bySize map[int][][]int32 // the patterns, for Clique
	peers  peers             // for Degree
	set    []int32           // the set being drawn
	inSet  []bool
}

// Draw writes a set of the same size for each pattern, where out is laid out as
// the patterns' indices are. Neither a pattern nor a hyperedge of g may repeat a
// vertex. It returns how many sets are Sized for want of one of the method's kind.
// Only Degree reads degrees, which has one for each vertex.
func Draw(g *incidence.Graph, indptr, indices, degrees, out []int32, method Method, seed uint64) (standIns int, err error) {
	if err := incidence.Check(g.NumV(), indptr, indices); err != nil {
		return 0, err
	}
	memory.Need("drawing negatives", 13*g.NumV()+40*g.NumE()+64*len(indptr)+8*len(indices))
	s := sampler{
		graph: g, random: rand.New(rand.NewPCG(seed, 0)), inSet: make([]bool, g.NumV()),
		known: make(map[uint64]struct{}, g.NumE()), bySize: map[int][][]int32{},
	}
	if method == Degree {
		if len(degrees) != g.NumV() {
			return 0, fmt.Errorf("there are %d degrees for %d vertices", len(degrees), g.NumV())
		}
		s.peers = groupByDegree(indices, degrees)
	}
	for e := range g.NumE() {
		s.known[hash(g.Edges.Row(e))] = struct{}{}
	}
	for p := range len(indptr) - 1 {
		pattern := indices[indptr[p]:indptr[p+1]]
		if len(pattern) < 2 || len(pattern) > g.NumV() {
			return 0, fmt.Errorf("a negative cannot have %d of %d vertices", len(pattern), g.NumV())
		}
		if method == Clique {
			s.bySize[len(pattern)] = append(s.bySize[len(pattern)], pattern)
		}
	}
	for p := range len(indptr) - 1 {
		pattern := indices[indptr[p]:indptr[p+1]]
		if !s.find(pattern, method) {
			if standIns++; method == Sized || !s.find(pattern, Sized) {
				return 0, fmt.Errorf("nearly every set of %d among the %d vertices is a hyperedge, so there "+
					"are no negatives of that size. Remove those hyperedges", len(pattern), g.NumV())
			}
		}
		copy(out[indptr[p]:], s.set)
	}
	return standIns, nil
}

// find tries to leave a negative in s.set.
func (s *sampler) find(pattern []int32, method Method) bool {
	limit := attempts
	if method == Sized {
		limit = sizedAttempts
	}
	for range limit {
		for _, v := range s.set {
			s.inSet[v] = false
		}
		s.set = s.set[:0]
		switch method {
		case Sized:
			s.sized(len(pattern))
		case Motif:
			s.motif(len(pattern))
		case Degree:
			s.degree(pattern)
		case Clique:
			s.clique(pattern)
			pattern = pick(s.random, s.bySize[len(pattern)])
		}
		if _, isHyperedge := s.known[hash(s.set)]; len(s.set) == len(pattern) && !isHyperedge {
			return true
		}
	}
	return false
}

// sized is Floyd's algorithm.
func (s *sampler) sized(size int) {
	for last := s.graph.NumV() - size; last < s.graph.NumV(); last++ {
		if !s.add(int32(s.random.IntN(last + 1))) {
			s.add(int32(last))
		}
	}
}

// motif starts at a random incidence. The set stays short if it finds too few neighbours.
func (s *sampler) motif(size int) {
	if s.graph.Incidences() == 0 {
		return
	}
	s.add(pick(s.random, s.graph.Edges.Idx))
	for step := 0; step < stepsPerMember*size && len(s.set) < size; step++ {
		s.add(s.neighbour(pick(s.random, s.set)))
	}
}

// clique leaves the set one short if it finds no replacement.
func (s *sampler) clique(pattern []int32) {
	leaving := pick(s.random, pattern)
	for _, v := range pattern {
		if v != leaving {
			s.add(v)
		}
	}
	degree := func(v int32) int { return s.graph.Vertices.Len(int(v)) }
	rarest := slices.MinFunc(s.set, func(u, v int32) int { return degree(u) - degree(v) })
	if degree(rarest) == 0 {
		return
	}
	for range cliqueCandidates {
		v := s.neighbour(rarest)
		isApart := func(u int32) bool { return !s.areNeighbours(u, v) }
		if v != leaving && !s.inSet[v] && !slices.ContainsFunc(s.set, isApart) {
			s.add(v)
			return
		}
	}
}

// degree takes the first free peer where its draws find none. One is always free, as
// the pattern's own members are among the peers.
func (s *sampler) degree(pattern []int32) {
	for _, v := range pattern {
		found := false
		for range peerCandidates {
			if found = s.add(pick(s.random, s.peers.of(v))); found {
				break
			}
		}
		if !found && !s.add(v) && !slices.ContainsFunc(s.peers.of(v), s.add) {
			return
		}
	}
}

// add reports whether v is new to the set.
func (s *sampler) add(v int32) bool {
	if s.inSet[v] {
		return false
	}
	s.inSet[v], s.set = true, append(s.set, v)
	return true
}

// neighbour is a random member, which may be v, of a random hyperedge of v's.
func (s *sampler) neighbour(v int32) int32 {
	e := pick(s.random, s.graph.Vertices.Row(int(v)))
	return pick(s.random, s.graph.Edges.Row(int(e)))
}

func (s *sampler) areNeighbours(u, v int32) bool {
	few, many := s.graph.Vertices.Row(int(u)), s.graph.Vertices.Row(int(v))
	if len(few) > len(many) {
		few, many = many, few
	}
	return slices.ContainsFunc(few, func(e int32) bool {
		_, found := slices.BinarySearch(many, e)
		return found
	})
}

func pick[T any](random *rand.Rand, list []T) T { return list[random.IntN(len(list))] }

// hash does not depend on the order of the set.
func hash(set []int32) (sum uint64) {
	for _, v := range set {
		bits := uint64(v) + 1
		for range 3 {
			bits *= 0x9E3779B97F4A7C15
			bits ^= bits >> 32
		}
		sum += bits
	}
	return sum
}

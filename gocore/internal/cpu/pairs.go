package cpu

import (
	"errors"
	"sync"

	"rhgnn/gocore/internal/incidence"
)

// Pairs is incidences in any order: pair k sends row Sources[k] to row Targets[k]. The kernels here
// read them as they are, for a structure that is used too few times to be worth sorting.
type Pairs struct{ Sources, Targets []int32 }

var errPair = errors.New("a pair names a row that does not exist")

func (p Pairs) check(senders, receivers int) error {
	// An id is in range if the sign bit is set in its difference from the size, and not in itself.
	inside, targets := int32(-1), p.Targets[:len(p.Sources)]
	for k, source := range p.Sources {
		inside &= (source - int32(senders)) &^ source & (targets[k] - int32(receivers)) &^ targets[k]
	}
	if inside >= 0 {
		return errPair
	}
	return nil
}

// pairsAhead is how many entries before their turn the rows are prefetched.
const pairsAhead = 8

// stretch is some pairs, and the place of each among all. The lists have room for a prefetch.
type stretch struct {
	sources, targets, places [entriesPerTask + pairsAhead]int32
}

var stretches = sync.Pool{New: func() any { return new(stretch) }}

// pick fills the stretch with those of the pairs from first on whose targets lie in lo..hi, and
// returns their number. Which those are is unpredictable, so it does not branch on that.
func (s *stretch) pick(p Pairs, first, lo, hi int) (n int) {
	last := min(first+entriesPerTask, len(p.Targets))
	sources := p.Sources[first:last]
	for i, target := range p.Targets[first:last] {
		s.sources[n], s.targets[n], s.places[n] = sources[i], target, int32(first+i)
		n += int((uint64(uint32(target)-uint32(lo)) - uint64(hi-lo)) >> 63)
	}
	return n
}

// pairSumGo adds some columns of each pair's sender, times its factor, to its receiver's.
// The lists go on for pairsAhead entries after the factors end.
func pairSumGo[T Float](p Pairs, factors []T, first, width int, x, out Matrix[T]) {
	for k, factor := range factors {
		addScaled(out.Row(int(p.Targets[k]))[first:], factor, x.Row(int(p.Sources[k]))[first:][:width])
	}
}

// PairSum is SegmentSum for pairs, whose weights may have no data, for all ones. Each thread reads
// all the pairs and owns some receivers, so every sum runs in the order of the pairs.
func PairSum[T Float](m Machine, p Pairs, weights, x, out Matrix[T]) error {
	if err := p.check(x.Rows, out.Rows); err != nil || x.Cols == 0 {
		return err
	}
	add, columns := headKernelsOf[T](m.ISA).pairs, x.Cols/weights.Cols
	team := m.For((len(p.Targets) + out.Rows) * x.Cols / 4)
	parts := min(team.Size(), ceilDiv(x.Cols, 8))
	team.Each(parts, func(_, part int) {
		lo, hi := part*out.Rows/parts, (part+1)*out.Rows/parts
		clear(out.Data[lo*x.Cols : hi*x.Cols])
		s := stretches.Get().(*stretch)
		defer stretches.Put(s)
		factors := make([]T, min(entriesPerTask, len(p.Targets)))
		for k := range factors {
			factors[k] = 1
		}
		for first := 0; first < len(p.Targets); first += entriesPerTask {
			if last := first + entriesPerTask; parts == 1 && weights.Cols == 1 && last+pairsAhead <= len(p.Targets) {
				// There is nothing to pick, so the lists serve as they are.
				own := factors
				if weights.Data != nil {
					own = weights.Data[first:last]
				}
				add(Pairs{p.Sources[first:], p.Targets[first:]}, own, 0, columns, x, out)
				continue
			}
			n := s.pick(p, first, lo, hi)
			for head := 0; head < weights.Cols && n > 0; head++ {
				if weights.Data != nil {
					for k, place := range s.places[:n] {
						factors[k] = weights.Data[int(place)*weights.Cols+head]
					}
				}
				add(Pairs{s.sources[:], s.targets[:]}, factors[:n], head*columns, columns, x, out)
			}
		}
	})
	return nil
}

// PairProducts is PairDots for pairs.
func PairProducts[T Float](m Machine, p Pairs, senders, receivers, out Matrix[T]) error {
	if err := p.check(senders.Rows, receivers.Rows); err != nil || senders.Cols == 0 {
		clear(out.Data)
		return err
	}
	dots := headKernelsOf[T](m.ISA).dots
	m.For(len(p.Targets)*max(senders.Cols, 16)/4).Each(ceilDiv(len(p.Targets), entriesPerTask), func(_, task int) {
		s := stretches.Get().(*stretch)
		defer stretches.Put(s)
		n := s.pick(p, task*entriesPerTask, 0, receivers.Rows)
		dots(Hop{incidence.CSR{Idx: s.sources[:n]}, s.places[:n]}, 0, s.targets[:n], receivers, senders, out)
	})
	return nil
}

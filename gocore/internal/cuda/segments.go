package cuda

import (
	"errors"
	"fmt"
)

// In this file, lists are int32 and are not checked. An incidence's place is its row in
// each matrix that has one for every incidence.

// HopLists is a hop's CSR arrays. Its owners are the receivers at the places.
type HopLists struct {
	Split
	Senders Address
}

// Pairs is the sender and the receiver at each of so many places.
type Pairs struct {
	Senders, Receivers Address
	Count              int
}

// Heads divides a matrix's columns evenly. Weights has a float32 for each place and head,
// and Chosen a mask's words for each place. Either may be 0. What is not chosen is skipped
// or, if Strict, multiplied by 0.
type Heads struct {
	Count           int
	Weights, Chosen Address
	Strict          bool
}

func (h Heads) divide(width int) error {
	if h.Count < 1 || width%h.Count != 0 {
		return fmt.Errorf("%d columns cannot be divided into %d heads", width, h.Count)
	}
	return nil
}

type segmentsArguments struct {
	split                                             splitArguments
	senders, in, weights, best, chosen, out, scratch  Address
	sign                                              float32
	width, heads, lanes, format, outFormat, strict, _ uint32
}

func (s Stream) reduce(k kernel, hop HopLists, x, out Matrix, h Heads, sign float32, best Address) error {
	if err := errors.Join(x.fits(x.Rows, x.Cols), out.fits(out.Rows, x.Cols), h.divide(x.Cols)); err != nil {
		return err
	}
	if k != kernelSegmentSum && out.Type != Float32 {
		return fmt.Errorf("%s writes only float32", kernelNames[k])
	}
	lanes, format := lanesFor(x.Cols), x.format(out.Address, best)
	a := segmentsArguments{
		senders: hop.Senders, in: x.Address, weights: h.Weights, best: best, chosen: h.Chosen, out: out.Address, scratch: hop.Scratch.Address,
		sign: sign, width: uint32(x.Cols), heads: uint32(h.Count), lanes: uint32(lanes),
		format: format, outFormat: format&whole | uint32(out.Type), strict: flag(h.Strict),
	}
	return s.eachLaunch(hop.Split, out.Rows, x.Cols, func(cut splitArguments, blocks, shared int) error {
		if a.split = cut; cut.joins != 0 {
			a.in, a.format = a.scratch, format&whole
		}
		k := k
		if a.format&^whole != uint32(Float32) {
			k += kernelSegmentSumHalves - kernelSegmentSum
		}
		return launch(s, k, blocks, tiles(x.Cols, lanes), shared, a)
	})
}

// SegmentSum is cpu.SegmentSum or cpu.ChosenSum.
func (s Stream) SegmentSum(hop HopLists, x, out Matrix, h Heads) error {
	return s.reduce(kernelSegmentSum, hop, x, out, h, 1, 0)
}

type chooseArguments struct {
	sender, receiver, in, weights, best, chosen        Address
	incidences, width, heads, lanes, format, onlyFirst uint32
}

// SegmentMax is cpu.SegmentMax with a float32 result, and fills h.Chosen unless that is 0. Only the first of
// equal messages is chosen if firsts is not 0, but is room for another matrix like out.
func (s Stream) SegmentMax(hop HopLists, pairs Pairs, x, out Matrix, h Heads, sign float32, firsts Address) error {
	err, best := s.reduce(kernelSegmentMax, hop, x, out, h, sign, 0), out.Address
	if err == nil && firsts != 0 {
		out.Address = firsts
		err = s.reduce(kernelSegmentFirst, hop, x, out, h, sign, best)
	}
	if err != nil || h.Chosen == 0 {
		return err
	}
	lanes := lanesFor(x.Cols)
	return launch(s, kernelChoose, ceilDiv(pairs.Count, threads/lanes), tiles(x.Cols, lanes), 0, chooseArguments{
		pairs.Senders, pairs.Receivers, x.Address, h.Weights, out.Address, h.Chosen,
		uint32(pairs.Count), uint32(x.Cols), uint32(h.Count), uint32(lanes), x.format(out.Address), flag(firsts != 0),
	})
}

type dotsArguments struct {
	vertex, edge, vertices, edges, chosen, out      Address
	incidences, width, heads, lanes, format, strict uint32
}

// PairDots writes a float32 for each place and head: its sender's row times its receiver's.
func (s Stream) PairDots(pairs Pairs, senders, receivers Matrix, h Heads, out Address) error {
	width := senders.Cols
	if err := errors.Join(senders.fits(senders.Rows, width), receivers.fits(receivers.Rows, width), h.divide(width)); err != nil {
		return err
	}
	head := Matrix{senders.Address, senders.Rows, width / h.Count, senders.Type}
	// Eight lanes read a whole cache line, and need only three shuffles.
	lanes := min(lanesFor(head.Cols), 8)
	return launch(s, kernelDots, ceilDiv(pairs.Count, threads/lanes), 1, 0, dotsArguments{
		pairs.Senders, pairs.Receivers, senders.Address, receivers.Address, h.Chosen, out,
		uint32(pairs.Count), uint32(width), uint32(h.Count), uint32(lanes), head.format(receivers.Address), flag(h.Strict),
	})
}

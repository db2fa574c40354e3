package cuda

import (
	"fmt"

	"rhgnn/gocore/internal/cpu"
)

// Epilogue is cpu.Epilogue on a device, and draws the same. Bias and Factors are float32,
// Residual is of the output's type, and Vertices is int64. The zero Epilogue does nothing.
type Epilogue struct {
	Bias, Factors, Residual, Mask, Vertices Address
	ReLU                                    bool
	cpu.Dropout
	// StoredSeed, if not 0, is where the device holds the seed.
	StoredSeed  Address
	FirstColumn int
}

type seedArguments struct {
	value  uint64
	stored Address
}

type epilogueArguments struct {
	bias, factor, residual, mask, vertices Address
	seed                                   seedArguments
	scale                                  float32
	threshold, relu, firstColumn           uint32
}

func flag(set bool) uint32 {
	if set {
		return 1
	}
	return 0
}

func (e Epilogue) arguments() epilogueArguments {
	return epilogueArguments{
		e.Bias, e.Factors, e.Residual, e.Mask, e.Vertices, seedArguments{e.Seed, e.StoredSeed},
		float32(e.Scale()), e.Threshold(), flag(e.ReLU), uint32(e.FirstColumn),
	}
}

type activateArguments struct {
	epilogue                   epilogueArguments
	in, out                    Address
	rows, width, lanes, format uint32
}

// Activate sets out to the epilogue of x.
func (s Stream) Activate(x, out Matrix, e Epilogue) error {
	if err := out.fits(x.Rows, x.Cols); err != nil {
		return err
	}
	lanes := lanesFor(x.Cols)
	return launch(s, kernelActivate, ceilDiv(x.Rows, threads/lanes), tiles(x.Cols, lanes), 0, activateArguments{
		e.arguments(), x.Address, out.Address,
		uint32(x.Rows), uint32(x.Cols), uint32(lanes), x.format(out.Address, e.Bias, e.Residual),
	})
}

type dropEntriesArguments struct {
	row, column, in, out Address
	seed                 seedArguments
	scale                float32
	threshold, count, _  uint32
}

// DropEntries applies the epilogue's dropout to a sparse matrix's float32 values, as Activate would
// to the dense matrix. The receivers are its rows.
func (s Stream) DropEntries(pairs Pairs, values, out Address, e Epilogue) error {
	a := e.arguments()
	return launch(s, kernelDropEntries, ceilDiv(pairs.Count, threads), 1, 0, dropEntriesArguments{
		pairs.Receivers, pairs.Senders, values, out, a.seed, a.scale, a.threshold, uint32(pairs.Count), 0,
	})
}

type gateArguments struct {
	grad, out, mask, rank, factor, totals      Address
	scale                                      float32
	rows, width, parts, lanes, format, compact uint32
}

// gateParts bounds the blocks that share a gradient's rows. It is fixed, so that the
// bias's gradient is the same on every device.
//
//rhgnn:abi
const gateParts = 1024

// GateScratch is the scratch that Gate needs for the bias's gradient.
func GateScratch(rows, width int) int { return min(rows, gateParts) * width }

// Gate takes a gradient back through an epilogue that wrote e.Mask, or none. With
// lists, out gets the active vertices' rows: packed, or if it has room for all, in
// their places among zeros. biasGrad, if not 0, gets the float32 sum over all rows,
// and needs GateScratch. If only that is wanted, out's address is 0.
func (s Stream) Gate(grad, out Matrix, lists *Table, e Epilogue, biasGrad Address, scratch Scratch) error {
	rows, rank := grad.Rows, Address(0)
	if lists != nil {
		rows, rank = lists.In, lists.addresses[vertexRanks]
	}
	if err := grad.fits(rows, out.Cols); err != nil {
		return err
	}
	compact, width, lanes := out.Rows != grad.Rows, grad.Cols, lanesFor(grad.Cols)
	if compact && (lists == nil || out.Rows != lists.Out) {
		return fmt.Errorf("%d rows of %d are not the active vertices", out.Rows, grad.Rows)
	}
	parts := min(ceilDiv(grad.Rows, threads/lanes), gateParts)
	a := gateArguments{
		grad.Address, out.Address, e.Mask, rank, e.Factors, 0, float32(e.Scale()),
		uint32(grad.Rows), uint32(width), uint32(parts), uint32(lanes), grad.format(out.Address), flag(compact),
	}
	if biasGrad == 0 {
		return launch(s, kernelGate, parts, tiles(width, lanes), 0, a)
	}
	if err := scratch.holds(parts * width); err != nil {
		return err
	}
	a.totals = scratch.Address
	if err := launch(s, kernelGate, parts, tiles(width, lanes), threads*quadBytes, a); err != nil {
		return err
	}
	// The same kernel adds the parts up. Narrow tiles give it more groups to do so.
	totals := Matrix{scratch.Address, parts, width, Float32}
	lanes = min(lanes, 2)
	return launch(s, kernelGate, 1, tiles(width, lanes), threads*quadBytes, gateArguments{
		grad: totals.Address, totals: biasGrad, scale: 1,
		rows: uint32(parts), width: uint32(width), parts: 1, lanes: uint32(lanes), format: totals.format(),
	})
}

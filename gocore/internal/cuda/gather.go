package cuda

import (
	"errors"
	"fmt"
)

// The arrays of a plan's table.
const (
	planTasks = iota
	planPhases
	planRows
	planEntries
	planRuns
	planSteps
)

type stageArguments struct {
	tasks, phases, rows, entries, runs, steps Address
	lanes, sharedEnd, scratchEnd, _           uint32
}

type gatherArguments struct {
	stage                    stageArguments
	epilogue                 epilogueArguments
	in, out, scratch, inMask Address
	width, quads             uint32
}

// ScratchFor is the scratch that the table's rows of it take at this width.
func (t *Table) ScratchFor(width int) int { return 4 * t.Scratch * quads(width) }

// Gather sets out, which is of x's type, to the plan's map of x, passed through the
// epilogue.
func (s Stream) Gather(t *Table, x, out Matrix, scratch Scratch, e Epilogue) error {
	return s.gather(t, x, out, scratch, e.arguments(), 0)
}

// ReadsMask reports whether GatherGated is quicker than Gate and then Gather, for a float32 gradient
// whose rows the plan reads so many times each. A read of a mask moves a sector of 32 bytes.
func (t Tuning) ReadsMask(reads float64, width int) bool {
	return width%4 == 0 && 32*reads <= float64(t.maskedReads*lanesFor(width)*quadBytes)
}

// GatherGated is Gather of what Gate would make of the gradient, in one pass. If the epilogue has a
// mask, both matrices must be float32, with aligned quads.
func (s Stream) GatherGated(t *Table, grad, out Matrix, scratch Scratch, e Epilogue) error {
	if e.Mask != 0 && grad.format(out.Address) != uint32(Float32)|whole {
		return fmt.Errorf("a mask cannot be read beside %d columns of type %d at %#x", grad.Cols, grad.Type, grad.Address)
	}
	return s.gather(t, grad, out, scratch, epilogueArguments{scale: float32(e.Scale())}, e.Mask)
}

// gather makes one launch after another. The stream keeps their order.
func (s Stream) gather(t *Table, x, out Matrix, scratch Scratch, e epilogueArguments, inMask Address) error {
	err := errors.Join(x.fits(t.In, x.Cols), out.fits(t.Out, x.Cols), scratch.holds(t.ScratchFor(x.Cols)))
	isWhole, lanes, at := x.format(out.Address, e.bias, e.residual)&whole != 0, lanesFor(x.Cols), t.addresses
	for _, stage := range t.stages {
		if err != nil {
			break
		}
		k := kernelGather + gatherForms*kernel(x.Type)
		if inMask != 0 {
			k = kernelGatherMasked
		}
		switch {
		case stage.flat && isWhole:
			k += formFlatWhole
		case stage.flat:
			k += formFlat
		case isWhole && lanes == warp && s.byWarp == 1:
			k += formWarp
		case isWhole:
			k += formWhole
		default:
			k += formBroken
		}
		err = launch(s, k, stage.count, tiles(x.Cols, lanes), stage.shared*lanes*quadBytes, gatherArguments{
			stageArguments{
				at[planTasks] + Address(4*stage.first), at[planPhases], at[planRows], at[planEntries], at[planRuns], at[planSteps],
				uint32(lanes), uint32(t.sharedEnd), uint32(t.sharedEnd + t.Scratch), 0,
			},
			e, x.Address, out.Address, scratch.Address, inMask, uint32(x.Cols), uint32(quads(x.Cols)),
		})
	}
	return err
}

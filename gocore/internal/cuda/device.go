// Package cuda runs plans and the other aggregations on an NVIDIA GPU, through the
// driver, which it opens on demand. The caller owns all device memory, and copies
// tables to it. Every call only queues work on the caller's stream.
//
// Each struct that a launch passes mirrors the one of that name in kernels/.
package cuda

import (
	"errors"
	"fmt"
	"math"
	"unsafe"

	"rhgnn/kernels"
)

// What the driver's errors wrap.
var (
	ErrDriver = errors.New("the CUDA driver failed")
	ErrMemory = errors.New("CUDA ran out of memory")
	// ErrContext is a state that any user of the device may have left it in, such as a
	// faulted context or a broken capture. It says nothing about these kernels.
	ErrContext = errors.New("CUDA reported an error of earlier work")
)

const (
	// threads is the size of every block.
	threads = 256
	warp    = 32
	// mostShared is what a block may have on any device, without asking.
	mostShared = 48 << 10
)

type kernel int

// A lists kernel is the first of its kind plus the format of its input, and a gather kernel is the
// first of its type plus its form.
const (
	kernelMoveRows kernel = iota
	kernelActivate
	kernelGate
	kernelDots
	kernelScore
	kernelShares
	kernelSegmentSum
	kernelSegmentMax
	kernelSegmentFirst
	kernelSegmentNorms
	kernelSegmentSumHalves
	kernelSegmentMaxHalves
	kernelSegmentFirstHalves
	kernelChoose
	kernelCompare
	kernelCompareNonzeros
	kernelDropEntries
	kernelRedoProduct
	kernelLists
	kernelGather       = kernelLists + 2*whole
	kernelGatherMasked = kernelGather + 3*gatherForms
)

// The forms of a gather kernel. Those from formBroken on do not move whole quads, and read no mask.
const (
	formWhole kernel = iota
	formWarp
	formFlatWhole
	formBroken
	formFlat
	gatherForms
)

var kernelNames = [...]string{
	"move_rows",
	"activate", "gate", "dots", "score", "shares", "segment_sum", "segment_max", "segment_first", "segment_norms",
	"segment_sum_halves", "segment_max_halves", "segment_first_halves", "choose", "compare",
	"compare_nonzeros", "drop_entries", "redo_product",
	"lists_f32", "lists_f16", "lists_bf16", "", "lists_f32_whole", "lists_f16_whole", "lists_bf16_whole", "",
	"gather_f32_whole", "gather_f32_warp", "gather_f32_flat_whole", "gather_f32", "gather_f32_flat",
	"gather_f16_whole", "gather_f16_warp", "gather_f16_flat_whole", "gather_f16", "gather_f16_flat",
	"gather_bf16_whole", "gather_bf16_warp", "gather_bf16_flat_whole", "gather_bf16", "gather_bf16_flat",
	"gather_masked_whole", "gather_masked_warp", "gather_masked_flat_whole",
}

// Device is one GPU with the kernels loaded. It is safe for concurrent use.
type Device struct {
	// Version is the driver's, as 1000 × major + 10 × minor.
	Version    int
	Processors int
	Tuning
	driver    driver
	functions [len(kernelNames)]uintptr
}

// Open loads the driver at path, which may be a bare name, and compiles the kernels
// for the device of that ordinal.
func Open(path string, ordinal int) (d *Device, err error) {
	d = &Device{Tuning: DefaultTuning}
	d.Version, d.Processors, err = d.driver.open(path, ordinal, kernels.PTX)
	for k, name := range kernelNames {
		if err == nil && name != "" {
			d.functions[k], err = d.driver.find(name)
		}
	}
	if err != nil {
		return nil, err
	}
	return d, nil
}

// Stream is a queue of work on a device. Handle 0 is the default stream.
type Stream struct {
	*Device
	Handle uintptr
}

// launch queues a grid of so many parts of the rows, and so many tiles of the columns.
func launch[A any](s Stream, k kernel, parts, tiles, shared int, arguments A) error {
	const tilesInY = 1 << 15 // as in kernels/quad.h
	switch {
	case parts == 0 || tiles == 0:
		return nil
	case parts > math.MaxInt32 || shared > mostShared:
		return fmt.Errorf("%s needs %d blocks with %d bytes of shared memory, which is beyond CUDA's limits", kernelNames[k], parts, shared)
	}
	grid := [3]int{parts, min(tiles, tilesInY), ceilDiv(tiles, tilesInY)}
	err := s.driver.launch(s.Handle, s.functions[k], grid, shared, unsafe.Pointer(&arguments))
	if errors.Is(err, ErrDriver) {
		return fmt.Errorf("%w. Restart the program, and run `rhgnn doctor` if this happens again", err)
	}
	return err
}

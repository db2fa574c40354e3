// One stage of a plan, as gocore/internal/cuda/blocks.go lays it out.
#pragma once
#include "platform.h"

// `value` is a float's bits, or in a hop with weights the number of an incidence.
typedef struct ALIGNED(8) { u32 source, value; } Entry;
// A row's entries end where the next row's begin.
typedef struct ALIGNED(8) { u32 begin, target; } Row;

// The value of an entry that adds a piece of a cut row, and so has no incidence.
#define PIECE 0xFFFFFFFFu

// Block t runs the phases tasks[t] to tasks[t + 1] - 1, and phase f is the rows phases[f] to
// phases[f + 1] - 1. A source or target below shared_end is in the block's shared memory, and one
// below scratch_end in scratch. The rest, less scratch_end, are rows of the input or the output.
//
// A row of scratch is written by one block, and read only by later launches.
typedef struct {
    const u32 *tasks, *phases;
    const Row *rows;
    const Entry *entries;
    u32 count, lanes, shared_end, scratch_end;
} Stage;

// One stage of a plan, as gocore/internal/cuda/blocks.go lays it out.
#pragma once
#include "platform.h"

// `value` is a float's bits.
typedef struct ALIGNED(8) { u32 source, value; } Entry;

// A row's entries name rows of the input from `begin`, of scratch from `scratch`, and of the block's
// shared memory from `shared`. So no load has to choose its address space. They end where the next
// row's begin.
typedef struct ALIGNED(16) { u32 begin, scratch, shared, target; } Row;

// In a flat stage, a group's rows are one run of steps, so its loads stay in flight across their ends.
// A step adds a row of one of the three memories, or nothing. The last of each sum has its target.
enum { IN_INPUT, IN_SCRATCH, IN_SHARED, NOWHERE };
typedef struct ALIGNED(16) { u32 source, memory, value, target; } Step;
#define GOES_ON 0xFFFFFFFFu

// Block t runs the phases tasks[t] to tasks[t + 1] - 1, at least one, and phase f is the rows
// phases[f] to phases[f + 1] - 1. A target below shared_end is in shared memory, and one below
// scratch_end is, less shared_end, in scratch. The rest, less scratch_end, are rows of the output.
//
// In a flat stage, a phase counts runs instead, at most one for each group, and run r is the steps
// runs[r] to runs[r + 1] - 1.
//
// A row of scratch is written by one block, and read only by later launches.
typedef struct {
    const u32 *tasks, *phases;
    const Row *rows;
    const Entry *entries;
    const u32 *runs;
    const Step *steps;
    u32 lanes, shared_end, scratch_end;
} Stage;

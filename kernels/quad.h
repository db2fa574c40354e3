// A row belongs to a group of 1, 2, 4... or 32 lanes of one warp, each with four of its columns.
#pragma once
#include "platform.h"

typedef struct ALIGNED(16) { float at[4]; } Quad;
typedef struct ALIGNED(8) { u32 low, high; } Halves;

// A format is an element type, plus WHOLE if every quad is complete and may move in one access.
enum { F32, F16, BF16, TYPE = 3, WHOLE = 4 };

// A thread's place in the grid. Its x is the part of the rows, and its y and z number the tiles of
// 4 × lanes columns, of which the last may lie outside the matrix.
typedef struct {
    u32 part, group, groups, lane;
    u32 peers;  // the warp's mask of this group
    u32 column;
    int count;  // of the four columns, those inside the matrix; may be negative
} Place;

// A kernel that is short of registers calls this again after a loop, rather than keep the result.
INLINE Place locate(u32 lanes, u32 width) {
    const u32 thread = thread_index(), shift = __ffs(lanes) - 1;
    Place p;
    p.part = blockIdx.x;
    p.group = thread >> shift;
    p.groups = THREADS >> shift;
    p.lane = thread & (lanes - 1);
    p.peers = 0xFFFFFFFFu >> (32 - lanes) << (thread % 32 - p.lane);
    p.column = 4 * (((blockIdx.z << 15) + blockIdx.y) * lanes + p.lane);
    p.count = (int)width - (int)p.column;
    return p;
}

INLINE Quad zeros(void) {
    Quad q = {{0, 0, 0, 0}};
    return q;
}

// The loads that a lane has in flight. gocore/internal/cuda has the same number.
#define BATCH 4

INLINE Quad add(Quad sum, float weight, Quad x) {
    UNROLL for (int i = 0; i < 4; i++) sum.at[i] += weight * x.at[i];
    return sum;
}

// 0, but only once all of a batch's loads have arrived. To save registers the assembler may otherwise
// add each before it asks for the next. It cannot know that `size` is under 2^31.
INLINE u32 after_loads(const Quad *term, int count, u32 size) {
    u32 zero = size >> 31;
    UNROLL for (int i = 0; i < count; i++) zero &= __float_as_uint(term[i].at[0]);
    return zero;
}

// Reads a quad's bits. `widen` is a step of its own so that several loads can be in flight.
INLINE Quad fetch(u32 format, const void *matrix, u64 at, int count) {
    Quad q = zeros();
    if (format == (F32 | WHOLE)) {
        q = *(const Quad *)((const float *)matrix + at);
    } else if (format & WHOLE) {
        Halves h = *(const Halves *)((const u16 *)matrix + at);
        q.at[0] = __uint_as_float(h.low);
        q.at[1] = __uint_as_float(h.high);
    } else {
        UNROLL for (int i = 0; i < 4; i++) {
            if (i >= count) continue;
            q.at[i] = format == F32 ? ((const float *)matrix)[at + i]
                                    : __uint_as_float(((const u16 *)matrix)[at + i]);
        }
    }
    return q;
}

INLINE Quad widen(u32 format, Quad bits) {
    if ((format & TYPE) == F32) return bits;
    Quad q;
    UNROLL for (int i = 0; i < 4; i++) {
        u16 h = format & WHOLE ? __float_as_uint(bits.at[i / 2]) >> (i % 2 * 16)
                               : __float_as_uint(bits.at[i]);
        q.at[i] = (format & TYPE) == F16 ? from_half(h) : __uint_as_float((u32)h << 16);
    }
    return q;
}

// Columns outside the matrix read as 0. At least one must be inside, here and in `store`.
INLINE Quad load(u32 format, const void *matrix, u64 at, int count) {
    return widen(format, fetch(format, matrix, at, count));
}

// Rounds to the nearest, and ties to even.
INLINE u32 narrow(u32 format, float x) {
    if ((format & TYPE) == F16) return to_half(x);
    u32 bits = __float_as_uint(x);
    return x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

INLINE void store(u32 format, void *matrix, u64 at, int count, Quad q) {
    if (format == (F32 | WHOLE)) {
        *(Quad *)((float *)matrix + at) = q;
    } else if (format & WHOLE) {
        Halves h = {narrow(format, q.at[0]) | narrow(format, q.at[1]) << 16,
                    narrow(format, q.at[2]) | narrow(format, q.at[3]) << 16};
        *(Halves *)((u16 *)matrix + at) = h;
    } else {
        UNROLL for (int i = 0; i < 4; i++) {
            if (i >= count) continue;
            if (format == F32) ((float *)matrix)[at + i] = q.at[i];
            else ((u16 *)matrix)[at + i] = narrow(format, q.at[i]);
        }
    }
}

// Every lane of the group must call this, and all get the same sum.
INLINE float group_sum(Place p, u32 lanes, float x) {
    for (u32 step = 1; step < lanes; step *= 2) x += __shfl_xor_sync(p.peers, x, step);
    return x;
}

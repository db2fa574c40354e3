// Whether a tensor still holds what its private copy does.
#include "quad.h"

typedef struct {
    const void *given, *kept;
    float *differs;  // one for each block, so that nothing has to be cleared first
    u64 count, stride;
    u32 given_bytes, kept_bytes, blocks, unused;
} Compare;

// Elements have 2, 4 or 8 bytes, and are compared as signed integers.
INLINE i64 integer_at(const void *elements, u32 bytes, u64 i) {
    if (bytes == 2) return ((const short *)elements)[i];
    return bytes == 8 ? ((const i64 *)elements)[i] : ((const int *)elements)[i];
}

// differs[block] = any(given[i * stride] != kept[i]), over the block's share of i.
KERNEL(compare, Compare) {
    int differs = 0;
    const u64 step = (u64)a.blocks * THREADS;
    for (u64 i = (u64)blockIdx.x * THREADS + threadIdx.x; i < a.count; i += step) {
        differs |= integer_at(a.given, a.given_bytes, i * a.stride) !=
                   integer_at(a.kept, a.kept_bytes, i);
    }
    differs = __syncthreads_or(differs);
    if (threadIdx.x == 0) a.differs[blockIdx.x] = differs != 0;
}

// 32 elements: a bit for each that is not zero, and how many before them are not.
typedef struct ALIGNED(8) { u32 bits, rank; } Run;

// The copy has a Run for every 32 elements, and then the float32 bits of those that are not zero.
typedef struct {
    const void *given;
    const Run *runs;
    const u32 *values;
    float *differs;
    u32 count, blocks, format, unused;
} CompareNonzeros;

// The same for a copy that leaves zeros out, of either sign. Only the last quad may be broken.
KERNEL(compare_nonzeros, CompareNonzeros) {
    int differs = 0;
    const u32 step = 4 * a.blocks * THREADS;
    for (u32 at = 4 * (blockIdx.x * THREADS + threadIdx.x); at < a.count; at += step) {
        const int left = a.count - at;
        const Run run = a.runs[at / 32];
        const Quad x = load(left < 4 ? a.format & TYPE : a.format, a.given, at, left);
        u32 rank = run.rank + __popc(run.bits & ((1u << at % 32) - 1));
        UNROLL for (int i = 0; i < 4; i++) {
            const u32 bits = __float_as_uint(x.at[i]);
            differs |= run.bits >> (at % 32 + i) & 1 ? bits != a.values[rank++] : bits << 1 != 0;
        }
    }
    differs = __syncthreads_or(differs);
    if (threadIdx.x == 0) a.differs[blockIdx.x] = differs != 0;
}

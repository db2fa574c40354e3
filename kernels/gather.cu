// Runs one stage of a plan:
//
//     for each row: target = sum(value * source for the row's entries)
//
// Entries are added in order, in float32, by the one group that owns the row.
#include "epilogue.h"
#include "program.h"

typedef struct {
    Stage stage;
    Epilogue epilogue;
    const void *in;
    void *out;
    Quad *scratch;
    const float *weights;  // one for each incidence; null if the entries hold their own
    u32 width, quads;      // quads is a row of scratch
} Gather;

// The loads that a lane has in flight. gocore/internal/cuda has the same number.
#define BATCH 4

// A lane's quad of source s is at base + s * stride. The base alone may lie outside any memory.
typedef struct { u64 base; u32 stride; } Space;
typedef struct { Space shared, scratch, in; } Spaces;

INLINE Space space(const void *first, u32 stride, u32 first_source) {
    Space s = {(u64)first - (u64)first_source * stride, stride};
    return s;
}

INLINE Quad fetch_source(u32 format, Stage s, Spaces spaces, u32 source, int count) {
    // Choosing an address takes half the instructions of choosing among three loads.
    Space from = source < s.shared_end ? spaces.shared : spaces.scratch;
    if (source >= s.scratch_end) from = spaces.in;
    const void *quad = (const void *)(from.base + (u64)source * from.stride);
    if (format == (F32 | WHOLE) || source < s.scratch_end) return *(const Quad *)quad;
    return fetch(format, quad, 0, count);
}

INLINE Quad sum_row(u32 format, Gather a, Spaces spaces, int count, u32 begin, u32 end) {
    Quad sum = zeros();
    for (u32 k = begin; k < end; k += BATCH) {
        Entry entry[BATCH];
        Quad term[BATCH];
        // Entries past the row's end are read but not used. The table ends with some to spare.
        UNROLL for (u32 i = 0; i < BATCH; i++) entry[i] = (a.stage.entries + k)[i];
        UNROLL for (u32 i = 0; i < BATCH; i++) {
            term[i] = zeros();
            if (k + i < end) term[i] = fetch_source(format, a.stage, spaces, entry[i].source, count);
        }
        if (a.weights) {
            UNROLL for (u32 i = 0; i < BATCH; i++) {
                const u32 number = k + i < end ? entry[i].value : PIECE;
                entry[i].value = __float_as_uint(number == PIECE ? 1 : a.weights[number]);
            }
        }
        UNROLL for (u32 i = 0; i < BATCH; i++) {
            const float weight = __uint_as_float(entry[i].value);
            const Quad x = entry[i].source < a.stage.scratch_end ? term[i] : widen(format, term[i]);
            if (k + i >= end) continue;
            UNROLL for (int c = 0; c < 4; c++) sum.at[c] += weight * x.at[c];
        }
    }
    return sum;
}

INLINE void gather(u32 format, Gather a) {
    // The level-1 cache: the block's partial sums, and copies of the rows that it reads most.
    SHARED(Quad, cache);
    const Stage s = a.stage;
    const Place p = locate(s.count, s.lanes, a.width);
    const u32 size = (format & TYPE) == F32 ? 4 : 2;
    Spaces spaces = {space(cache, 16 * s.lanes, 0), space(a.scratch, 16 * a.quads, s.shared_end),
                     space(a.in, size * a.width, s.scratch_end)};
    spaces.shared.base += 16 * p.lane;
    spaces.scratch.base += 4 * p.column;
    spaces.in.base += size * p.column;
    const u32 first = s.tasks[p.part], last = s.tasks[p.part + 1];
    for (u32 phase = first; phase < last; phase++) {
        if (phase > first) __syncthreads();
        const u32 rows_end = s.phases[phase + 1];
        for (u32 r = s.phases[phase] + p.group; r < rows_end; r += p.groups) {
            const Row row = s.rows[r];
            const u32 end = s.rows[r + 1].begin;
            Quad sum = p.count > 0 ? sum_row(format, a, spaces, p.count, row.begin, end) : zeros();
            if (row.target >= s.scratch_end) {
                finish(a.epilogue, format, a.out, row.target - s.scratch_end, a.width, p, s.lanes,
                       sum, row.begin == end);
            } else if (row.target < s.shared_end) {
                cache[row.target * s.lanes + p.lane] = sum;
            } else if (p.count > 0) {
                a.scratch[(u64)(row.target - s.shared_end) * a.quads + p.column / 4] = sum;
            }
        }
    }
}

// The format is a constant here, so that the inner loop has no branches on it.
KERNEL(gather_f32, Gather) { gather(F32, a); }
KERNEL(gather_f16, Gather) { gather(F16, a); }
KERNEL(gather_bf16, Gather) { gather(BF16, a); }
KERNEL(gather_f32_whole, Gather) { gather(F32 | WHOLE, a); }
KERNEL(gather_f16_whole, Gather) { gather(F16 | WHOLE, a); }
KERNEL(gather_bf16_whole, Gather) { gather(BF16 | WHOLE, a); }

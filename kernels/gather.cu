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

// The loads that a lane has in flight.
#define BATCH 4

INLINE Quad sum_row(u32 format, Gather a, Place p, const Quad *cache, u32 begin, u32 end) {
    const Stage s = a.stage;
    Quad sum = zeros();
    for (u32 k = begin; k < end; k += BATCH) {
        Entry entry[BATCH];
        Quad term[BATCH];
        float weight[BATCH];
        // Past the row's end, its last entry is read again and then ignored.
        UNROLL for (u32 i = 0; i < BATCH; i++) entry[i] = s.entries[k + i < end ? k + i : end - 1];
        UNROLL for (u32 i = 0; i < BATCH; i++) {
            u32 source = entry[i].source;
            term[i] = zeros();
            weight[i] = a.weights ? 1 : __uint_as_float(entry[i].value);
            if (k + i >= end) continue;
            if (a.weights && entry[i].value != PIECE) weight[i] = a.weights[entry[i].value];
            if (source >= s.scratch_end) {
                u64 at = (u64)(source - s.scratch_end) * a.width + p.column;
                term[i] = fetch(format, a.in, at, p.count);
            } else if (source >= s.shared_end) {
                term[i] = a.scratch[(u64)(source - s.shared_end) * a.quads + p.column / 4];
            } else {
                term[i] = cache[source * s.lanes + p.lane];
            }
        }
        UNROLL for (u32 i = 0; i < BATCH; i++) {
            if (k + i >= end) continue;
            Quad x = entry[i].source >= s.scratch_end ? widen(format, term[i]) : term[i];
            UNROLL for (int c = 0; c < 4; c++) sum.at[c] += weight[i] * x.at[c];
        }
    }
    return sum;
}

INLINE void gather(u32 format, Gather a) {
    // The level-1 cache: the block's partial sums, and copies of the rows that it reads most.
    SHARED(Quad, cache);
    const Stage s = a.stage;
    const Place p = locate(s.count, s.lanes, a.width);
    const u32 first = s.tasks[p.part], last = s.tasks[p.part + 1];
    for (u32 phase = first; phase < last; phase++) {
        if (phase > first) __syncthreads();
        const u32 rows_end = s.phases[phase + 1];
        for (u32 r = s.phases[phase] + p.group; r < rows_end; r += p.groups) {
            const Row row = s.rows[r];
            const u32 end = s.rows[r + 1].begin;
            Quad sum = p.count > 0 ? sum_row(format, a, p, cache, row.begin, end) : zeros();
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

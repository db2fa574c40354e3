// One hop straight from CSR arrays, with no plan:
//
//     out[r] = after[r] * sum(weight(k) * in[entries[k]] for k in offsets[r]:offsets[r + 1])
//
// A weight is either values[places[k]] or before[entries[k]], or 1 with neither. Sums are made
// in float32, in a fixed order.
#include "epilogue.h"
#include "spans.h"

// Item i's scale is the product of those of parts[i]'s first three numbers whose bits are chosen.
typedef struct { const Quad *parts; u32 chosen; } Scale;

// With no entries, entry k is k. Ranks say where a compact matrix has a row, or are -1.
typedef struct {
    Epilogue epilogue;
    Split split;
    Scale before, after;
    const u32 *entries;
    const float *values;
    const int *in_rank, *out_rank;
    const void *in;
    void *out;
    float *scratch;
    u32 width, lanes, out_format, unused;
} Lists;

INLINE float scale_of(Scale scale, u32 item) {
    if (!scale.chosen) return 1;
    const Quad q = scale.parts[item];
    return (scale.chosen & 1 ? q.at[0] : 1) * (scale.chosen & 2 ? q.at[1] : 1) *
           (scale.chosen & 4 ? q.at[2] : 1);
}

INLINE Quad sum_list(u32 format, Lists a, u32 begin, u32 end) {
    const Place p = locate(a.lanes, a.width);
    Quad sum = zeros();
    ROLLED for (u32 k = begin; p.count > 0 && k < end; k += BATCH) {
        Quad term[BATCH];
        float weight[BATCH];
        u32 source[BATCH], key[BATCH];
        // Past the row's end, its last entry is read again and not added.
        UNROLL for (u32 i = 0; i < BATCH; i++) {
            source[i] = key[i] = k + i < end ? k + i : end - 1, weight[i] = 1;
        }
        // Each test is outside its loop, so that the loop's loads are in flight at once.
        if (a.entries) UNROLL for (u32 i = 0; i < BATCH; i++) source[i] = a.entries[source[i]];
        if (a.values) {
            UNROLL for (u32 i = 0; i < BATCH; i++) key[i] = a.split.places[key[i]];
            UNROLL for (u32 i = 0; i < BATCH; i++) weight[i] = a.values[key[i]];
        } else if (a.before.chosen) {
            const u32 first = __ffs(a.before.chosen) - 1;
            UNROLL for (u32 i = 0; i < BATCH; i++) weight[i] = a.before.parts[source[i]].at[first];
            // Only a hop from the hyperedges has a scale of several parts.
            if (a.before.chosen >> first > 1) {
                UNROLL for (u32 i = 0; i < BATCH; i++) weight[i] = scale_of(a.before, source[i]);
            }
        }
        if (a.in_rank) UNROLL for (u32 i = 0; i < BATCH; i++) source[i] = a.in_rank[source[i]];
        UNROLL for (u32 i = 0; i < BATCH; i++) {
            term[i] = fetch(format, a.in, (u64)source[i] * a.width + p.column, p.count);
        }
        weight[0] = __uint_as_float(__float_as_uint(weight[0]) | after_loads(term, BATCH, a.width));
        UNROLL for (u32 i = 0; i < BATCH; i++) {
            if (k + i < end) sum = add(sum, weight[i], widen(format, term[i]));
        }
    }
    return sum;
}

INLINE void write_row(Lists a, u32 row, u32 slot, Quad sum, int empty) {
    const Place p = locate(a.lanes, a.width);
    if (slot != NONE) {
        const u64 at = (u64)slot * a.width + p.column;
        if (p.count > 0) store(a.out_format & WHOLE, a.scratch, at, p.count, sum);
        return;
    }
    const int target = a.out_rank ? a.out_rank[row] : (int)row;
    if (target < 0) return;
    if (!empty) sum = add(zeros(), scale_of(a.after, row), sum);
    finish(a.epilogue, a.out_format, a.out, target, a.width, p, a.lanes, sum, empty);
}

INLINE void sum_lists(u32 format, Lists a) {
    // A quad for each thread, and then each group's work.
    SHARED(Quad, slices);
    Work *works = (Work *)(slices + THREADS);
    const Place own = locate(a.lanes, a.width);
    Work work = work_of(a.split, own);
    if (!a.split.offsets && work.row != NONE && a.in_rank && a.in_rank[work.row] < 0) {
        work.span.end = work.span.begin;
    }
    const u32 length = length_of(work.span), long_row = a.split.long_row;
    if (own.lane == 0) works[own.group] = work;
    if (length <= long_row && work.row != NONE) {
        write_row(a, work.row, work.slot, sum_list(format, a, work.span.begin, work.span.end), !length);
    }
    if (!__syncthreads_or(length > long_row)) return;
    ROLLED for (u32 owner = 0; owner < own.groups; owner++) {
        if (length_of(works[owner].span) <= long_row) continue;
        const Span slice = slice_of(works[owner].span, a.lanes, locate(a.lanes, a.width).group);
        const Quad part = sum_list(format, a, slice.begin, slice.end);
        slices[thread_index()] = part;
        __syncthreads();
        const Place p = locate(a.lanes, a.width);
        if (p.group == owner) {
            const u32 count = slices_in(works[owner].span, a.lanes);
            Quad sum = zeros();
            ROLLED for (u32 i = 0; i < count; i++) sum = add(sum, 1, slices[i * a.lanes + p.lane]);
            write_row(a, works[owner].row, works[owner].slot, sum, 0);
        }
        __syncthreads();
    }
}

KERNEL(lists_f32, Lists) { sum_lists(F32, a); }
KERNEL(lists_f16, Lists) { sum_lists(F16, a); }
KERNEL(lists_bf16, Lists) { sum_lists(BF16, a); }
KERNEL(lists_f32_whole, Lists) { sum_lists(F32 | WHOLE, a); }
KERNEL(lists_f16_whole, Lists) { sum_lists(F16 | WHOLE, a); }
KERNEL(lists_bf16_whole, Lists) { sum_lists(BF16 | WHOLE, a); }

// Runs one stage of a plan:
//
//     for each row: target = sum(value * source for the row's entries)
//
// Entries are added in order, in float32, by the one group that owns the row. A kernel that is `masked`
// reads a gradient, and takes as 0 each element of the input whose bit in `in_mask` is clear.
#include "epilogue.h"
#include "program.h"

typedef struct {
    Stage stage;
    Epilogue epilogue;
    const void *in;
    void *out;
    Quad *scratch;
    const u16 *in_mask;
    u32 width, quads;  // quads is a row of scratch
} Gather;

// A lane's view of a matrix: its quad of row s is `stride` × s bytes past `first`. If it is
// masked, its four bits are likewise `mask_stride` × s bytes past `mask`, from bit `shift` on.
typedef struct { const char *first; u32 stride; int count, masked; const char *mask; u32 mask_stride, shift; } Column;

// A lane outside the matrix reads the first columns, so that the loops need no test for it.
INLINE Column input_of(u32 format, int masked, Gather a, Place p) {
    const u32 column = p.count > 0 ? p.column : 0, size = (format & TYPE) == F32 ? 4 : 2;
    const Column in = {
        (const char *)a.in + size * column, size * a.width, (int)(a.width - column),
        masked, masked ? (const char *)(a.in_mask + column / 16) : 0, (a.width + 15) / 16 * 2, column % 16,
    };
    return in;
}

INLINE Column scratch_of(Gather a, Place p) {
    const Column scratch = {(const char *)(a.scratch + (p.count > 0 ? p.column / 4 : 0)), 16 * a.quads, 4, 0};
    return scratch;
}

INLINE Quad fetch_row(u32 format, Column from, u32 row) {
    return fetch(format, row_address(from.first, row, from.stride), 0, from.count);
}

// A row's four bits, at the given place among a batch's.
INLINE u32 mask_nibble(Column from, u32 row, int place) {
    if (!from.masked) return 0;
    return (*(const u16 *)row_address(from.mask, row, from.mask_stride) >> from.shift & 15) << 4 * place;
}

INLINE Quad passed(u32 format, Column from, u32 bits, int place, Quad x) {
    if (!from.masked) return widen(format, x);
    UNROLL for (int i = 0; i < 4; i++) x.at[i] = bits >> (4 * place + i) & 1 ? x.at[i] : 0;
    return x;
}

// Adds the first `count` entries, with all their loads in flight at once. `most` is a constant.
INLINE Quad add_batch(u32 format, Quad sum, Column from, const Entry *entry, int most, int count) {
    Quad term[BATCH];
    u32 bits = 0;
    UNROLL for (int i = 0; i < most; i++) {
        term[i] = zeros();
        if (i >= count) continue;
        term[i] = fetch_row(format, from, entry[i].source);
        bits |= mask_nibble(from, entry[i].source, i);
    }
    if (from.masked) bits ^= after_loads(term, most, from.stride) * 0xFFFF;
    UNROLL for (int i = 0; i < most; i++) {
        if (i < count) sum = add(sum, __uint_as_float(entry[i].value), passed(format, from, bits, i, term[i]));
    }
    return sum;
}

// Every lane reads each entry, which the cache broadcasts. Those past the row's end are read but
// not used, so the table ends with some to spare.
INLINE Quad add_read(u32 format, Quad sum, Column from, const Entry *entries, int most, int count) {
    Entry entry[BATCH];
    UNROLL for (int i = 0; i < most; i++) entry[i] = entries[i];
    return add_batch(format, sum, from, entry, most, count);
}

INLINE Quad add_by_lane(u32 format, Quad sum, Column from, const Entry *entries, int left) {
    ROLLED for (; left >= BATCH; left -= BATCH, entries += BATCH) {
        sum = add_read(format, sum, from, entries, BATCH, BATCH);
    }
    return left ? add_read(format, sum, from, entries, BATCH - 1, left) : sum;
}

// The entries are those that the lanes from `first` on hold.
INLINE Quad add_passed(u32 format, Quad sum, Column from, Entry own, int first, int most, int count) {
    Entry entry[BATCH];
    UNROLL for (int i = 0; i < most; i++) {
        entry[i].source = __shfl_sync(0xFFFFFFFFu, own.source, first + i);
        entry[i].value = __shfl_sync(0xFFFFFFFFu, own.value, first + i);
    }
    return add_batch(format, sum, from, entry, most, count);
}

// The warp reads 32 entries at once, and passes them round. The sum has the same bits.
INLINE Quad add_by_warp(u32 format, Quad sum, Column from, const Entry *entries, int left) {
    const int lane = threadIdx.x % 32;
    ROLLED for (; left > 0; left -= 32, entries += 32) {
        Entry own = {0, 0};
        if (lane < left) own = entries[lane];
        const int count = left < 32 ? left : 32;
        int k = 0;
        ROLLED for (; k + BATCH <= count; k += BATCH) {
            sum = add_passed(format, sum, from, own, k, BATCH, BATCH);
        }
        if (k < count) sum = add_passed(format, sum, from, own, k, BATCH - 1, count - k);
    }
    return sum;
}

INLINE Quad add_entries(u32 format, int by_warp, Quad sum, Column from, const Entry *entries,
                        u32 length) {
    return by_warp ? add_by_warp(format, sum, from, entries, length)
                   : add_by_lane(format, sum, from, entries, length);
}

// Sums a row's entries in device memory.
INLINE Quad sum_far(u32 format, int by_warp, int masked, Gather a, u32 lanes, Row row) {
    const Column in = input_of(format, masked, a, locate(lanes, a.width));
    const Quad sum = add_entries(format, by_warp, zeros(), in, a.stage.entries + row.begin,
                                 row.scratch - row.begin);
    if (row.scratch == row.shared) return sum;
    return add_entries(F32 | WHOLE, by_warp, sum, scratch_of(a, locate(lanes, a.width)),
                       a.stage.entries + row.scratch, row.shared - row.scratch);
}

// Every lane of the group must call this.
INLINE void put(u32 format, Gather a, Quad *cache, u32 lanes, u32 target, Quad sum, int empty) {
    const Place p = locate(lanes, a.width);
    if (target >= a.stage.scratch_end) {
        finish(a.epilogue, format, a.out, target - a.stage.scratch_end, a.width, p, lanes, sum, empty);
    } else if (target < a.stage.shared_end) {
        cache[target * lanes + p.lane] = sum;
    } else if (p.count > 0) {
        a.scratch[(u64)(target - a.stage.shared_end) * a.quads + p.column / 4] = sum;
    }
}

// The groups take a phase's rows in turn.
INLINE void sum_rows(u32 format, int by_warp, int masked, Gather a, Quad *cache, u32 phase) {
    const Stage s = a.stage;
    const u32 lanes = by_warp ? 32 : s.lanes, rows_end = s.phases[phase + 1];
    const Place start = locate(lanes, a.width);
    ROLLED for (u32 r = s.phases[phase] + start.group; r < rows_end; r += start.groups) {
        const Row row = s.rows[r];
        const u32 end = s.rows[r + 1].begin;
        Quad sum = sum_far(format, by_warp, masked, a, lanes, row);
        const Place p = locate(lanes, a.width);
        ROLLED for (u32 k = row.shared; k < end; k++) {
            const Entry entry = s.entries[k];
            sum = add(sum, __uint_as_float(entry.value), cache[entry.source * lanes + p.lane]);
        }
        put(format, a, cache, lanes, row.target, sum, row.begin == end);
    }
}

// Loads the rows that the first `count` steps read in device memory. Steps past those are read but not
// used, so the table ends with some to spare.
//
// A load waits for any earlier one into its registers, even if it is itself not made. So each memory
// has its own loop, within which all loads are in flight at once.
INLINE void load_steps(u32 format, int masked, Gather a, const Step *steps, u32 count, Quad *term) {
    const Place p = locate(a.stage.lanes, a.width);
    Step step[BATCH];
    u32 memories = 0;
    UNROLL for (u32 i = 0; i < BATCH; i++) step[i] = steps[i], term[i] = zeros();
    UNROLL for (u32 i = 0; i < BATCH; i++) {
        if (i >= count) step[i].memory = NOWHERE;
        memories |= 1 << step[i].memory;
    }
    if (memories >> IN_INPUT & 1) {
        const Column in = input_of(format, masked, a, p);
        u32 bits = 0;
        UNROLL for (u32 i = 0; i < BATCH; i++) {
            // Any other step reads row 0, so that no load has a condition. Its term is not used.
            const u32 source = step[i].memory == IN_INPUT ? step[i].source : 0;
            term[i] = fetch_row(format, in, source);
            bits |= mask_nibble(in, source, i);
        }
        UNROLL for (u32 i = 0; i < BATCH; i++) term[i] = passed(format, in, bits, i, term[i]);
    }
    if (memories >> IN_SCRATCH & 1) {
        const Column scratch = scratch_of(a, p);
        UNROLL for (u32 i = 0; i < BATCH; i++) {
            if (step[i].memory == IN_SCRATCH) term[i] = fetch_row(F32 | WHOLE, scratch, step[i].source);
        }
    }
}

// Each group takes one run of a phase. The sums have the bits that `sum_rows` gives.
INLINE void sum_run(u32 format, int masked, Gather a, Quad *cache, u32 phase) {
    const Stage s = a.stage;
    const u32 run = s.phases[phase] + locate(s.lanes, a.width).group;
    if (run >= s.phases[phase + 1]) return;
    Quad sum = zeros();
    ROLLED for (u32 k = s.runs[run], end = s.runs[run + 1]; k < end;) {
        Quad term[BATCH];
        load_steps(format, masked, a, s.steps + k, end - k, term);
        // The terms move up, so that there is one copy of the epilogue. The steps come from the cache.
        ROLLED for (const u32 stop = end - k < BATCH ? end : k + BATCH; k < stop; k++) {
            const Step step = s.steps[k];
            if (step.memory == IN_SHARED) term[0] = cache[step.source * s.lanes + locate(s.lanes, a.width).lane];
            if (step.memory != NOWHERE) sum = add(sum, __uint_as_float(step.value), term[0]);
            UNROLL for (int i = 1; i < BATCH; i++) term[i - 1] = term[i];
            if (step.target == GOES_ON) continue;
            put(format, a, cache, s.lanes, step.target, sum, step.memory == NOWHERE);
            sum = zeros();
        }
    }
}

// How a stage's entries are read. With BY_WARP, a group is a whole warp.
enum { BY_LANE, BY_WARP, FLAT };

INLINE void gather(u32 format, int form, int masked, Gather a) {
    // The level-1 cache: the block's partial sums and pieces, and the rows that it reads most.
    SHARED(Quad, cache);
    for (u32 phase = a.stage.tasks[blockIdx.x];;) {
        if (form == FLAT) sum_run(format, masked, a, cache, phase);
        else sum_rows(format, form == BY_WARP, masked, a, cache, phase);
        if (++phase == a.stage.tasks[blockIdx.x + 1]) return;
        __syncthreads();
    }
}

// The format is a constant here, so that the inner loops have no branches on it.
#define WHOLE_GATHERS(name, type, masked)                                               \
    KERNEL(gather_##name##_whole, Gather) { gather(type | WHOLE, BY_LANE, masked, a); } \
    KERNEL(gather_##name##_warp, Gather) { gather(type | WHOLE, BY_WARP, masked, a); }  \
    KERNEL(gather_##name##_flat_whole, Gather) { gather(type | WHOLE, FLAT, masked, a); }
#define GATHERS(name, type)                                          \
    KERNEL(gather_##name, Gather) { gather(type, BY_LANE, 0, a); }   \
    KERNEL(gather_##name##_flat, Gather) { gather(type, FLAT, 0, a); } \
    WHOLE_GATHERS(name, type, 0)

GATHERS(f32, F32)
GATHERS(f16, F16)
GATHERS(bf16, BF16)
WHOLE_GATHERS(masked, F32, 1)

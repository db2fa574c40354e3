// Hops whose columns fall into heads, straight from CSR arrays and reduced in float32:
//
//     out[r] = reduce(weights[places[k], head] * in[senders[k]] for k in offsets[r]:offsets[r + 1])
//
// A place is an incidence's row in `weights` and in `chosen`, which has a bit for each column.
#include "epilogue.h"
#include "spans.h"

// FIRST gives the lowest place whose message is `best`'s or NaN, as a float's bits. NORM gives two
// columns for each head of `in`: the largest score, and the sum of exp(score - largest).
enum { SUM, EXTREME, FIRST, NORM };

// `weights` and `chosen` may be null. A sum skips what is not chosen or, if strict, multiplies it by
// 0. An extreme is the largest message, or with a sign of -1 the smallest, and NaN if one is. Only a
// sum's `out` may be of another type than float32. The two formats are both WHOLE, or neither is.
typedef struct {
    Split split;
    const u32 *senders;
    const void *in;
    const float *weights, *best;
    const u16 *chosen;
    void *out;
    float *scratch;
    float sign;
    u32 width, heads, lanes, format, out_format, strict, unused;
} Segments;

// The head of each of a lane's columns.
typedef struct { u32 at[4]; } Owners;

INLINE Owners owners_of(Place p, u32 width, u32 heads) {
    Owners owners;
    UNROLL for (int i = 0; i < 4; i++) {
        owners.at[i] = i < p.count ? (p.column + i) / (width / heads) : 0;
    }
    return owners;
}

INLINE Quad weights_of(const float *weights, u32 heads, u32 place, Owners owners) {
    Quad q;
    UNROLL for (int i = 0; i < 4; i++) {
        q.at[i] = weights ? weights[(u64)place * heads + owners.at[i]] : 1;
    }
    return q;
}

INLINE int is_best(float message, float best) { return message == best || message != message; }

INLINE Quad start_of(int how, float sign) {
    const float lowest = __uint_as_float(0xFF800000u);
    const float x = how == SUM ? 0 : how == EXTREME ? sign * lowest : __uint_as_float(0xFFFFFFFFu);
    const Quad same = {{x, x, x, x}}, norms = {{lowest, 0, lowest, 0}};
    return how == NORM ? norms : same;
}

INLINE Quad joined(int how, float sign, Quad so_far, Quad next) {
    UNROLL for (int i = 0; i < 4; i += how == NORM ? 2 : 1) {
        const float a = so_far.at[i], b = next.at[i];
        if (how == SUM) so_far.at[i] = a + b;
        if (how == EXTREME) so_far.at[i] = sign * b > sign * a || b != b ? b : a;
        if (how == FIRST) so_far.at[i] = __float_as_uint(b) < __float_as_uint(a) ? b : a;
        if (how == NORM) {
            so_far.at[i] = fmaxf(a, b);
            // Scores that are all -inf must add 0 to the rest of their row, not a NaN.
            const float shift = so_far.at[i] == __uint_as_float(0xFF800000u) ? 0 : so_far.at[i];
            so_far.at[i | 1] = so_far.at[i | 1] * expf(a - shift) + next.at[i | 1] * expf(b - shift);
        }
    }
    return so_far;
}

// The bits of a lane's columns of a sender's row. A single score is its own largest, with a sum of 1.
INLINE Quad fetch_sender(int how, Segments a, Place p, u32 sender) {
    const u64 at = (u64)sender * a.width + p.column;
    if (how != NORM || a.split.joins) return fetch(a.format, a.in, at, p.count);
    const float *scores = (const float *)a.in + at / 2;
    const Quad norms = {{scores[0], 1, p.count > 2 ? scores[1] : 0, 1}};
    return norms;
}

// The entries that a lane has in flight.
#define PAIR 2

INLINE Quad reduce_span(int how, Segments a, u32 row, Span span) {
    const Place p = locate(a.lanes, a.width);
    const Owners owners = owners_of(p, a.width, a.heads);
    const Quad start = start_of(how, a.sign);
    Quad result = start, best = zeros();
    if (p.count <= 0 || span.begin >= span.end) return result;
    if (how == FIRST) {
        const u64 at = (u64)row * a.width + p.column;
        best = load(a.format & WHOLE, a.best, at, p.count);
    }
    ROLLED for (u32 k = span.begin; k < span.end; k += PAIR) {
        Quad term[PAIR];
        u32 place[PAIR];
        // Past the row's end, its last entry is read again and not used.
        UNROLL for (u32 j = 0; j < PAIR; j++) {
            const u32 at = k + j < span.end ? k + j : k;
            place[j] = a.split.joins ? 0 : a.split.places[at];
            term[j] = fetch_sender(how, a, p, a.split.joins ? at : a.senders[at]);
        }
        UNROLL for (u32 j = 0; j < PAIR; j++) {
            if (k + j >= span.end) continue;
            if (how != NORM && !a.split.joins) {
                term[j] = widen(a.format, term[j]);
                const Quad weight = weights_of(a.weights, a.heads, place[j], owners);
                const u32 bits = how == SUM ? mask_bits(a.chosen, place[j], a.width, p.column) : 15;
                UNROLL for (int i = 0; i < 4; i++) {
                    float x = term[j].at[i];
                    if (bits >> i & 1) x *= weight.at[i];
                    else x = a.strict ? 0 * x * weight.at[i] : 0;
                    if (how == FIRST) x = is_best(x, best.at[i]) ? __uint_as_float(place[j]) : start.at[i];
                    term[j].at[i] = x;
                }
            }
            result = joined(how, a.sign, result, term[j]);
        }
    }
    return result;
}

INLINE void write_result(int how, Segments a, u32 row, u32 slot, Quad result) {
    const Place p = locate(a.lanes, a.width);
    if (p.count <= 0) return;
    const u32 floats = a.format & WHOLE;
    if (slot != NONE) store(floats, a.scratch, (u64)slot * a.width + p.column, p.count, result);
    else store(how == SUM ? a.out_format : floats, a.out, (u64)row * a.width + p.column, p.count, result);
}

// Unless it takes `halves`, the compiler knows the type, and the loops have no branches on it.
INLINE void reduce_rows(int how, int halves, Segments a) {
    if (!halves) a.format &= WHOLE;
    // A quad for each thread, and then each group's work.
    SHARED(Quad, slices);
    Work *works = (Work *)(slices + THREADS);
    const Place own = locate(a.lanes, a.width);
    const Work work = work_of(a.split, own);
    const u32 length = length_of(work.span), long_row = a.split.long_row;
    if (own.lane == 0) works[own.group] = work;
    if (length <= long_row && work.row != NONE) {
        const Quad result = length ? reduce_span(how, a, work.row, work.span) : zeros();
        write_result(how, a, work.row, work.slot, result);
    }
    if (!__syncthreads_or(length > long_row)) return;
    ROLLED for (u32 owner = 0; owner < own.groups; owner++) {
        if (length_of(works[owner].span) <= long_row) continue;
        const Span slice = slice_of(works[owner].span, a.lanes, locate(a.lanes, a.width).group);
        const Quad part = reduce_span(how, a, works[owner].row, slice);
        slices[thread_index()] = part;
        __syncthreads();
        const Place p = locate(a.lanes, a.width);
        if (p.group == owner) {
            const u32 count = slices_in(works[owner].span, a.lanes);
            Quad result = slices[p.lane];
            ROLLED for (u32 j = 1; j < count; j++) {
                result = joined(how, a.sign, result, slices[j * a.lanes + p.lane]);
            }
            write_result(how, a, works[owner].row, works[owner].slot, result);
        }
        __syncthreads();
    }
}

KERNEL(segment_sum, Segments) { reduce_rows(SUM, 0, a); }
KERNEL(segment_max, Segments) { reduce_rows(EXTREME, 0, a); }
KERNEL(segment_first, Segments) { reduce_rows(FIRST, 0, a); }
KERNEL(segment_norms, Segments) { reduce_rows(NORM, 0, a); }
KERNEL(segment_sum_halves, Segments) { reduce_rows(SUM, 1, a); }
KERNEL(segment_max_halves, Segments) { reduce_rows(EXTREME, 1, a); }
KERNEL(segment_first_halves, Segments) { reduce_rows(FIRST, 1, a); }

typedef struct {
    const u32 *sender, *receiver;  // of each place
    const void *in;
    const float *weights;
    const float *best;  // an EXTREME, or with `only_first` a FIRST
    u16 *chosen;
    u32 incidences, width, heads, lanes, format, only_first;
} Choose;

// Sets the bits of the messages that gave their receiver its extreme, an incidence for each group.
KERNEL(choose, Choose) {
    const Place p = locate(a.lanes, a.width);
    const u32 k = p.part * p.groups + p.group, format = a.format & WHOLE;
    if (k >= a.incidences) return;
    u32 bits = 0;
    if (p.count > 0) {
        const Quad best = load(format, a.best, (u64)a.receiver[k] * a.width + p.column, p.count);
        if (a.only_first) {
            UNROLL for (int i = 0; i < 4; i++) bits |= (u32)(__float_as_uint(best.at[i]) == k) << i;
        } else {
            const Quad x = load(a.format, a.in, (u64)a.sender[k] * a.width + p.column, p.count);
            const Quad weight = weights_of(a.weights, a.heads, k, owners_of(p, a.width, a.heads));
            UNROLL for (int i = 0; i < 4; i++) bits |= is_best(x.at[i] * weight.at[i], best.at[i]) << i;
        }
        bits &= inside(p);
    }
    store_mask(a.chosen, k, a.width, p, a.lanes, bits);
}

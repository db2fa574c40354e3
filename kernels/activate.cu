// The epilogue alone, its gradient, and dropout on the entries of a sparse matrix.
#include "epilogue.h"

typedef struct {
    Epilogue epilogue;
    const void *in;
    void *out;
    u32 rows, width, lanes, format;
} Activate;

// out = epilogue(in), a row for each group.
KERNEL(activate, Activate) {
    const Place p = locate(a.lanes, a.width);
    const u32 row = p.part * p.groups + p.group;
    if (row >= a.rows) return;
    Quad x = p.count > 0 ? load(a.format, a.in, (u64)row * a.width + p.column, p.count) : zeros();
    finish(a.epilogue, a.format, a.out, row, a.width, p, a.lanes, x, 0);
}

typedef struct {
    const u32 *row, *column;  // of each entry
    const float *in;
    float *out;
    Seed seed;
    float scale;
    u32 threshold, count, unused;
} DropEntries;

// Drops the entries that `activate` would drop from the dense matrix.
KERNEL(drop_entries, DropEntries) {
    const u32 k = blockIdx.x * THREADS + threadIdx.x;
    if (k >= a.count) return;
    const int is_dropped = draw(row_keys(a.seed, a.row[k]), a.column[k]) < a.threshold;
    a.out[k] = is_dropped ? 0 : a.in[k] * a.scale;
}

// Any pointer but `grad` may be null.
typedef struct {
    const void *grad;
    void *out;
    const u16 *mask;
    const int *rank;  // of each row among the active vertices, or -1
    const float *factor;
    float *totals;
    float scale;
    u32 rows, width, parts, lanes, format, compact;
} Gate;

// out = scale * grad where the mask has a bit, and 0 elsewhere; totals[part] = sum(factor * out)
// over the part's rows. An isolated vertex gets no row of a compact `out`, and zeros in a full one.
KERNEL(gate, Gate) {
    SHARED(Quad, sums);
    const Place p = locate(a.lanes, a.width);
    Quad total = zeros();
    for (u32 r = p.part * p.groups + p.group; p.count > 0 && r < a.rows; r += a.parts * p.groups) {
        const int rank = a.rank ? a.rank[r] : (int)r;
        Quad y = zeros();
        // Only a bias that comes last, and so has no factor, reaches an isolated vertex.
        if (rank >= 0 || (a.totals && !a.factor)) {
            y = load(a.format, a.grad, (u64)r * a.width + p.column, p.count);
            u32 passed = mask_bits(a.mask, r, a.width, p.column);
            float factor = a.factor ? a.factor[r] : 1;
            UNROLL for (int i = 0; i < 4; i++) {
                y.at[i] = passed >> i & 1 ? a.scale * y.at[i] : 0;
                total.at[i] += factor * y.at[i];
            }
        }
        if (a.out && (rank >= 0 || !a.compact)) {
            u64 at = (u64)(a.compact ? (u32)rank : r) * a.width + p.column;
            store(a.format, a.out, at, p.count, rank >= 0 ? y : zeros());
        }
    }
    if (!a.totals) return;
    sums[threadIdx.x] = total;
    __syncthreads();
    if (p.group > 0 || p.count <= 0) return;
    for (u32 group = 1; group < p.groups; group++) {
        Quad other = sums[group * a.lanes + p.lane];
        UNROLL for (int i = 0; i < 4; i++) total.at[i] += other.at[i];
    }
    store(F32, a.totals, (u64)p.part * a.width + p.column, p.count, total);
}

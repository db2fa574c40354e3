// In a CUDA graph the host cannot learn that a dense matrix has been edited since it was compressed.
// So this kernel follows each product with the compressed copy, and makes it again if need be:
//
//     if any(differs): out[r] = bias + sum(x[r * row_step + k * step] * in[k] for k in 0:length)
//
// It too skips the zeros of x. Sums are made in float32, in a fixed order.
#include "quad.h"

// The three matrices are of one type. `bias` may be null.
typedef struct {
    const float *differs, *bias;
    const void *x, *in;
    void *out;
    u32 flags, blocks, rows, length, row_step, step, width, lanes, format, unused;
} Redo;

// A block takes one row at a time, and its groups take batches of that in turn.
INLINE void redo(u32 format, Redo a) {
    SHARED(Quad, parts);
    const Place p = locate(a.lanes, a.width);
    ROLLED for (u32 row = p.part; row < a.rows; row += a.blocks) {
        Quad sum = zeros();
        ROLLED for (u32 k = p.group * BATCH; p.count > 0 && k < a.length; k += p.groups * BATCH) {
            Quad bits[BATCH];
            UNROLL for (u32 i = 0; i < BATCH; i++) {
                const u64 at = (u64)row * a.row_step + (u64)(k + i) * a.step;
                bits[i] = k + i < a.length ? fetch(format & TYPE, a.x, at, 1) : zeros();
            }
            UNROLL for (u32 i = 0; i < BATCH; i++) {
                const float weight = widen(format & TYPE, bits[i]).at[0];
                if (weight == 0) continue;
                sum = add(sum, weight, load(format, a.in, (u64)(k + i) * a.width + p.column, p.count));
            }
        }
        parts[threadIdx.x] = sum;
        __syncthreads();
        if (p.group == 0 && p.count > 0) {
            ROLLED for (u32 i = 1; i < p.groups; i++) sum = add(sum, 1, parts[i * a.lanes + p.lane]);
            if (a.bias) sum = add(sum, 1, load(F32, a.bias, p.column, p.count));
            store(format, a.out, (u64)row * a.width + p.column, p.count, sum);
        }
        __syncthreads();
    }
}

// Each format has a loop of its own. With branches on it inside one, NVRTC's output varies by run.
KERNEL(redo_product, Redo) {
    int differs = 0;
    for (u32 i = threadIdx.x; i < a.flags; i += THREADS) differs |= a.differs[i] != 0;
    if (!__syncthreads_or(differs)) return;
    if (a.format == (F32 | WHOLE)) redo(F32 | WHOLE, a);
    else if (a.format == F32) redo(F32, a);
    else if ((a.format & TYPE) == F16) redo(F16, a);
    else redo(BF16, a);
}

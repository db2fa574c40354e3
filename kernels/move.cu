// Copies rows between a block and a matrix, either of which may be pinned memory of the host:
//
//     block[r] = matrix[index[r]], or with `back`, matrix[index[r]] = block[r]
//
// With no index, row r is row r. Neighbouring threads take neighbouring units, so that a row
// crosses the bus in few requests.
#include "quad.h"

// A unit is a Quad or else a word, and a row has `units` of them. An id has 4 or 8 bytes.
typedef struct {
    void *block, *matrix;
    const void *index;
    u64 count;
    u32 units, unit_bytes, index_bytes, back, blocks, unused;
} Move;

KERNEL(move_rows, Move) {
    void *to = a.back ? a.matrix : a.block;
    const void *from = a.back ? a.block : a.matrix;
    const u64 step = (u64)a.blocks * THREADS;
    ROLLED for (u64 i = (u64)blockIdx.x * THREADS + threadIdx.x; i < a.count; i += step) {
        u64 at = i;
        if (a.index) {
            const u64 row = i / a.units;
            const u64 id = a.index_bytes == 8 ? ((const u64 *)a.index)[row] : ((const u32 *)a.index)[row];
            at = id * a.units + (i - row * a.units);
        }
        const u64 target = a.back ? at : i, source = a.back ? i : at;
        if (a.unit_bytes == sizeof(Quad)) ((Quad *)to)[target] = ((const Quad *)from)[source];
        else ((u32 *)to)[target] = ((const u32 *)from)[source];
    }
}

// The rows of CSR arrays, where there is no plan. A group takes a short row. A longer one is cut
// into pieces, whose results go to rows of scratch, and a second launch joins those in order. What
// is still too long for a group, the whole block takes in slices.
#pragma once
#include "quad.h"

typedef struct ALIGNED(8) { u32 begin, end; } Span;

INLINE u32 length_of(Span span) { return span.end - span.begin; }

// Piece j belongs to the row that has entry j × `piece`, and a row of over twice `piece` entries is
// shared evenly among its pieces. So the host need not know the rows' lengths. That row is
// owners[places[j × piece]] or, with no places, owners[j]. With no offsets, row r lists only r.
//
// The first `piece_blocks` blocks take the pieces, and the others the rows. With no `pieces`, no row
// is cut. A launch that `joins` has no blocks for the rows, and its spans are rows of scratch.
typedef struct {
    const u32 *offsets, *places, *owners;
    u32 rows, piece, pieces, piece_blocks, long_row, joins;
} Split;

#define NONE 0xFFFFFFFFu

// A group's entries. Their result is that of the row, unless it goes to a slot of scratch.
typedef struct ALIGNED(16) { Span span; u32 row, slot; } Work;

INLINE Span span_of(Split s, u32 row) {
    Span span = {row, row + 1};
    if (s.offsets) span.begin = s.offsets[row], span.end = s.offsets[row + 1];
    return span;
}

// The row is NONE if the group has nothing to do.
INLINE Work work_of(Split s, Place p) {
    Work work = {{0, 0}, NONE, NONE};
    if (p.part >= s.piece_blocks) {
        const u32 row = (p.part - s.piece_blocks) * p.groups + p.group;
        if (row >= s.rows) return work;
        const Span span = span_of(s, row);
        if (!s.pieces || length_of(span) <= 2 * s.piece) work.span = span, work.row = row;
        return work;
    }
    // Neighbouring pieces go to different blocks.
    const u32 j = p.group * s.piece_blocks + p.part;
    if (j >= s.pieces) return work;
    const u32 row = s.owners[s.places ? s.places[j * s.piece] : j];
    const Span span = span_of(s, row);
    if (length_of(span) <= 2 * s.piece) return work;
    const u32 first = (span.begin + s.piece - 1) / s.piece, end = (span.end + s.piece - 1) / s.piece;
    if (s.joins) {
        if (j == first) work.span.begin = first, work.span.end = end, work.row = row;
        return work;
    }
    const u32 least = length_of(span) / (end - first), longer = length_of(span) % (end - first);
    const u32 i = j - first;
    work.span.begin = span.begin + i * least + (i < longer ? i : longer);
    work.span.end = work.span.begin + least + (i < longer);
    work.row = row, work.slot = j;
    return work;
}

// The entries of a long row that each group takes.
INLINE u32 slice_length(Span span, u32 lanes) {
    const u32 even = (u64)length_of(span) * lanes / THREADS + 1;
    return even > 2 * BATCH ? even : 2 * BATCH;
}

INLINE u32 slices_in(Span span, u32 lanes) {
    return (length_of(span) - 1) / slice_length(span, lanes) + 1;
}

// Past the last slice, `end` is not after `begin`.
INLINE Span slice_of(Span span, u32 lanes, u32 group) {
    const u32 length = slice_length(span, lanes), begin = span.begin + group * length;
    const Span slice = {begin, begin + length < span.end ? begin + length : span.end};
    return slice;
}

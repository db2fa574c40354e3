"""The codes that name linear maps. Go's gocore/scales.go reads the same bits.

A code is an OR of: which hops; the degree scale on the vertices read and on those written; the
scales on the hyperedges; whether a side has rows for the active vertices only; and a strategy.
"""

STAY, TO_EDGES, TO_VERTICES, BOTH = range(4)
HOPS = 3
IN_INVERSE, IN_ROOT = 1 << 2, 2 << 2  # Dv^-1, Dv^-1/2
OUT_INVERSE, OUT_ROOT = 1 << 4, 2 << 4
COMPACT_IN, COMPACT_OUT = 1 << 6, 1 << 7
EDGE_WEIGHT, EDGE_MEAN = 1 << 8, 1 << 9  # W, De^-1
EDGE_UNI = 1 << 10  # (the members' mean Dv)^-1/2
STRATEGY_SHIFT = 11

_IN, _OUT, _EDGE, _STRATEGY = 3 << 2, 3 << 4, 7 << 8, 3 << STRATEGY_SHIFT

HGNN = BOTH | IN_ROOT | EDGE_WEIGHT | EDGE_MEAN | OUT_ROOT
MEAN = BOTH | EDGE_WEIGHT | EDGE_MEAN | OUT_INVERSE
UNIGCN = BOTH | EDGE_WEIGHT | EDGE_MEAN | EDGE_UNI | OUT_ROOT
MEAN_THEN_SUM = BOTH | EDGE_WEIGHT | EDGE_MEAN


def transposed(code: int) -> int:
    hops = (STAY, TO_VERTICES, TO_EDGES, BOTH)[code & HOPS]
    scales = (code & _IN) << 2 | (code & _OUT) >> 2
    compact = (code & COMPACT_IN) << 1 | (code & COMPACT_OUT) >> 1
    return hops | scales | compact | code & (_EDGE | _STRATEGY)


def first_hop(code: int) -> int:
    return TO_EDGES | code & (_IN | _EDGE | _STRATEGY)


def second_hop(code: int) -> int:
    return TO_VERTICES | code & (_OUT | _STRATEGY)

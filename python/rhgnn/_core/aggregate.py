"""The one front end of aggregation, and dhg's hops on top of it.

It has two routes: ``linear`` is a planned map, and ``reduce`` a reduction over CSR, or
straight over pairs that are new at each step.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._ops.checks import check_device
from .._ops.listed import listed_sum
from .._ops.map import propagate, propagate_constant
from .._ops.reduce import segment_max, segment_sum
from .._ops.resident import constant_like
from .._ops.softmax import segment_softmax
from .._sparse import Incidences, maps
from .._sparse.incidences import LISTED
from .checks import check_features, check_rate, checked_choice, per_item
from .precision import dense, narrowed, summable, widened
from .reuse import strategy_bits

AGGREGATIONS = ("mean", "sum", "softmax_then_sum", "max", "min")
REDUCTIONS = ("sum", "mean", "max", "min")


def inverse(x: Tensor) -> Tensor:
    """1 / x, but 0, with a gradient of 0, where x is 0."""
    zero = x == 0
    return x.masked_fill(zero, 1).reciprocal().masked_fill(zero, 0)


def linear(structure: Incidences, x: Tensor, code: int) -> Tensor:
    """Applies one of the fixed linear maps."""
    hops = code & maps.HOPS
    if hops == maps.TO_VERTICES:
        check_features(x, structure.num_e, "hyperedges")
    else:
        check_features(x, structure.num_v, "vertices")
    rows = structure.num_e if hops == maps.TO_EDGES else structure.num_v
    if structure.kind == LISTED:
        assert code | maps.EDGE_WEIGHT == maps.MEAN, "no other map is asked of listed pairs"
        return _listed(structure.t(), _listed(structure, dense(x), None, "mean"), None, "mean")
    if structure.is_on_device:
        return structure.forms.watch(propagate(dense(x), code, rows, structure))
    on_cpu = x.is_cpu
    code |= strategy_bits(structure, code, on_cpu)
    is_constant = on_cpu and not x.requires_grad
    if is_constant and (y := propagate_constant(x, code, rows, structure)) is not None:
        return y
    return narrowed(propagate(summable(x), code, rows, structure), x)


def reduce(
    structure: Incidences, to_edges: bool, x: Tensor, weights: Tensor | None, how: str,
    only_first: bool = True,
) -> Tensor:  # fmt: skip
    """Reduces each receiver's senders, whose rows are weighted by a column for each head.

    A mean divides by the receiver's degree. Equal extremes share the gradient, unless only the
    first is to get it.
    """
    if structure.kind == LISTED:
        return _listed(structure if to_edges else structure.t(), x, weights, how)
    code = maps.TO_EDGES if to_edges else maps.TO_VERTICES
    if weights is None and how in ("sum", "mean"):
        scale = maps.EDGE_MEAN if to_edges else maps.OUT_INVERSE
        return linear(structure, x, code | scale if how == "mean" else code)
    # Nothing may be rounded to half precision before the result is.
    is_one_op = how != "mean" and (weights is None or weights.dtype == x.dtype)
    wide = summable(x) if is_one_op else widened(x)
    weights = None if weights is None else weights.to(wide.dtype)
    if how in ("max", "min"):
        y, _ = segment_max(wide, weights, how == "max", only_first, to_edges, structure)
    else:
        y = segment_sum(wide, weights, None, to_edges, structure)
    if how == "mean":
        y = y / linear(structure, wide.new_ones(wide.shape[0], 1), code).clamp_min(1)
    return narrowed(structure.forms.watch(y) if structure.is_on_device else y, x)


def _listed(pairs: Any, x: Tensor, weights: Tensor | None, how: str) -> Tensor:
    wide, hop = widened(x), (pairs.members, pairs.edges, pairs.num_e)
    weights = None if weights is None else weights.to(wide.dtype)
    if how == "mean":
        counts = listed_sum(wide.new_ones(pairs.num_v, 1), None, *hop)
        shares = counts.view(-1).reciprocal().index_select(0, pairs.edges).unsqueeze(1)
        weights = shares if weights is None else weights * shares
    y = listed_sum(wide, weights, *hop)
    return narrowed(y if pairs.forms is None else pairs.forms.watch(y), x)


def as_matrix(x: Tensor) -> Tensor:
    """Features with one dimension, or with heads, as a matrix."""
    if not isinstance(x, Tensor) or x.dim() == 2:
        return x
    if x.dim() not in (1, 3):
        raise ValueError(
            "the features must have 2 dimensions, or 1, or 3 with heads, but have shape "
            f"{tuple(x.shape)}"
        )
    return dense(x).unsqueeze(1) if x.dim() == 1 else dense(x).flatten(1)


def shaped_like(y: Tensor, x: Tensor) -> Tensor:
    """Undoes ``as_matrix``, for a result with other rows."""
    return y if x.dim() == 2 else y.reshape(y.shape[0], *x.shape[1:])


def _by_head(values: Tensor, size: int, name: str, of: str, x: Tensor, like: Tensor) -> Tensor:
    """Weights as a matrix of ``like``'s dtype, with one column or one for each of x's heads."""
    if x.dim() == 3 and x.shape[1] > 1 and isinstance(values, Tensor):
        if values.shape in ((size, x.shape[1]), (size, x.shape[1], 1)):
            check_device(values, like, name)
            return values.flatten(1).to(like.dtype)
        of += f" and {x.shape[1]} heads"
    return per_item(values, size, name, of, like).unsqueeze(1)


def _times(y: Tensor, by_head: Tensor) -> Tensor:
    if by_head.shape[1] == 1:
        return y * by_head
    heads = by_head.shape[1]
    return (y.unflatten(1, (heads, y.shape[1] // heads)) * by_head.unsqueeze(2)).flatten(1)


def hop(
    structure: Incidences, x: Tensor, to_edges: bool, aggr: str, values: Tensor | None,
    drop_rate: float,
) -> Tensor:  # fmt: skip
    """dhg's ``v2e_aggregation`` or ``e2v_aggregation``. ``values`` is per distinct incidence."""
    checked_choice(aggr, "aggr", AGGREGATIONS)
    check_rate(drop_rate)
    if Hop(aggr, values, drop_rate).is_fixed():
        return shaped_like(reduce(structure, to_edges, as_matrix(x), None, aggr), x)

    senders = (structure.num_v, "vertices") if to_edges else (structure.num_e, "hyperedges")
    check_features(rows := as_matrix(x), *senders)
    wide, distinct, is_extreme = widened(rows), structure.distinct, aggr in ("max", "min")
    if values is None and drop_rate == 0 and is_extreme:
        return shaped_like(reduce(distinct, to_edges, rows, None, aggr), x)
    if values is not None:
        name = "v2e_weight" if to_edges else "e2v_weight"
        weights = _by_head(values, distinct.count, name, "incidences", x, wide)
    elif structure.counts is not None and not is_extreme:
        weights = constant_like(wide, structure.counts).unsqueeze(1)
    else:
        weights = wide.new_ones(distinct.count, 1)

    kept = weights
    if drop_rate > 0:
        kept = weights * (torch.rand_like(weights[:, 0]) >= drop_rate).unsqueeze(1)
    if aggr == "softmax_then_sum":
        kept = segment_softmax(kept, to_edges, distinct)
    y = reduce(distinct, to_edges, wide, kept, aggr if is_extreme else "sum")
    if aggr == "mean":
        if values is None and not to_edges:
            assert structure.weights is not None
            shares = constant_like(wide, structure.weights).unsqueeze(1)
        else:
            shares = wide.new_ones(wide.shape[0], weights.shape[1])
        y = _times(y, inverse(reduce(distinct, to_edges, shares, weights, "sum")))
    return shaped_like(narrowed(y, x), x)


def linear_by_head(structure: Incidences, x: Tensor, code: int) -> Tensor:
    """``linear``, for features that may have one dimension, or heads."""
    return shaped_like(linear(structure, as_matrix(x), code), x)


class Hop(NamedTuple):
    """The arguments of one hop."""

    aggr: str
    values: Tensor | None
    drop_rate: float

    @staticmethod
    def of(
        aggr: str, drop_rate: float, own_aggr: str | None, values: Tensor | None,
        own_rate: float | None,
    ) -> "Hop":  # fmt: skip
        """One of ``v2v``'s hops, whose own arguments overrule those for both."""
        rate = drop_rate if own_rate is None else own_rate
        return Hop(aggr if own_aggr is None else own_aggr, values, rate)

    def is_fixed(self) -> bool:
        """Whether the hop is a linear map that can be planned."""
        return self.values is None and self.drop_rate == 0 and self.aggr in ("mean", "sum")


def weigh(structure: Incidences, y: Tensor, e_weight: Tensor | None) -> Tensor:
    """dhg's ``v2e_update``: multiplies by the given hyperedge weights, or by the stored ones."""
    check_features(rows := as_matrix(y), structure.num_e, "hyperedges")
    assert structure.weights is not None
    weights = constant_like(y, structure.weights) if e_weight is None else e_weight
    by_head = _by_head(weights, structure.num_e, "e_weight", "hyperedges", y, y)
    return shaped_like(_times(rows, by_head), y)


def v2e(
    structure: Incidences, x: Tensor, aggr: str, values: Tensor | None,
    e_weight: Tensor | None, drop_rate: float,
) -> Tensor:  # fmt: skip
    if e_weight is None and Hop(aggr, values, drop_rate).is_fixed():
        mean = maps.EDGE_MEAN if aggr == "mean" else 0
        return linear_by_head(structure, x, maps.TO_EDGES | maps.EDGE_WEIGHT | mean)
    return weigh(structure, hop(structure, x, True, aggr, values, drop_rate), e_weight)


def fixed_v2v(first: Hop, e_weight: Tensor | None, second: Hop) -> int | None:
    """The code of ``v2v``, if it is a linear map that can be planned."""
    if e_weight is not None or not (first.is_fixed() and second.is_fixed()):
        return None
    code = maps.BOTH | maps.EDGE_WEIGHT | (maps.EDGE_MEAN if first.aggr == "mean" else 0)
    return code | (maps.OUT_INVERSE if second.aggr == "mean" else 0)


def v2v(
    structure: Incidences, x: Tensor, first: Hop, e_weight: Tensor | None, second: Hop
) -> Tensor:
    if (code := fixed_v2v(first, e_weight, second)) is not None:
        return linear_by_head(structure, x, code)
    return two_hops(structure, structure, x, first, e_weight, second)


def two_hops(
    sources: Incidences, targets: Incidences, x: Tensor, first: Hop, e_weight: Tensor | None,
    second: Hop,
) -> Tensor:  # fmt: skip
    """``v2v``, one hop at a time."""
    check_features(as_matrix(x), sources.num_v, "vertices")
    y = v2e(sources, widened(x), first.aggr, first.values, e_weight, first.drop_rate)
    return narrowed(hop(targets, y, False, second.aggr, second.values, second.drop_rate), x)


def smooth(structure: Incidences, x: Tensor, drop_rate: float) -> Tensor:
    """HGNN's smoothing. Only the first hop drops incidences, so its mean is (1 - rate) L x."""
    if drop_rate == 0:
        return linear(structure, x, maps.HGNN)
    check_features(x, structure.num_v, "vertices")
    wide = widened(x)
    assert structure.weights is not None
    column = constant_like(wide, structure.weights).unsqueeze(1)
    # Dv^-½ Dv, by a map that refuses negative degrees.
    roots = linear(structure, column, maps.TO_VERTICES | maps.OUT_ROOT)
    y = hop(structure, wide * inverse(roots), True, "sum", None, drop_rate)
    code = maps.TO_VERTICES | maps.EDGE_WEIGHT | maps.EDGE_MEAN | maps.OUT_ROOT
    return narrowed(linear(structure, y, code), x)

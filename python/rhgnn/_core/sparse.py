"""Products with constant sparse matrices, and reductions over pairs in the caller's order."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._native import tracing
from .._native.torch_internals import is_learned, may_be_repeated
from .._ops.activate import draw_seed
from .._ops.checks import DTYPES, check_device
from .._ops.listed import listed_dots
from .._ops.map import propagate, propagate_epilogue
from .._ops.reduce import pair_dots
from .._ops.softmax import segment_softmax
from .._sparse import Incidences, maps
from .._sparse.factors import Factor, factor_of
from .._sparse.incidences import LISTED, SORTED
from .._sparse.pairs import pairs_of
from .._sparse.products import Product, product_of
from .aggregate import reduce
from .epilogue import activated
from .precision import FULL_PRECISION, narrowed, summable, widened
from .reuse import strategy_bits

__all__ = ["Factor", "dots", "factor_of", "normalised", "pairs_of", "product", "weighted"]

# The search for a matrix's plan takes as long as some 128 products, which from so many entries is
# seconds. So it waits until that many have been made.
_SLOW_SEARCH_ENTRIES, _PATIENCE = 1 << 21, 128


class Planned(NamedTuple):
    """A product of factors and scales. Once it has been baked, it is a map of ``structure``."""

    factors: list[Factor]
    scales: list[Tensor | None]
    known: Product | None = None
    structure: Incidences | None = None
    code: int = 0

    def times(
        self, x: Tensor, bias: Tensor | None, residual: Tensor | None, relu: bool, rate: float,
        seed: Tensor | None,
    ) -> Tensor:  # fmt: skip
        if x.is_cpu and x.dtype not in FULL_PRECISION:
            bias, residual = (None if term is None else term.float() for term in (bias, residual))
            return self.times(x.float(), bias, residual, relu, rate, seed).to(x.dtype)
        factors, scales, known, structure, code = self
        if structure is None:
            y = _hop_by_hop(widened(x), factors, scales)
            for term in (bias, residual):
                y = y if term is None else y + term
            y = narrowed(activated(y, relu, rate, seed), x)
            return y if known is None else known.watch(y)
        rows = structure.num_v
        if bias is None and residual is None and not relu and rate == 0:
            return propagate(x, code, rows, structure)
        return propagate_epilogue(x, bias, residual, code, 0, relu, rate, seed, rows, structure)[0]


def planned(
    like: Tensor, factors: Sequence[Factor], scales: Sequence[Tensor | None], saves: bool = True
) -> Planned:
    """Counts a use of the product with a matrix that has the rows, dtype and device of ``like``."""
    factors, scales, can_bake = _checked(like, factors, scales)
    # A recomputation must save the tensors that its forward pass did, whatever is kept by then.
    known = product_of(factors, scales) if can_bake and not (saves and may_be_repeated()) else None
    if known is None or (structure := known.baked) is None:
        return Planned(factors, scales, known)
    code = maps.PRODUCT | (maps.BOTH if len(factors) == 2 else maps.TO_VERTICES)
    search_is_slow = len(factors) == 1 and structure.count >= _SLOW_SEARCH_ENTRIES
    code |= strategy_bits(structure, code, patience=_PATIENCE if search_is_slow else 0)
    return Planned(factors, scales, known, structure, code)


def product(
    x: Tensor, factors: Sequence[Factor], scales: Sequence[Tensor | None] | None = None, *,
    bias: Tensor | None = None, residual: Tensor | None = None,
    relu: bool = False, rate: float = 0.0, seed: Tensor | None = None, saves: bool = True,
) -> Tensor:  # fmt: skip
    """dropout(relu(diag(scales[2]) F2 diag(scales[1]) F1 diag(scales[0]) x + bias + residual)).

    There are one or two factors, and one scale more. Their numbers get no gradient, and are baked
    into a plan once they are reused. A caller that records no gradient says so by ``saves=False``.
    """
    scales = [None] * (len(factors) + 1) if scales is None else scales
    plan = planned(x, factors, scales, saves)
    return plan.times(x, bias, residual, relu, rate, draw_seed(rate, x) if seed is None else seed)


def _checked(
    x: Tensor, factors: Sequence[Factor], scales: Sequence[Tensor | None]
) -> tuple[list[Factor], list[Tensor | None], bool]:
    """The factors and scales as constants, and whether they may be baked."""
    if len(factors) not in (1, 2) or len(scales) != len(factors) + 1:
        raise ValueError(f"a product has 1 or 2 factors and a scale more, not {len(factors)}")
    if x.dim() != 2 or x.dtype not in DTYPES:
        raise TypeError(f"expected a floating-point matrix, not {x.dtype} {tuple(x.shape)}")
    sizes, checked, can_bake = [x.shape[0]], [], True
    summed = torch.promote_types(x.dtype, torch.float32)

    def constant(vector: Tensor, size: int) -> Tensor:
        nonlocal can_bake
        if vector.shape != (size,):
            raise ValueError(f"expected {size} values or scales, not shape {tuple(vector.shape)}")
        check_device(vector, x, "a factor or a scale")
        if is_learned(vector) or tracing.varies(vector):
            vector, can_bake = vector.detach(), False
        return vector.resolve_neg() if vector.dtype in FULL_PRECISION else vector.to(summed)

    for factor in factors:
        pairs, values = factor
        if pairs.num_v != sizes[-1]:
            raise ValueError(f"a factor with {pairs.num_v} columns cannot take {sizes[-1]} rows")
        sizes.append(pairs.num_e)
        can_bake &= pairs.kind not in (SORTED, LISTED)
        checked.append(factor if values is None else Factor(pairs, constant(values, pairs.count)))
    scales = [v if v is None else constant(v, size) for v, size in zip(scales, sizes, strict=True)]
    return checked, [*scales], can_bake


def _hop_by_hop(x: Tensor, factors: Sequence[Factor], scales: Sequence[Tensor | None]) -> Tensor:
    y = x if scales[0] is None else x * scales[0].to(x.dtype).unsqueeze(1)
    for (pairs, values), scale in zip(factors, scales[1:], strict=True):
        y = reduce(*pairs.as_hop(), y, None if values is None else values.unsqueeze(1), "sum")
        if scale is not None:
            y = y.mul_(scale.to(x.dtype).unsqueeze(1))
    return y


def weighted(
    x: Tensor, pairs: Incidences, weight: Tensor | None, how: str = "sum", only_first: bool = False
) -> Tensor:
    """``reduce`` from sources to targets. Equal extremes share the gradient, as in torch."""
    return reduce(*pairs.as_hop(), x, weight, how, only_first)


def dots(senders: Tensor, receivers: Tensor, pairs: Incidences, heads: int) -> Tensor:
    """For each pair and head, its sender's row times its receiver's."""
    a, b = summable(senders), summable(receivers)
    if pairs.kind == LISTED and pairs.edges is not None:
        return narrowed(listed_dots(a, b, pairs.members, pairs.edges, heads), senders)
    structure, to_edges = pairs.as_hop()
    return narrowed(pair_dots(*((a, b) if to_edges else (b, a)), None, heads, structure), senders)


def normalised(scores: Tensor, pairs: Incidences) -> Tensor:
    """The softmax of each column of the pairs' scores, within each receiver."""
    structure, to_edges = pairs.as_hop()
    shares = narrowed(segment_softmax(summable(scores), to_edges, structure), scores)
    return structure.forms.watch(shares) if structure.is_on_device else shares

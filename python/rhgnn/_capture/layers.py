"""Runs a projection and the constant aggregation after it as a bound layer, like rhgnn's own.

The layer adds the bias after the aggregation, and aggregates steady features before it projects
them. That gives torch's results only for finite numbers, so any others take the separate ops.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from .._core.epilogue import activated
from .._core.projection import projected
from .._core.sparse import Factor
from .._native import tracing
from .._native.abi import Placement
from .._native.graph import Graph
from .._native.torch_internals import describe_call
from .._ops.backends import compressed, dropout
from .._ops.backends.choice import backend_for
from .._ops.backends.cpu import CPU
from .._ops.backends.products import suits_go
from .._ops.layer import Layer, keep_bound
from .._ops.map import gate, propagate
from .._ops.passes import Grads
from .._sparse import Incidences, kept, maps
from . import zeros


def may_go_last(x: Tensor, out_width: int) -> bool:
    """Whether x is constant, and so narrow that comparing it costs little beside its projection."""
    return not x.requires_grad and x.layout is torch.strided and x.shape[1] <= 2 * out_width


@tracing.whole
def layer(
    x: Tensor, weight: Tensor, inner: Tensor | None, token: Tensor | None, outer: Tensor | None,
    seed: Tensor | None, structure: Incidences, code: int, relu: bool, rate: float,
    dense: Factor | None,
) -> Tensor:  # fmt: skip
    """dropout(relu(map(x · weightᵀ + inner) + outer)), for the map ``code`` of a baked product.

    ``token`` is that of x's compression. ``dense`` is the map, if the program has a dense matrix.
    """
    bias, bias_map = (outer, 0) if inner is None else (inner, code)
    described = describe_call((x, weight, bias))
    features = compressed.features_of(x, token, compressed.read)
    graph, work = structure.graph(), features.work if features else None
    if described and features is None and may_go_last(x, weight.shape[0]):
        x, work = kept.steady(x, torch.is_grad_enabled() and weight.requires_grad)
    goes_last = features is None and work is not None
    guard = code, bias_map, described, relu, rate, goes_last, features is None
    if (bound := graph.layers.get(guard)) is None:
        bound = keep_bound(graph, guard, [_bind(graph, guard, x, weight, bias)])
    can_run = bound[0] is not None and (inner is None or outer is None)
    if can_run and dense and not goes_last:  # its zeros must meet no NaN in the projection
        can_run = features is not None and features.is_finite(x)
    total = sum(inner.tolist()) if inner is not None and can_run else 0.0
    total += float(weight.detach().sum()) if goes_last or dense else 0.0
    if not (can_run and math.isfinite(total)):
        if token is None:
            z = projected(x, weight, inner)
        else:
            z = zeros.sparsely_projected(x, weight, inner, token)
        y = zeros.times(dense, z) if dense else propagate(z, code, structure.num_v, structure)
        return activated(y if outer is None else y + outer, relu, rate, seed)
    known = x if goes_last else None, token, structure, code, bias_map, rate, dense
    exactly = functools.partial(_backward_by_ops, *known)
    decided = bound[0].placement, dropout.seed_value(seed, rate, x)
    return bound[0].apply(x, weight, bias, structure, graph, decided, features, work, exactly)


def _bind(
    graph: Graph, guard: tuple[Any, ...], x: Tensor, weight: Tensor, bias: Tensor | None
) -> Layer | None:
    """No vertex is skipped, as torch reads the NaNs of all."""
    code, bias_map, described, relu, rate, goes_last, is_dense = guard
    takes_x = suits_go(weight.numel()) and x.layout is torch.strided if is_dense else True
    if not (described and takes_x and backend_for(weight) is CPU):
        return None
    if x.shape[0] != graph.num_v or not (weight.numel() and graph.num_active):
        return None
    return Layer(
        graph, None, code, bias_map, (x, weight, bias), relu, rate, active=graph.num_v, varies=True,
        placement=int(Placement.LAST if goes_last else Placement.FIRST_OF_ALL),
    )  # fmt: skip


def _backward_by_ops(
    x: Tensor | None, token: Tensor | None, structure: Incidences, code: int, bias_map: int,
    rate: float, dense: Factor | None, wanted: tuple[bool, ...], grad: Tensor | None,
    multiplied: Tensor, weight: Tensor, mask: Tensor | None,
) -> Grads:  # fmt: skip
    """The gradients in the program's own order, which spreads a NaN as torch does.

    A layer's own ops reorder the sums and skip zeros. x is None if it is what was multiplied.
    """
    if grad is None:
        return None, None, None
    x, rows = multiplied if x is None else x, structure.num_v
    if mask is not None:
        grad = gate(grad, mask, 0, rate, False, rows, None)[0]
    code = maps.transposed(code)
    back = zeros.times(dense.t(), grad) if dense else propagate(grad, code, rows, structure)
    return (
        back @ weight if wanted[0] else None,
        zeros.weight_gradient(back, back.sum(0), x, token) if wanted[1] else None,
        (back if bias_map else grad).sum(0) if wanted[2] else None,
    )

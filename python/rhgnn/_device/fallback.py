"""The kernels' work as torch operations, for any device and dtype. ``ops`` has checked the tensors.

Like the kernels, these never wait for the device once they have seen the hypergraph.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from .._native.graph import Graph
from .._ops import maps
from .._ops.propagate import new_mask
from . import dropout
from .pattern import Pattern

# The most elements in a temporary that has a row for each incidence.
_CHUNK = 1 << 24


def _wide(x: Tensor) -> Tensor:
    """Detached too, as autograd is above the kernels."""
    return x.detach() if x.dtype == torch.float64 else x.detach().float()


def _columns(x: Tensor, graph: Graph) -> Iterator[slice]:
    step = max(_CHUNK // max(graph.incidences, 1), 1)
    return (slice(first, first + step) for first in range(0, x.shape[1], step))


def _factors(pattern: Pattern, bias_map: int, like: Tensor) -> Tensor:
    ones = like.new_ones(pattern.graph.num_v, 1)
    return pattern.map(ones, bias_map) if bias_map else ones


def _end(
    y: Tensor, live: Tensor | None, vertices: Tensor | None, first_column: int,
    relu: bool, rate: float, seed: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """``live`` is a column that is False where a row is a sum of nothing."""
    rows, width = y.shape
    passed = ~(y <= 0) if relu else torch.ones_like(y, dtype=torch.bool)
    if rate > 0:
        ids = torch.arange(rows, device=y.device) if vertices is None else vertices
        passed &= dropout.is_kept(seed, ids, first_column, width, rate)
    if live is not None:
        passed &= live
    mask = dropout.packed(passed) if relu or rate > 0 else new_mask(y, rows, False, 0)
    return torch.where(passed, y * dropout.scale(rate), 0), mask


def propagate(x: Tensor, graph: Graph, code: int, rows: int) -> Tensor:
    return Pattern(graph, x.device).map(_wide(x), code).to(x.dtype)


def finish(
    x: Tensor, graph: Graph, bias: Tensor | None, residual: Tensor | None, code: int,
    bias_map: int, relu: bool, rate: float, seed: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    pattern, live = Pattern(graph, x.device), None
    y = pattern.map(_wide(x), code)
    if residual is None and code & (maps.HOPS | maps.COMPACT_IN):
        live = pattern.is_active if bias is None or bias_map else None
    if bias is not None:
        y = y.addcmul(_factors(pattern, bias_map, y), _wide(bias))
    if residual is not None:
        y = y + _wide(residual)
    y, mask = _end(y, live, None, 0, relu, rate, seed)
    return y.to(x.dtype), mask


def activate(
    x: Tensor, vertices: Tensor | None, first_column: int, relu: bool, rate: float, seed: int
) -> tuple[Tensor, Tensor]:
    y, mask = _end(_wide(x), None, vertices, first_column, relu, rate, seed)
    return y.to(x.dtype), mask


def gate(
    grad: Tensor, graph: Graph | None, mask: Tensor | None, bias_map: int, rate: float,
    wants_bias: bool, rows: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    y = terms = _wide(grad) * dropout.scale(rate)
    if mask is not None:
        y = terms = torch.where(dropout.unpacked(mask, y.shape[1]), y, 0)
    if graph is not None:
        pattern = Pattern(graph, grad.device)
        if bias_map:
            y = torch.where(pattern.is_active, y, 0)
            terms = y * _factors(pattern, bias_map, y) if wants_bias else y
        if rows != graph.num_v:
            y = y[pattern.active]
    return y.to(grad.dtype), terms.sum(0).to(grad.dtype) if wants_bias else grad.new_empty(0)


def weighted_sum(x: Tensor, graph: Graph, values: Tensor, to_edges: bool) -> Tensor:
    return Pattern(graph, x.device).hop(_wide(x), _wide(values), to_edges).to(x.dtype)


def dots(vertices: Tensor, graph: Graph, edges: Tensor) -> Tensor:
    ends, left, right = Pattern(graph, edges.device).ends, _wide(vertices), _wide(edges)
    out = left.new_zeros(graph.incidences)
    for part in _columns(left, graph):
        out += (left[:, part][ends[0]] * right[:, part][ends[1]]).sum(1)
    return out.to(vertices.dtype)


def _reduced(values: Tensor, receivers: Tensor, size: int, start: float, how: str) -> Tensor:
    out = values.new_full((size, values.shape[1]), start)
    return out.scatter_reduce_(0, receivers.unsqueeze(1).expand_as(values), values, how)


def argmax(x: Tensor, graph: Graph, values: Tensor | None, to_edges: bool) -> Tensor:
    pattern, wide, none = Pattern(graph, x.device), _wide(x), graph.incidences
    senders, receivers = pattern.ends[int(not to_edges)], pattern.ends[int(to_edges)]
    size, numbers = pattern.size(to_edges), torch.arange(none, device=x.device).unsqueeze(1)
    out = x.new_empty(size, x.shape[1], dtype=torch.int64)
    for part in _columns(x, graph):
        messages = wide[:, part][senders]
        if values is not None:
            messages *= _wide(values).unsqueeze(1)
        largest = _reduced(messages, receivers, size, -torch.inf, "amax")
        first_nan, first = (
            _reduced(torch.where(wins, numbers, none), receivers, size, none, "amin")
            for wins in (messages.isnan(), messages == largest[receivers])
        )
        out[:, part] = torch.where(first_nan < none, first_nan, first)
    return out.masked_fill_(out == none, -1)


def softmax(scores: Tensor, graph: Graph, to_edges: bool) -> Tensor:
    pattern, wide = Pattern(graph, scores.device), _wide(scores)
    receivers = pattern.ends[int(to_edges)]
    largest = _reduced(wide.unsqueeze(1), receivers, pattern.size(to_edges), -torch.inf, "amax")
    powers = (wide - largest[receivers, 0]).exp()
    totals = pattern.hop(wide.new_ones(pattern.size(not to_edges), 1), powers, to_edges)
    return (powers / totals[receivers, 0]).to(scores.dtype)


def attend(
    vertex: Tensor, graph: Graph, edge: Tensor, to_edges: bool, slope: float,
    low: float, high: float, rate: float, seed: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    ends = Pattern(graph, vertex.device).ends
    sums = _wide(vertex)[ends[0]] + _wide(edge)[ends[1]]
    slopes = torch.ones_like(sums).masked_fill_(sums <= 0, slope) * dropout.scale(rate)
    if rate > 0:
        slopes *= dropout.is_kept(seed, ends.new_zeros(1), 0, graph.incidences, rate)[0]
    scores = sums * slopes
    clamped = scores.clamp(low, high)
    slopes = torch.where(clamped == scores, slopes, 0)
    return softmax(clamped, graph, to_edges).to(vertex.dtype), slopes.to(vertex.dtype)

"""The ops' forward passes as gathers and scatters, which ONNX has and its runtimes know.

An index that the model takes as a tensor stays an input. A Hypergraph becomes constants.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._native.torch_internals import without_tracing
from .._sparse import Incidences, maps
from .backends.torch_ops import TORCH
from .unplanned import map_by_segments


def is_exporting() -> bool:
    return torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export()


def _ends(structure: Incidences, to_edges: bool, like: Tensor) -> tuple[Tensor, Tensor]:
    """Each incidence's sender and receiver."""
    vertices, edges = structure.members, structure.edges
    if edges is None:
        with without_tracing():
            vertices, edges = (row.clone() for row in TORCH.ends(structure, like.device))
    return (vertices.long(), edges.long()) if to_edges else (edges.long(), vertices.long())


def _scattered(rows: Tensor, receivers: Tensor, size: int, how: str = "sum") -> Tensor:
    """``index_add`` would become ScatterND, whose threads race in ONNX Runtime."""
    index, zeros = receivers.unsqueeze(1).expand_as(rows), rows.new_zeros(size, rows.shape[1])
    if how == "sum":
        return zeros.scatter_add(0, index, rows)
    start = torch.full_like(zeros, -torch.inf if how == "amax" else torch.inf)
    counts = _scattered(rows.new_ones(rows.shape[0], 1), receivers, size)
    return torch.where(counts > 0, start.scatter_reduce(0, index, rows, how), zeros)


def _reduced(
    x: Tensor, structure: Incidences, weights: Tensor | None, to_edges: bool, how: str = "sum"
) -> Tensor:
    senders, receivers = _ends(structure, to_edges, x)
    rows = x.index_select(0, senders)
    if weights is not None:
        heads = weights.shape[1]
        rows = (rows.unflatten(1, (heads, x.shape[1] // heads)) * weights.unsqueeze(2)).flatten(1)
    return _scattered(rows, receivers, structure.size(to_edges), how)


class _Sums:
    """As much of a back end as ``map_by_segments`` needs."""

    @staticmethod
    def segment_sum(x: Tensor, structure: Incidences, *arguments: Any) -> Tensor:
        return _reduced(x, structure, None, arguments[-1])


def _mapped(x: Tensor, code: int, structure: Incidences) -> Tensor:
    """Traced code keeps the rows of isolated vertices, so the flags that drop them mean nothing."""
    if structure.forms is None:
        return map_by_segments(_Sums, x, code, structure).to(x.dtype)  # type: ignore[arg-type]
    for hop in (hop for hop in (maps.TO_EDGES, maps.TO_VERTICES) if code & hop):
        with without_tracing():
            whole = maps.both_hops(code) & ~maps.HOPS | code & maps.HOPS
            offsets, *entries = structure.graph().hop(whole, hop == maps.TO_EDGES)
            ids = entries[0].long(), torch.repeat_interleave(offsets.diff().long())
            senders, receivers = (each.to(x.device) for each in ids)
            values, size = entries[1].to(x.device, x.dtype).unsqueeze(1), len(offsets) - 1
        x = _scattered(x.index_select(0, senders) * values, receivers, size)
    return x


def _activated(y: Tensor, op: Any) -> tuple[Tensor, None]:
    return torch.dropout(y.relu() if op.relu else y, op.rate, op.rate > 0), None


def _propagate_epilogue(op: Any) -> tuple[Tensor, None]:
    y = _mapped(op.x, op.code, op.structure)
    if op.bias is not None:
        ones = y.new_ones(y.shape[0], 1)
        y = y + (_mapped(ones, op.bias_map, op.structure) * op.bias if op.bias_map else op.bias)
    return _activated(y if op.residual is None else y + op.residual, op)


def _segment_softmax(op: Any) -> Tensor:
    receivers, size = _ends(op.structure, op.to_edges, op.scores)[1], op.structure.size(op.to_edges)
    powers = (op.scores - _scattered(op.scores, receivers, size, "amax")[receivers]).exp()
    return powers / _scattered(powers, receivers, size)[receivers]


def _pair_scores(op: Any) -> tuple[Tensor, None]:
    vertices, edges = _ends(op.structure, True, op.edges)
    scores = torch.nn.functional.leaky_relu(op.vertices[vertices] + op.edges[edges], op.slope)
    scores = torch.dropout(scores, op.rate, op.rate > 0)
    return scores if op.low is None and op.high is None else scores.clamp(op.low, op.high), None


def _smooth_links(op: Any) -> Tensor:
    with without_tracing():
        links, values = op.links()
        values = values.to(op.x.device, op.x.dtype)
    return _reduced(op.x, links, values, False)


# By the names of the ops' classes.
FORWARDS: dict[str, Callable[[Any], Any]] = {
    "Activate": lambda op: _activated(op.x, op),
    "Compress": lambda op: op.x.new_zeros(1, dtype=torch.int64),
    "Ends": lambda op: torch.stack(_ends(op.structure, True, op.like)),
    "PairScores": _pair_scores,
    "Project": lambda op: torch.nn.functional.linear(op.x, op.weight, op.bias),
    "Propagate": lambda op: _mapped(op.x, op.code, op.structure),
    "PropagateEpilogue": _propagate_epilogue,
    "Resident": lambda op: op.constant.to(op.like),
    "SegmentMax": lambda op: (
        _reduced(op.x, op.structure, op.values, op.to_edges, "amax" if op.largest else "amin"),
        None,
    ),
    "SegmentSoftmax": _segment_softmax,
    "SegmentSum": lambda op: _reduced(op.x, op.structure, op.values, op.to_edges),
    "SmoothLinks": _smooth_links,
    "Spread": lambda op: op.x[_ends(op.structure, op.to_edges, op.x)[1]],
    "Totals": lambda op: _scattered(
        op.x, _ends(op.structure, op.to_edges, op.x)[1], op.structure.size(op.to_edges)
    ),
}

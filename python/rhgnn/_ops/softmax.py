"""Normalises per-incidence scores within each receiver."""

from typing import Any

import torch
from torch import Tensor

from .._native import buffers
from .._structure import SCHEMA, Args, resolve
from .registry import borrowed, define, is_precise, restore, save
from .weighted import spread, totals


def _softmax(scores: Tensor, to_edges: bool, *args: Any) -> Tensor:
    graph = resolve(*args)
    scores, out = (
        borrowed(scores, scores, graph.incidences),
        buffers.empty(scores, graph.incidences),
    )
    graph.owner.call(
        "softmax", torch.get_num_threads(), is_precise(scores), graph.value, to_edges,
        scores.data_ptr(), out.data_ptr(),
    )  # fmt: skip
    return out


def _scores_grad(grad: Tensor, shares: Tensor, to_edges: bool, graph: Args) -> Tensor:
    return shares * (grad - spread(totals(shares * grad, to_edges, graph), to_edges, graph))


def _softmax_setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.to_edges = inputs[1]
    save(ctx, inputs[2:], output)


def _softmax_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    graph, (shares,) = restore(ctx)
    return _scores_grad(grad, shares, ctx.to_edges, graph), *(None,) * 6


softmax = define(
    f"softmax(Tensor scores, bool to_edges, {SCHEMA}) -> Tensor",
    _softmax,
    lambda scores, *args: scores.new_empty(scores.shape),
    _softmax_setup,
    _softmax_backward,
)


def _attend(
    vertex: Tensor, edge: Tensor, to_edges: bool, slope: float, low: float | None,
    high: float | None, rate: float, seed: Tensor | None, *args: Any,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    graph = resolve(*args)
    vertex, edge = borrowed(vertex, vertex, graph.num_v), borrowed(edge, vertex, graph.num_e)
    shares, slopes = (buffers.empty(vertex, graph.incidences) for _ in range(2))
    graph.owner.call(
        "attend", torch.get_num_threads(), is_precise(vertex), graph.value, to_edges, slope,
        -torch.inf if low is None else low, torch.inf if high is None else high,
        rate, 0 if seed is None else int(seed),
        vertex.data_ptr(), edge.data_ptr(), shares.data_ptr(), slopes.data_ptr(),
    )  # fmt: skip
    return shares, slopes


def _attend_fake(vertex: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    incidences = args[7].shape[-1]
    return vertex.new_empty(incidences), vertex.new_empty(incidences)


def _attend_setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.to_edges = inputs[2]
    ctx.mark_non_differentiable(output[1])
    save(ctx, inputs[8:], *output)


def _attend_backward(ctx: Any, grad: Tensor, _: Any) -> tuple[Any, ...]:
    graph, (shares, slopes) = restore(ctx)
    sums_grad = _scores_grad(grad, shares, ctx.to_edges, graph) * slopes
    return totals(sums_grad, False, graph), totals(sums_grad, True, graph), *(None,) * 11


# softmax(clamp(dropout(leaky_relu(vertex score + hyperedge score)), low, high)) in one pass. The
# second result is each score's slope, for the gradient.
attend = define(
    "attend(Tensor vertex, Tensor edge, bool to_edges, float slope, float? low, float? high, "
    f"float rate, Tensor? seed, {SCHEMA}) -> (Tensor, Tensor)",
    _attend,
    _attend_fake,
    _attend_setup,
    _attend_backward,
)

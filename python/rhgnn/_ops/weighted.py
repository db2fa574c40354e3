"""Hops with a weight on each incidence. Time and memory are linear in the incidences."""

from typing import Any

import torch
from torch import Tensor

from .._native import buffers
from .._native.graph import address
from .._structure import SCHEMA, Args, resolve
from .registry import borrowed, define, is_precise, restore, save

_NO_GRAPH = (None,) * 5


def _receivers(to_edges: bool, graph: tuple[Any, ...]) -> int:
    return graph[4] if to_edges else graph[3]


def _weighted_sum(x: Tensor, values: Tensor, to_edges: bool, *args: Any) -> Tensor:
    graph, threads, precise = resolve(*args), torch.get_num_threads(), is_precise(x)
    x, values, (senders, width) = x.contiguous(), borrowed(values, x, graph.incidences), x.shape
    size = graph.owner.ask("weighted_scratch", threads, precise, graph.value, to_edges, width)
    out, scratch = (
        buffers.empty(x, _receivers(to_edges, args), width),
        buffers.Scratch(size, precise),
    )
    graph.owner.call(
        "weighted_sum", threads, precise, graph.value, to_edges, senders, out.shape[0], width, size,
        x.data_ptr(), out.data_ptr(), scratch.address, values.data_ptr(),
    )  # fmt: skip
    return out


def _save_pair(ctx: Any, graph: tuple[Any, ...], first: Tensor, second: Tensor) -> None:
    """Each factor of a product is needed only for the gradient of the other."""
    wants_first, wants_second = ctx.needs_input_grad[:2]
    save(ctx, graph, first if wants_second else None, second if wants_first else None)


def _weighted_sum_setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.to_edges = inputs[2]
    _save_pair(ctx, inputs[3:], *inputs[:2])


def _weighted_sum_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    graph, (x, values) = restore(ctx)
    grad = grad.contiguous()
    x_grad = None if values is None else weighted_sum(grad, values, not ctx.to_edges, *graph)
    values_grad = None
    if x is not None:
        values_grad = dots(x, grad, *graph) if ctx.to_edges else dots(grad, x, *graph)
    return x_grad, values_grad, None, *_NO_GRAPH


weighted_sum = define(
    f"weighted_sum(Tensor x, Tensor values, bool to_edges, {SCHEMA}) -> Tensor",
    _weighted_sum,
    lambda x, values, to_edges, *graph: x.new_empty(_receivers(to_edges, graph), x.shape[1]),
    _weighted_sum_setup,
    _weighted_sum_backward,
)


def _dots(vertices: Tensor, edges: Tensor, *args: Any) -> Tensor:
    graph, width = resolve(*args), vertices.shape[1]
    vertices = borrowed(vertices, vertices, graph.num_v, width)
    edges = borrowed(edges, vertices, graph.num_e, width)
    out = buffers.empty(vertices, graph.incidences)
    graph.owner.call(
        "dots", torch.get_num_threads(), is_precise(vertices), graph.value, width,
        vertices.data_ptr(), edges.data_ptr(), out.data_ptr(),
    )  # fmt: skip
    return out


def _dots_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    graph, (vertices, edges) = restore(ctx)
    return (
        None if edges is None else weighted_sum(edges, grad, False, *graph),
        None if vertices is None else weighted_sum(vertices, grad, True, *graph),
        *_NO_GRAPH,
    )


# For each incidence, its vertex's row times its hyperedge's.
dots = define(
    f"dots(Tensor vertices, Tensor edges, {SCHEMA}) -> Tensor",
    _dots,
    lambda vertices, edges, members, *graph: vertices.new_empty(members.shape[-1]),
    lambda ctx, inputs, output: _save_pair(ctx, inputs[2:], *inputs[:2]),
    _dots_backward,
)


def totals(values: Tensor, to_edges: bool, graph: Args) -> Tensor:
    """Sums per-incidence values within each receiver."""
    ones = values.new_ones(_receivers(not to_edges, graph), 1)
    return weighted_sum(ones, values, to_edges, *graph).squeeze(1)


def spread(values: Tensor, to_edges: bool, graph: Args) -> Tensor:
    """Gives each incidence its receiver's value."""
    ones, column = values.new_ones(_receivers(not to_edges, graph), 1), values.unsqueeze(1)
    return dots(ones, column, *graph) if to_edges else dots(column, ones, *graph)


def _argmax(x: Tensor, values: Tensor | None, to_edges: bool, *args: Any) -> Tensor:
    graph, width = resolve(*args), x.shape[1]
    x = borrowed(x, x, _receivers(not to_edges, args), width)
    values = None if values is None else borrowed(values, x, graph.incidences)
    out = x.new_empty(_receivers(to_edges, args), width, dtype=torch.int64)
    graph.owner.call(
        "argmax", torch.get_num_threads(), is_precise(x), graph.value, to_edges,
        x.shape[0], out.shape[0], width, x.data_ptr(), out.data_ptr(), address(values),
    )  # fmt: skip
    return out


# Per receiver and column, the incidence with the largest message, or -1 if there is none.
argmax = define(
    f"argmax(Tensor x, Tensor? values, bool to_edges, {SCHEMA}) -> Tensor",
    _argmax,
    lambda x, values, to_edges, *graph: x.new_empty(
        _receivers(to_edges, graph), x.shape[1], dtype=torch.int64
    ),
)


def _new_ends(members: Tensor, *args: Any) -> Tensor:
    return members.new_empty(2, members.shape[-1], dtype=torch.int64)


def _ends(*args: Any) -> Tensor:
    graph, out = resolve(*args), _new_ends(*args)
    graph.owner.call("ends", graph.value, out[0].data_ptr(), out[1].data_ptr())
    return out


# Each incidence's vertex, over its hyperedge.
ends = define(f"ends({SCHEMA}) -> Tensor", _ends, _new_ends)

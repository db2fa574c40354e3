"""The CPU's back end: Go's vector kernels, on torch's threads."""

from typing import Any

import torch
from torch import Tensor

from ..._native import buffers
from ..._native.graph import Graph, address
from ..._native.library import is_float64, library
from ..._sparse import Incidences
from ..._sparse.features import Features
from . import compressed, dropout, products
from .interface import Attention, Chosen, RowEpilogue, Seed, matrix_call
from .torch_ops import TORCH


def _call(name: str, x: Tensor, structure: Incidences, *args: Any) -> None:
    graph = structure.graph()
    graph.owner.call(name, torch.get_num_threads(), is_float64(x), graph.value, *args)


def _heads(weights: Tensor | None) -> int:
    return 1 if weights is None else weights.shape[1]


def _over_pairs(
    is_sum: bool, source: Tensor, target: Tensor, x: Tensor, y: Tensor, by_pair: Tensor | None
) -> None:
    sizes = source.shape[0], x.shape[0], y.shape[0], _heads(by_pair), x.shape[1]
    pointers = map(address, (source, target, x, y, by_pair))
    library().call("over_pairs", torch.get_num_threads(), is_float64(x), is_sum, *sizes, *pointers)


def _may_hide_nan(chosen: Chosen | None, *factors: Tensor | None) -> bool:
    """Go skips what is not chosen, which equals multiplying it by 0 only if it is finite."""
    if chosen is None or not chosen.strict:
        return False
    return not all(factor is None or factor.detach().sum().isfinite() for factor in factors)


class Cpu:
    # Only the checks of other devices call these. Streaming and the cache call Go themselves.
    block_sums = staticmethod(TORCH.block_sums)
    compare = staticmethod(TORCH.compare)

    def propagate(
        self, x: Tensor, graph: Graph, code: int, rows: int, epilogue: RowEpilogue | None
    ) -> Tensor:
        threads, float64, width = torch.get_num_threads(), is_float64(x), x.shape[1]
        size = graph.scratch_size(threads, float64, code, width)
        out, scratch = buffers.POOL.allocate(x.dtype, (rows, width), (size,) if size else None)
        call = matrix_call(x, out, scratch), epilogue and epilogue.as_call()
        graph.owner.call("propagate", threads, float64, graph.value, code, *call)
        return out

    def activate(
        self, x: Tensor, epilogue: RowEpilogue, vertices: Tensor | None, first_column: int
    ) -> Tensor:
        out = buffers.empty(x, *x.shape)
        end = epilogue.as_call(vertices=address(vertices), first_column=first_column)
        library().call("activate", torch.get_num_threads(), is_float64(x), matrix_call(x, out), end)
        return out

    def gate(
        self, grad: Tensor, graph: Graph | None, epilogue: RowEpilogue, wants_bias: bool, rows: int
    ) -> tuple[Tensor, Tensor]:
        width, handle = grad.shape[1], graph.value if graph else 0
        out, bias_grad = buffers.POOL.allocate(grad.dtype, (rows, width), (width * wants_bias,))
        call = matrix_call(grad, out), epilogue.as_call(), bias_grad.data_ptr()
        library().call("gate", torch.get_num_threads(), is_float64(grad), handle, *call)
        return out, bias_grad

    def segment_sum(
        self,
        x: Tensor,
        structure: Incidences,
        weights: Tensor | None,
        chosen: Chosen | None,
        to_edges: bool,
    ) -> Tensor:
        if _may_hide_nan(chosen, x, weights):
            return TORCH.segment_sum(x, structure, weights, chosen, to_edges)
        out = buffers.empty(x, structure.size(to_edges), x.shape[1])
        pointers = map(address, (x, out, weights, chosen.mask if chosen else None))
        _call("segment_sum", x, structure, to_edges, _heads(weights), x.shape[1], *pointers)
        return out

    def pair_dots(
        self,
        vertices: Tensor,
        structure: Incidences,
        edges: Tensor,
        chosen: Chosen | None,
        heads: int,
    ) -> Tensor:
        if _may_hide_nan(chosen, vertices, edges):
            return TORCH.pair_dots(vertices, structure, edges, chosen, heads)
        out = buffers.empty(vertices, structure.count, heads)
        pointers = map(address, (vertices, edges, out, chosen.mask if chosen else None))
        _call("pair_dots", out, structure, heads, edges.shape[1], *pointers)
        return out

    def segment_max(
        self, x: Tensor, structure: Incidences, weights: Tensor | None,
        largest: bool, only_first: bool, to_edges: bool,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        out = buffers.empty(x, structure.size(to_edges), x.shape[1])
        chosen, sign = dropout.new_mask(x, structure.count, True, 0.0), 1 if largest else -1
        hop = to_edges, _heads(weights), x.shape[1], *map(address, (x, out, weights, chosen))
        _call("segment_max", x, structure, *hop, sign, only_first)
        return out, chosen

    def listed_sum(
        self, x: Tensor, weights: Tensor | None, source: Tensor, target: Tensor, rows: int
    ) -> Tensor:
        out = buffers.empty(x, rows, x.shape[1])
        _over_pairs(True, source, target, x, out, weights)
        return out

    def listed_dots(
        self, senders: Tensor, receivers: Tensor, source: Tensor, target: Tensor, heads: int
    ) -> Tensor:
        out = buffers.empty(senders, source.shape[0], heads)
        _over_pairs(False, source, target, senders, receivers, out)
        return out

    def totals(self, x: Tensor, structure: Incidences, to_edges: bool) -> Tensor:
        out = buffers.empty(x, structure.size(to_edges), x.shape[1])
        _call("totals", x, structure, to_edges, x.shape[1], x.data_ptr(), out.data_ptr())
        return out

    def spread(self, x: Tensor, structure: Incidences, to_edges: bool) -> Tensor:
        out = buffers.empty(x, structure.count, x.shape[1])
        _call("spread", x, structure, to_edges, x.shape[1], x.data_ptr(), out.data_ptr())
        return out

    def pair_scores(
        self, vertices: Tensor, structure: Incidences, edges: Tensor, attention: Attention
    ) -> tuple[Tensor, Tensor]:
        heads = edges.shape[1]
        scores, slopes = (buffers.empty(edges, structure.count, heads) for _ in range(2))
        pointers = map(address, (vertices, edges, scores, slopes))
        _call("pair_scores", edges, structure, heads, *attention, *pointers)
        return scores, slopes

    def segment_softmax(
        self, scores: Tensor, structure: Incidences, to_edges: bool, grad: Tensor | None = None
    ) -> Tensor:
        """Given a gradient, it takes that back through these shares instead."""
        out = buffers.empty(scores, *scores.shape)
        pointers = scores.data_ptr(), address(grad), out.data_ptr()
        _call("softmax", out, structure, to_edges, scores.shape[1], *pointers)
        return out

    def ends(self, structure: Incidences, device: torch.device) -> Tensor:
        return structure.graph().ends()

    def resident(self, like: Tensor, constant: Tensor) -> Tensor:
        return constant.to(like.dtype, copy=True)

    def features(self, x: Tensor, rate: float = 0.0, seed: Seed = 0) -> Features | None:
        return compressed.read(x, None, rate, int(seed))

    def compress(self, x: Tensor) -> Tensor:
        return compressed.token_for(x, compressed.read(x))

    drop_entries = staticmethod(TORCH.drop_entries)
    project = staticmethod(products.project)
    weight_grad = staticmethod(products.weight_grad)


CPU = Cpu()

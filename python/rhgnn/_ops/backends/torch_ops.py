"""The back end of torch operations, for any device and dtype.

Like the CUDA kernels, these never wait for the device once they have seen the hypergraph.
"""

import torch
from torch import Tensor

from ..._native import streams
from ..._native.graph import Graph
from ..._sparse import Incidences, cache, entries, maps
from . import dropout, torch_segments
from .interface import RowEpilogue, Seed
from .torch_segments import csr_product, detached_wide


def _active(graph: Graph, device: torch.device) -> Tensor:
    return streams.kept(graph.on_devices, "active", device, lambda: graph.active.long())


def _is_active(graph: Graph, device: torch.device) -> Tensor:
    """A column with a flag for each vertex."""
    flags = torch.zeros(graph.num_v, 1, dtype=torch.bool, device=device)
    return flags.index_fill_(0, _active(graph, device), True)


def _hop(x: Tensor, graph: Graph, code: int, to_edges: bool) -> Tensor:
    code = maps.both_hops(code) & ~maps.HOPS | code & maps.HOPS
    if (matrix := graph.on_devices.get(key := (code, to_edges, x.dtype, x.device))) is None:
        streams.refuse_capture(x.device)
        with torch.inference_mode(False):
            offsets, senders, values = graph.hop(code, to_edges)
            sent = [streams.sent(t, x.device) for t in (offsets, senders, values.to(x.dtype))]
        matrix = graph.on_devices[key] = [*map(streams.Kept, sent)]
    return csr_product(x, *[array.ready() for array in matrix])


def _map(x: Tensor, graph: Graph, code: int) -> Tensor:
    """The linear map of a code, hop by hop."""
    hops = code & maps.HOPS
    if code & maps.COMPACT_IN and hops != maps.TO_VERTICES:
        x = x.new_zeros(graph.num_v, x.shape[1]).index_copy_(0, _active(graph, x.device), x)
    elif hops == maps.STAY:
        x = x.clone()
    for hop in (maps.TO_EDGES, maps.TO_VERTICES):
        x = _hop(x, graph, code, hop == maps.TO_EDGES) if hops & hop else x
    return x[_active(graph, x.device)] if code & maps.COMPACT_OUT and hops != maps.TO_EDGES else x


def _factors(graph: Graph, bias_map: int, like: Tensor) -> Tensor:
    ones = like.new_ones(graph.num_v, 1)
    return _map(ones, graph, bias_map) if bias_map else ones


def _activated(
    y: Tensor,
    epilogue: RowEpilogue,
    live: Tensor | None,
    vertices: Tensor | None,
    first_column: int,
) -> Tensor:
    """ReLU and dropout, which fill the mask. ``live`` is False for a row that sums nothing."""
    rows, width = y.shape
    passed = ~(y <= 0) if epilogue.relu else torch.ones_like(y, dtype=torch.bool)
    if epilogue.rate > 0:
        ids = torch.arange(rows, device=y.device) if vertices is None else vertices
        passed &= dropout.is_kept(epilogue.seed, ids, first_column, width, epilogue.rate)
    if live is not None:
        passed &= live
    if epilogue.mask.numel():
        epilogue.mask.copy_(dropout.packed(passed))
    return torch.where(passed, y * dropout.scale(epilogue.rate), 0)


class Torch:
    segment_sum = staticmethod(torch_segments.segment_sum)
    segment_max = staticmethod(torch_segments.segment_max)
    pair_dots = staticmethod(torch_segments.pair_dots)
    listed_sum = staticmethod(torch_segments.listed_sum)
    listed_dots = staticmethod(torch_segments.listed_dots)
    totals = staticmethod(torch_segments.totals)
    spread = staticmethod(torch_segments.spread)
    pair_scores = staticmethod(torch_segments.pair_scores)
    segment_softmax = staticmethod(torch_segments.segment_softmax)

    def propagate(
        self, x: Tensor, graph: Graph, code: int, rows: int, epilogue: RowEpilogue | None
    ) -> Tensor:
        y, live = _map(detached_wide(x), graph, code), None
        if epilogue is None:
            return y.to(x.dtype)
        bias, bias_map, residual = epilogue.bias, epilogue.bias_map, epilogue.residual
        if residual is None and code & (maps.HOPS | maps.COMPACT_IN):
            live = _is_active(graph, x.device) if bias is None or bias_map else None
        if bias is not None:
            y = y.addcmul(_factors(graph, bias_map, y), detached_wide(bias))
        if residual is not None:
            y = y + detached_wide(residual)
        return _activated(y, epilogue, live, None, 0).to(x.dtype)

    def activate(
        self, x: Tensor, epilogue: RowEpilogue, vertices: Tensor | None, first_column: int
    ) -> Tensor:
        return _activated(detached_wide(x), epilogue, None, vertices, first_column).to(x.dtype)

    def gate(
        self, grad: Tensor, graph: Graph | None, epilogue: RowEpilogue, wants_bias: bool, rows: int
    ) -> tuple[Tensor, Tensor]:
        y = terms = detached_wide(grad) * dropout.scale(epilogue.rate)
        if epilogue.mask.numel():
            y = terms = torch.where(dropout.unpacked(epilogue.mask, y.shape[1]), y, 0)
        if graph is not None:
            if epilogue.bias_map:
                y = torch.where(_is_active(graph, y.device), y, 0)
                terms = y * _factors(graph, epilogue.bias_map, y) if wants_bias else y
            if rows != graph.num_v:
                y = y[_active(graph, y.device)]
        return y.to(grad.dtype), terms.sum(0).to(grad.dtype) if wants_bias else grad.new_empty(0)

    def block_sums(self, x: Tensor, offsets: Tensor, entries: Tensor) -> Tensor:
        return torch.nn.functional.embedding_bag(
            entries, x, offsets, mode="sum", include_last_offset=True
        )

    def compare(self, given: Tensor, kept: Tensor, differs: Tensor) -> None:
        if entries.is_packed(given, kept):
            given, kept = given.float() + 0, entries.unpacked(kept, len(given))  # -0 + 0 is 0
        if given.is_floating_point():
            bits = {2: torch.int16, 4: torch.int32, 8: torch.int64}[given.element_size()]
            given, kept = given.view(bits), kept.view(bits)
        differs.copy_((given != kept.view(-1)).any())

    def ends(self, structure: Incidences, device: torch.device) -> Tensor:
        return torch.stack(structure.segments(True, device)[3:]).long()

    def resident(self, like: Tensor, constant: Tensor) -> Tensor:
        def upload() -> streams.Kept:
            streams.refuse_capture(like.device)
            # Without the copy, the cache could hold the constant itself, and so never be freed.
            return streams.Kept(streams.sent(constant.to(like.dtype, copy=True), like.device))

        view = constant.storage_offset(), constant.shape, constant.stride()
        key, size = ("resident", view, like.dtype, like.device), constant.nbytes
        return cache.get_or_build(key, (), upload, size, constant).value.ready().clone()

    def features(self, x: Tensor, rate: float = 0.0, seed: Seed = 0) -> None:
        """Torch's own products take x as it is."""

    def drop_entries(self, values: Tensor, pairs: Incidences, rate: float, seed: Seed) -> Tensor:
        columns, rows = self.ends(pairs, values.device)
        is_kept = dropout.is_kept_at(seed, rows, columns.int().unsqueeze(1), rate)
        return torch.where(is_kept.squeeze(1), values * dropout.scale(rate), 0)

    def compress(self, x: Tensor) -> Tensor:
        return torch.zeros(1, dtype=torch.int64, device=x.device)

    def project(
        self, x: Tensor, weight: Tensor, token: Tensor | None, bias: Tensor | None
    ) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            product = torch.mm(x, weight.t()).contiguous()
        return product if bias is None else product.add_(bias)

    def weight_grad(self, x: Tensor, grad: Tensor, token: Tensor | None) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return torch.mm(x.t(), grad).t().contiguous()


TORCH = Torch()

"""A Hypergraph of which each rank holds a part, and the ops that aggregate over it."""

import functools
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from .._core.aggregate import linear
from .._native import buffers
from .._ops import reduce, softmax
from .._ops.activate import activate
from .._ops.backends import dropout
from .._sparse import Incidences, arrays, maps
from .._sparse.incidences import CSR
from ._aggregation import Aggregation
from ._arrangement import Arrangement
from ._layout import Layout
from ._route import Route
from ._rows import Rows, part, require, rule
from ._shard import Shard


def _refuse(*_: Any) -> NoReturn:
    raise NotImplementedError(
        "a sharded hypergraph has no groups, edits, lists or matrices, such as e, H or D_v, and no "
        "links for HyperGCN. Aggregate with its v2e, e2v, v2v or smoothing_with_HGNN."
    )


class _Incidences(Incidences):
    """It has no forms, so every op on it goes through torch, and from there to ``_Pairs``."""

    is_sharded, arrays, graph = True, _refuse, _refuse


class Hyperedges:
    """Stands for a hypergraph's ``Groups`` and its ``View``."""

    is_reordered, on_device, __getattr__ = True, lambda *_: None, _refuse

    def __init__(self, arranged: Arrangement, shard: Shard, vertices: Layout) -> None:
        world, self.num_v, self.total = vertices.world, vertices.total, lambda: arranged.num_e
        # The ranks take turns at the hyperedges that have no member.
        empty = np.flatnonzero(arranged.scalings_of(maps.EDGE_MEAN).edges == 0)
        owned = shard.edges[: shard.whole], *(route.ids for _, route in shard.blocks)
        own = np.concatenate([*owned, empty[world.index :: world.size]])
        self.sides = vertices, Layout(world, arranged.num_e, arranged.edges[own])
        touched, edges = arranged.edges[shard.edges], arrays.owners(shard.indptr)
        self.route, places = self.sides[1].route(torch.from_numpy(touched))
        keys = vertices.ids.cpu().numpy()[shard.members] << 32 | touched[edges]
        _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
        ends = np.stack([shard.members[firsts], places.int().cpu().numpy()[edges[firsts]]])
        weights = Rows(torch.tensor(arranged.weights[own], device=world.device), self.sides[1])
        self.distinct = pairs = _Pairs(self, ends, weights)
        if pairs.total < len(arranged.hyperedges):  # some hyperedge lists a vertex twice
            pairs = _Pairs(self, ends.repeat(counts, 1), weights)
            pairs.structure.as_sets = self.distinct.structure
            pairs.structure.counts = Rows(torch.tensor(counts, device=world.device), self.distinct)
        self.structure, self.whole = pairs.structure, lambda: self
        self.listed: Layout = self.distinct
        if arranged.listed is not None:
            listed = arranged.listed[self.distinct.ids.cpu().numpy()]
            self.listed = Layout(world, self.distinct.total, listed)

        @functools.cache
        def scaled(code: int, dtype: torch.dtype) -> Any:
            into, edges, out = scalings = arranged.scalings_of(code)
            if code & maps.HOPS == maps.BOTH:
                return Aggregation(shard, scalings, world.device, dtype)
            scales = into[shard.home], edges[own], out[shard.home]
            return [torch.tensor(s, dtype=dtype, device=world.device).unsqueeze(1) for s in scales]

        self.scaled = scaled

    def ends(self) -> Tensor:
        vertices, edges = self.sides[0].ids, self.route.with_copies(self.sides[1].ids)
        local = self.distinct.local
        return Rows(torch.stack([vertices[local.members], edges[local.edges]]), self.listed, 1)

    def counts(self) -> Tensor:
        ones = torch.ones(len(self.listed.ids), device=self.listed.ids.device)
        counts = part(self.structure.counts, self.distinct)
        return Rows(ones if counts is None else ones * counts, self.listed)

    def reordered(self, values: Tensor | None, x: Tensor, aggr: str) -> Tensor | None:
        return None if values is None else Rows(part(values, self.listed), self.distinct)


class _Pairs(Layout):
    """The incidences of a rank's vertices, in one process's order. Each method is an op."""

    def __init__(self, view: Hyperedges, ends: Any, weights: Rows) -> None:
        (vertices, edges), route, self.view = view.sides, view.route, view
        sizes = len(vertices.ids), route.owned + route.copies
        self.local = Incidences.of_pairs(torch.from_numpy(ends), *sizes)
        vars(self).update(vars(vertices.entries(self.local.members)))
        members = Rows(self.local.members, self)
        self.structure = _Incidences(CSR, vertices.total, edges.total, members, None, weights)

    def _touched(self, x: Tensor, of_edges: bool) -> Tensor:
        own = part(x, self.view.sides[of_edges])
        return self.view.route.with_copies(own) if of_edges else own

    def _completed(self, sums: Tensor, of_edges: bool) -> Rows:
        y = Rows(self.view.route.summed(sums) if of_edges else sums, self.view.sides[of_edges])
        buffers.release_beside(sums)
        return y

    def propagate(self, x: Tensor, code: int, rows: int) -> Tensor:
        scaled, hops = self.view.scaled(code & maps.both_hops(-1), x.dtype), code & maps.HOPS
        if hops == maps.BOTH:
            return self._completed(scaled(self._touched(x, False)), False)
        to_edges, senders = hops == maps.TO_EDGES, self.view.sides[hops != maps.TO_EDGES]
        x = self._touched(x * Rows(scaled[not to_edges], senders), not to_edges)
        y = self._completed(linear(self.local, x, hops), to_edges)
        return y * y.like(scaled[2 - to_edges])

    def segment_sum(self, x: Tensor, values: Tensor, _: None, __: bool, to_edges: bool) -> Tensor:
        x, values = part(x, self.view.sides[not to_edges]), part(values, self)
        if to_edges:
            return self._completed(reduce.segment_sum(x, values, None, True, self.local), True)
        return self._completed(_SumOfEdges.apply(x, values, self.view.route, self.local), False)

    def totals(self, x: Tensor, to_edges: bool) -> Tensor:
        return self._completed(reduce.totals(part(x, self), to_edges, self.local), to_edges)

    def spread(self, x: Tensor, to_edges: bool) -> Tensor:
        return Rows(reduce.spread(self._touched(x, to_edges), to_edges, self.local), self)

    def segment_max(self, x: Tensor, values: Any, largest: bool, _: bool, to_edges: bool) -> Any:
        x, route, vertices = self._touched(x, not to_edges), self.view.route, self.view.sides[0]
        y, chosen = reduce.segment_max(x, part(values, self), largest, True, to_edges, self.local)
        if to_edges:
            # Of the ranks that have a hyperedge's extreme, the one with the first vertex keeps it.
            ids = (vertices.total - vertices.ids).double().unsqueeze(1).expand_as(x)
            priority = reduce.segment_sum(ids, None, chosen, True, self.local)
            own = (y if largest else -y).detach().masked_fill(priority == 0, -torch.inf)
            priority = priority * ((own == route.largest(own)) | own.isnan())
            y = y.where(priority == route.largest(priority), 0)
        return self._completed(y, to_edges), None

    def segment_softmax(self, scores: Tensor, to_edges: bool) -> Tensor:
        own, local = part(scores, self), self.local
        if not to_edges:
            return Rows(softmax.segment_softmax(own, False, local), self)
        edges = torch.as_tensor(local.edges).to(self.ids).unsqueeze(1).expand_as(own)
        tops = own.new_full((local.num_e, own.shape[1]), -torch.inf)
        tops.scatter_reduce_(0, edges, own.detach(), "amax")
        scores = Rows(own - reduce.spread(self.view.route.largest(tops), True, local), self)
        return (scores - self.spread(self.totals(scores.exp(), True).log(), True)).exp()

    def pair_scores(
        self, x: Tensor, edges: Tensor, slope: float, low: Any, high: Any, rate: float, seed: Any
    ) -> Any:
        sides = self._touched(x, False), self._touched(edges, True)
        y = softmax.pair_scores(*sides, slope, None, None, 0.0, None, self.local)[0]
        if rate > 0:  # Only a layer of one head drops its scores.
            y = y * dropout.is_kept_at(seed, self.ids.new_zeros(1), self.ids.int(), rate).T
        y = y * dropout.scale(rate)
        return Rows(y if low is None else y.clamp(low, high), self), None


class _SumOfEdges(torch.autograd.Function):
    """The copies can be most of the hyperedges, so the backward pass fetches them again."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, values: Tensor, route: Route, local: Incidences) -> Tensor:
        ctx.hop = route, local
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, values)
        return reduce.segment_sum(route.with_copies(x), values, None, False, local)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Any, ...]:
        (x, values), (route, local), grad, dots = ctx.saved_tensors, ctx.hop, grads[0], None
        buffers.release_beside(grad)
        if x is not None:
            dots = reduce.pair_dots(grad, route.with_copies(x), None, values.shape[1], local)
        return route.summed(reduce.segment_sum(grad, values, None, True, local)), dots, None, None


@rule(" ".join(f"{name}.default" for name in vars(_Pairs) if name[0] != "_"))
def _aggregated(op: Any, *args: Any) -> Any:
    method = getattr(_Pairs, op.__name__.removesuffix(".default"))
    count = method.__code__.co_argcount - 1
    members = [each for each in args[count:] if isinstance(each, Rows)]
    require(members, "it was given a hypergraph or an index other than the sharded one")
    return method(members[0].rows, *args[:count])


@rule("activate.default")
def _activated(_: Any, x: Rows, vertices: None, *options: Any) -> Any:
    return x.like(activate(part(x, x.rows), x.rows.ids, *options)[0]), None


rule("resident.default")(lambda _, like, constant: constant.to(like))

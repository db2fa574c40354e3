"""Reductions over each receiver's incidences, and the ops that are their gradients.

The columns fall into heads of equal width, and a weight has a column for each head.
A tensor with a row for each incidence runs in the order of the pairs that the structure was read
from, if any. ``chosen`` has a bit for each incidence and column, and leaves out the others:
they are skipped or, if ``strict``, multiplied by 0, as in the gradient of torch's scatter_reduce.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from .._sparse import Incidences
from .backends import dropout
from .backends.interface import Backend, Chosen
from .checks import check_device, check_heads, matching, matrix
from .definition import Gradients, Op, Size, define


def _values(values: Tensor | None, x: Tensor, structure: Incidences) -> Tensor | None:
    if values is None:
        return None
    check_heads(heads := matrix(values).shape[1], x)
    return matching(values, x, "the incidences' weight", structure.count, heads)


def _chosen(chosen: Tensor | None, strict: bool, x: Tensor, structure: Incidences) -> Chosen | None:
    if chosen is None:
        return None
    check_device(chosen, x, "the mask")
    shape = structure.count, dropout.mask_words(x.shape[1])
    if chosen.shape != shape or chosen.dtype != torch.int16:
        raise ValueError(f"expected an int16 mask of shape {shape}, not {tuple(chosen.shape)}")
    return Chosen(chosen.contiguous(), strict)


def _sum_gradients(
    grad: Tensor, x: Tensor | None, values: Tensor | None, chosen: Tensor | None,
    strict: bool, op: "SegmentSum | SegmentMax",
) -> Gradients:  # fmt: skip
    grad, structure, grads = grad.contiguous(), op.structure, Gradients()
    if "x" in op.wanted:
        grads["x"] = segment_sum(grad, values, chosen, not op.to_edges, structure, strict)
    if x is not None:
        sides = (x, grad) if op.to_edges else (grad, x)
        grads["values"] = pair_dots(*sides, chosen, op.heads, structure, strict)
    return grads


@dataclass
class SegmentSum(Op[Tensor]):
    """For each receiver, the sum of its senders' weighted rows.

    It needs weights or a choice, unless the pairs were sorted on their device.
    """

    x: Tensor
    values: Tensor | None
    chosen: Tensor | None
    strict: bool
    to_edges: bool
    structure: Incidences

    def run(self, backend: Backend) -> Tensor:
        structure = self.structure
        x = matrix(self.x, structure.size(not self.to_edges))
        values, chosen = (
            _values(self.values, x, structure),
            _chosen(self.chosen, self.strict, x, structure),
        )
        if values is None and chosen is None and not structure.is_on_device:
            raise ValueError("segment_sum needs weights or a mask; propagate makes plain sums")
        return backend.segment_sum(x, structure, values, chosen, self.to_edges)

    def fake(self) -> Tensor:
        return self.x.new_empty(self.structure.size(self.to_edges), self.x.shape[1])

    def save(self, result: Tensor) -> tuple[Tensor | None, ...]:
        self.heads = 1 if self.values is None else self.values.shape[1]
        return *self.save_factors("x", "values"), self.chosen

    def gradient(
        self, grad: Tensor, x: Tensor | None, values: Tensor | None, chosen: Tensor | None
    ) -> Gradients:
        return _sum_gradients(grad, x, values, chosen, self.strict, self)


@dataclass
class PairDots(Op[Tensor]):
    """For each incidence and head, its vertex's row times its hyperedge's."""

    vertices: Tensor
    edges: Tensor
    chosen: Tensor | None
    strict: bool
    heads: Size
    structure: Incidences

    def run(self, backend: Backend) -> Tensor:
        structure = self.structure
        x = matrix(self.vertices, structure.num_v)
        edges = matching(self.edges, x, "the hyperedges' matrix", structure.num_e, x.shape[1])
        check_heads(self.heads, x)
        chosen = _chosen(self.chosen, self.strict, x, structure)
        return backend.pair_dots(x, structure, edges, chosen, self.heads)

    def fake(self) -> Tensor:
        return self.vertices.new_empty(self.structure.count, self.heads)

    def save(self, result: Tensor) -> tuple[Tensor | None, ...]:
        return *self.save_factors("vertices", "edges"), self.chosen

    def gradient(
        self, grad: Tensor, vertices: Tensor | None, edges: Tensor | None, chosen: Tensor | None
    ) -> Gradients:
        structure, grads = self.structure, Gradients()
        if edges is not None:
            grads["vertices"] = segment_sum(edges, grad, chosen, False, structure, self.strict)
        if vertices is not None:
            grads["edges"] = segment_sum(vertices, grad, chosen, True, structure, self.strict)
        return grads


@dataclass
class SegmentMax(Op[tuple[Tensor, Tensor]]):
    """Each receiver's largest or smallest weighted messages, or 0, and which ones those are.

    Equal ones share the gradient evenly, and a NaN in the result or in its gradient reaches all of
    the receiver's messages, as in torch's scatter_reduce. Or else only the first gets anything.
    """

    x: Tensor
    values: Tensor | None
    largest: bool
    only_first: bool
    to_edges: bool
    structure: Incidences

    has_auxiliary = True

    def run(self, backend: Backend) -> tuple[Tensor, Tensor]:
        structure = self.structure
        x = matrix(self.x, structure.size(not self.to_edges))
        values = _values(self.values, x, structure)
        return backend.segment_max(
            x, structure, values, self.largest, self.only_first, self.to_edges
        )

    def fake(self) -> tuple[Tensor, Tensor]:
        x, structure = self.x, self.structure
        y = x.new_empty(structure.size(self.to_edges), x.shape[1])
        return y, dropout.new_mask(x, structure.count, True, 0.0)

    def save(self, result: tuple[Tensor, Tensor]) -> tuple[Tensor | None, ...]:
        self.heads = 1 if self.values is None else self.values.shape[1]
        is_nan = None if self.only_first else result[0].isnan()
        return *self.save_factors("x", "values"), result[1], is_nan

    def gradient(
        self, grad: Tensor, x: Tensor | None, values: Tensor | None, chosen: Tensor,
        is_nan: Tensor | None,
    ) -> Gradients:  # fmt: skip
        if is_nan is not None:
            ones = grad.new_ones(self.structure.size(not self.to_edges), grad.shape[1])
            ties = segment_sum(ones, None, chosen, self.to_edges, self.structure)
            grad = grad / ties.clamp_min(1).masked_fill(is_nan, torch.nan)
        return _sum_gradients(grad, x, values, chosen, not self.only_first, self)


@dataclass
class Totals(Op[Tensor]):
    """For each receiver, the sum of its incidences' rows."""

    x: Tensor
    to_edges: bool
    structure: Incidences

    def run(self, backend: Backend) -> Tensor:
        structure = self.structure
        return backend.totals(matrix(self.x, structure.count), structure, self.to_edges)

    def fake(self) -> Tensor:
        return self.x.new_empty(self.structure.size(self.to_edges), self.x.shape[1])

    def gradient(self, grad: Tensor) -> Gradients:
        return {"x": spread(grad, self.to_edges, self.structure)}


@dataclass
class Spread(Op[Tensor]):
    """For each incidence, its receiver's row."""

    x: Tensor
    to_edges: bool
    structure: Incidences

    def run(self, backend: Backend) -> Tensor:
        structure = self.structure
        return backend.spread(
            matrix(self.x, structure.size(self.to_edges)), structure, self.to_edges
        )

    def fake(self) -> Tensor:
        return self.x.new_empty(self.structure.count, self.x.shape[1])

    def gradient(self, grad: Tensor) -> Gradients:
        return {"x": totals(grad, self.to_edges, self.structure)}


_segment_sum, _pair_dots, segment_max = define(SegmentSum), define(PairDots), define(SegmentMax)
totals, spread = define(Totals), define(Spread)


def segment_sum(
    x: Tensor, values: Tensor | None, chosen: Tensor | None, to_edges: bool, structure: Incidences,
    strict: bool = False,
) -> Tensor:  # fmt: skip
    return _segment_sum(x, values, chosen, strict, to_edges, structure)


def pair_dots(
    vertices: Tensor, edges: Tensor, chosen: Tensor | None, heads: int, structure: Incidences,
    strict: bool = False,
) -> Tensor:  # fmt: skip
    return _pair_dots(vertices, edges, chosen, strict, heads, structure)

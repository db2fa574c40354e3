"""Lazy results with a row for each vertex or hyperedge, and how a chain of them is fused.

One call of the planner does: scale, hop, scale, hop, scale, bias, residual, ReLU and dropout. With
a projection before it, the chain is a layer like rhgnn's own.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .._core.epilogue import activated
from .._core.sparse import Factor, planned, weighted
from .._native.torch_internals import reshaped
from .._sparse import Incidences
from . import zeros
from .layers import layer
from .lazy import Form, Node, Operand, form_of, real

Scale = Tensor | float | None


@dataclass
class Link(Form):
    """One operation on an input with the same shape after its rows."""

    input: Operand

    def compute(self, node: Node) -> Tensor | None:
        return _Chain(node).value()


@dataclass
class Hop(Link):
    """diag(after) · (factor · diag(before) · input + the other hops). Only inputs may vary."""

    factor: Factor
    before: Scale = None
    after: Scale = None
    others: tuple["Hop", ...] = ()


@dataclass
class DenseHop(Link):
    """A product with a dense matrix, whose zeros spread a NaN. Only a layer can take it in."""

    factor: Factor


@dataclass
class Projected(Form):
    """``F.linear`` of real tensors. ``token`` is that of the input's compression."""

    input: Tensor
    weight: Tensor
    bias: Tensor | None
    token: Tensor | None


@dataclass
class Scaled(Link):
    """Each row times a constant, which is finite."""

    scale: Tensor | float


@dataclass
class Added(Link):
    """Plus a tensor of the same shape, or one row for all."""

    other: Operand


class Rectified(Link):
    pass


@dataclass
class Dropped(Link):
    rate: float
    seed: Tensor | None


@dataclass
class Reduced(Form):
    """An aggregation that no plan can run: its weights are learned, or it takes a maximum."""

    input: Operand
    pairs: Incidences
    weight: Tensor | None
    reduce: str
    owns_input: bool = False
    is_onto_zeros: bool = True
    only_first: bool = False  # of equal extremes gets the gradient

    def compute(self, node: Node) -> Tensor:
        weight, source = self.weight, self.input
        is_saved = node.requires_grad and weight is not None and weight.requires_grad
        # Torch saves the gathered copy, and so lets the program edit the source afterwards.
        is_hidden = self.owns_input or (form_of(source, Link) and source.is_private())  # type: ignore[union-attr]
        x = real(source).clone() if is_saved and not is_hidden else real(source)
        x = x.reshape(x.shape[0], node.shape[1:].numel())
        y = reshaped(weighted(x, self.pairs, weight, self.reduce, self.only_first), node.shape)
        may_tie = self.reduce != "sum" and self.is_onto_zeros and node.requires_grad
        if may_tie and not (x.is_cpu and x.all()):
            # Torch shares the gradient of an extreme of 0 with the zeros that it scatters onto.
            ties = weighted((x == 0).to(x.dtype), self.pairs, None)
            y = y * torch.where(y == 0, (ties / (ties + 1)).view(y.shape), 1)
        return y


def part_of(node: Node, form: Form) -> Tensor:
    """The value of an aggregation that is one of the summands of a node."""
    value = form.compute(Node.of_form(form, node.shape, node))
    assert value is not None
    return value


def _times(a: Scale, b: Scale) -> Scale:
    return b if a is None else a if b is None else a * b


def _is_only_way(node: Node, ancestor: Node) -> bool:
    """Whether nothing but this node can ever need the ancestor's value."""
    private = (p for p in node.parents if p.value is None and p.is_private())
    return any(p is ancestor or _is_only_way(p, ancestor) for p in private)


class _Chain:
    """Walks from a node towards its inputs, for as long as nothing else needs their values."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.at: Operand = node

    def _next(self, kind: type[Link]) -> Any:
        at = self.at
        if not isinstance(at, Node) or type(at.form) is not kind or not at.is_open():
            return None
        if at is not self.node and not (at.is_private() and at.grad_mode == self.node.grad_mode):
            return None
        self.at = at.form.input  # type: ignore[attr-defined]
        return at.form

    def _is_at_sum(self) -> bool:
        return isinstance(self.at, Node) and bool(getattr(self.at.form, "others", ()))

    def _scale(self) -> Scale:
        scale: Scale = None
        while scaled := self._next(Scaled):
            scale = _times(scale, scaled.scale)
        return scale

    def _projection(self) -> Projected | None:
        at = self.at
        if not isinstance(at, Node) or not isinstance(at.form, Projected):
            return None
        is_free = at.grad_mode == self.node.grad_mode and _is_only_way(self.node, at)
        return at.form if is_free else None

    def value(self) -> Tensor | None:
        shape = self.node.shape
        dropped, relu = self._next(Dropped), self._next(Rectified) is not None
        rate, seed = (dropped.rate, dropped.seed) if dropped else (0.0, None)
        before_adding, added = self.at, list[Operand]()
        while len(added) < 2 and (link := self._next(Added)):
            added.append(link.other)
        scales, factors = [self._scale()], list[Factor]()
        while len(factors) < 2 and not (factors and self._is_at_sum()) and (hop := self._next(Hop)):
            after = _times(scales[0], hop.after)
            added += [part_of(self.node, replace(h, after=after)) for h in hop.others]
            factors.insert(0, hop.factor)
            scales[:1] = _times(self._scale(), hop.before), after
        dense = None if factors or scales[0] is not None else self._next(DenseHop)
        if dense and self._projection() and all(other.shape != shape for other in added):
            factors, scales = [dense.factor], [None, None]
        if not factors:
            self.at = before_adding
            if not dropped:
                return None
            return reshaped(activated(real(self.at).flatten(1), relu, rate, seed), shape)

        bias, residual = _summands(added, shape)
        linear = self._projection() if residual is None else None
        x = linear.input if linear else real(self.at).flatten(1)
        sizes = factors[0].pairs.num_v, *(factor.pairs.num_e for factor in factors)
        summed = torch.promote_types(x.dtype, torch.float32)
        vectors = [
            torch.full((size,), scale, dtype=summed, device=x.device)
            if isinstance(scale, int | float) else scale
            for scale, size in zip(scales, sizes, strict=True)
        ]  # fmt: skip
        plan = planned(x, factors, vectors)
        if linear and plan.structure is not None:
            operands = x, linear.weight, linear.bias, linear.token, bias, seed
            return layer(*operands, plan.structure, plan.code, relu, rate, dense and dense.factor)
        if dense:
            y = zeros.times(dense.factor, real(self.at))
            return activated(y if bias is None else y + bias, relu, rate, seed)
        x = real(self.at) if linear else x
        return reshaped(plan.times(x, bias, residual, relu, rate, seed), shape)


def _summands(added: list[Operand], shape: torch.Size) -> tuple[Tensor | None, Tensor | None]:
    """The sum of those that are one row, and of those that have every row, flattened."""
    sums: dict[bool, Any] = {False: None, True: None}
    for other in map(real, added):
        is_whole = other.shape == shape
        flat = other.flatten(1) if is_whole else other.expand(1, *shape[1:]).flatten()
        sums[is_whole] = flat if sums[is_whole] is None else sums[is_whole] + flat
    return sums[False], sums[True]

"""Rows that were gathered, one for each incidence, and the calls that gather them."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.precision import narrowed
from .._core.sparse import Factor, pairs_of, product, weighted
from .._native import tracing
from .._native.torch_internals import reshaped
from .._sparse import Incidences
from . import indices
from .calls import Call
from .lazy import Form, Node, Operand, form_of, is_row_major, real
from .rules import rule
from .session import Session, is_dense, is_plain, may_read

_CPU = torch.device("cpu")


class Term(NamedTuple):
    """source[index] · weight. Without an index, the source already has a row for each incidence.

    The weight is (incidences, heads). It scales each head's equal share of a flattened row.
    """

    source: Operand
    index: Tensor | None  # type: ignore[assignment]
    weight: Tensor | None = None
    # Whether the source is capture's own, and has only rows that the index names.
    is_own: bool = False
    is_reused: bool = False  # whether the index came in an earlier step


@dataclass
class Rows(Form):
    """The sum of some terms."""

    terms: list[Term]
    # Whether the terms are a cheaper way to the value than the program's own calls.
    is_shortcut: bool = False
    saves_result: bool = False

    is_per_incidence = True

    def plain(self) -> Term | None:
        """Its only term, if that is a gather with no weight."""
        term, *others = self.terms
        return None if others or term.index is None or term.weight is not None else term

    def compute(self, node: Node) -> Tensor | None:
        if not self.is_shortcut:
            return None
        total, *others = (_value(term, node.shape) for term in self.terms)
        return sum(others, total)


@dataclass
class Joined(Form):
    """Rows side by side, each with its last dimension's size."""

    parts: list[tuple[Rows, int]]

    is_per_incidence = True


def _value(term: Term, shape: torch.Size) -> Tensor:
    rows, index = real(term.source), term.index
    if index is not None:
        if not rows.requires_grad or (rows.is_cpu and rows.numel() == rows.shape[0]):
            rows = _selected(rows, index)
        else:
            # A GPU looks the pairs up now, as its backward pass must not wait.
            pairs = None if rows.is_cpu else pairs_of(None, index, len(index), len(rows))
            rows = _Gather.apply(rows, index, pairs)
    if term.weight is not None:
        scaled = rows.reshape(*term.weight.shape, -1) * term.weight.unsqueeze(2)
        rows = reshaped(narrowed(scaled, rows).contiguous(), shape)
    return rows


def _selected(source: Tensor, index: Tensor) -> Tensor:
    """Torch selects from a vector several times faster than from a matrix of one column."""
    if source.numel() != source.shape[0]:
        return source.index_select(0, index)
    return reshaped(source.flatten().index_select(0, index), (len(index), *source.shape[1:]))


class _Gather(tracing.Function):
    """``index_select``, whose gradient is an aggregation."""

    @staticmethod
    def forward(ctx: Any, source: Tensor, index: Tensor, pairs: Incidences | None) -> Tensor:
        ctx.shape, ctx.pairs = source.shape, pairs
        ctx.save_for_backward(index)
        ctx.set_materialize_grads(False)
        return source.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, None, None]:
        if grads[0] is None:
            return None, None, None
        (index,), rows = ctx.saved_tensors, grads[0].reshape(len(grads[0]), -1)
        if ctx.pairs is None:
            sums = product(rows, [Factor(pairs_of(None, index, len(index), ctx.shape[0]))])
        else:
            sums = weighted(rows, ctx.pairs, rows.new_ones(len(rows), 1))
        return sums.view(ctx.shape), None, None


def as_source(operand: Operand) -> Operand:
    """A form's input. Only the rules for gathered rows may leave those lazy."""
    return real(operand) if isinstance(operand, Node) and operand.is_per_incidence else operand


def plain_term(operand: Any) -> Term | None:
    rows = form_of(operand, Rows)
    return rows.plain() if rows else None


def rows_of(session: Session, operand: Operand) -> Rows:
    return form_of(operand, Rows) or Rows([Term(session.stable(as_source(operand)), None)])


def gathered(session: Session, source: Any, index: Any, dim: int = 0) -> Rows | None:
    """The form of a gather along any dimension, with that one first, if capturing it pays."""
    if not is_dense(source) or source.dim() < 2 or not indices.is_index(index, source.device):
        return None
    others = *source.shape[:dim], *source.shape[dim + 1 :]
    width = math.prod(others)
    if width < 2 or len(index) < 2:
        return None
    recurs = len(index) * width >= indices.SMALLEST and indices.is_reused(session, index)
    reason = indices.why_not(session, index, width, recurs)
    if reason is None and not indices.is_within(index, source.shape[dim]):
        reason = "its index is negative or out of range"
    if reason is not None:
        return session.decline("gather", reason)
    session.check()
    source = session.stable(as_source(source))
    if dim:
        call = Call(Tensor.movedim, (source, dim, 0), {})
        source = Node(call, None, (source.shape[dim], *others), source)
    term = Term(source, session.stable(index), is_reused=recurs)
    return Rows([term], is_shortcut=recurs)


def _gather(session: Session, source: Any, index: Any) -> Tensor | None:
    if (form := gathered(session, source, index)) is None:
        return None
    call = Call(Tensor.index_select, (form.terms[0].source, 0, form.terms[0].index), {})
    return session.defer(form, (len(index), *source.shape[1:]), source, call, contiguous=True)


def indexed(input: Any, key: Any) -> tuple[Tensor | None, int]:
    """The tensor in a key that otherwise has whole slices or an ellipsis, and its dimension."""
    if type(key) is not tuple:
        return key if isinstance(key, Tensor) else None, 0
    places = [i for i, part in enumerate(key) if part is not ... and not _is_whole(part)]
    if len(places) != 1 or not isinstance(index := key[place := places[0]], Tensor):
        return None, 0
    ellipses = [i for i, part in enumerate(key) if part is ...]
    if len(ellipses) > 1 or len(key) - len(ellipses) > input.dim():
        return None, 0
    return index, input.dim() - len(key) + place if ellipses and ellipses[0] < place else place


@rule("__getitem__")
def _getitem(session: Session, input: Any, key: Any) -> Tensor | None:
    index, dim = indexed(input, key)
    # Torch lays the result out as the source is, which later views may rely on.
    is_permuted = input.dim() > 2 and not is_row_major(input)
    return None if index is None or dim or is_permuted else _gather(session, input, index)


@rule("__getitem__")
def _numbers(session: Session, input: Any, key: Any) -> Tensor | None:
    """One number for each incidence is not worth deferring, but is selected faster than indexed."""
    if not indices.is_index(key, _CPU) or len(key) < indices.SMALLEST or not is_dense(input):
        return None
    if isinstance(input, Node) or not input.is_cpu or input.shape[:1] != (input.numel(),):
        return None
    if not input.is_contiguous() or not indices.is_within(key, input.shape[0]):
        return None
    session.check()
    return _selected(input, key)


def _is_whole(part: Any) -> bool:
    return type(part) is slice and part.start is part.stop is part.step is None


def is_rows_dim(dim: Any, operand: Operand) -> bool:
    return type(dim) is int and dim in (0, -operand.dim())


@rule("index_select")
def _index_select(session: Session, input: Any, dim: Any, index: Any) -> Tensor | None:
    return _gather(session, input, index) if is_rows_dim(dim, input) else None


@rule("gather")
def _gather_by_element(session: Session, input: Any, dim: Any, index: Any) -> Tensor | None:
    if not is_rows_dim(dim, input) or input.dim() < 2:
        return None
    return _gather(session, input, indices.by_row(index, input.shape))


@rule("take_along_dim")
def _take_along_dim(session: Session, input: Any, indices: Any, dim: Any = None) -> Tensor | None:
    if not is_plain(indices) or indices.dim() != input.dim() or indices.shape[1:].numel() != 1:
        return _gather_by_element(session, input, dim, indices)
    return _gather_by_element(session, input, dim, indices.expand(-1, *input.shape[1:]))


@rule("repeat_interleave")
def _repeat_interleave(
    session: Session, input: Any, repeats: Any = None, dim: Any = None
) -> Tensor | None:
    """Each hyperedge's row for its members, where incidences are in the order of hyperedges."""
    if not is_dense(input) or input.dim() < 2 or not is_rows_dim(dim, input):
        return None
    if not indices.is_index(repeats, input.device) or len(repeats) != input.shape[0]:
        return None
    return _gather(session, input, torch.repeat_interleave(repeats)) if may_read(repeats) else None


@rule(torch.nn.functional.embedding)
def _embedding(
    session: Session, input: Any, weight: Any, padding_idx: Any = None, max_norm: Any = None,
    norm_type: Any = 2.0, scale_grad_by_freq: Any = False, sparse: Any = False,
) -> Tensor | None:  # fmt: skip
    is_lookup = padding_idx is None and max_norm is None and not (scale_grad_by_freq or sparse)
    if not is_lookup or weight.dim() != 2 or input.dtype not in (torch.int64, torch.int32):
        return None
    if input.dim() == 1:
        return _gather(session, weight, input)
    return session.instead(Tensor.__getitem__, weight, input) if is_row_major(weight) else None


_MAKERS = "new_ones new_empty new_full new_tensor ones_like empty_like full_like"


@rule(*_MAKERS.split(), needs_lazy=True)
def _make_alike(session: Session, input: Any = None, *args: Any, **kwargs: Any) -> Any:
    is_laid_out_alike = session.call.func.__name__.endswith("_like")
    if not isinstance(input, Node) or (is_laid_out_alike and not input.is_row_major):
        return None
    return Call(session.call.func, (input.stand_in(), *args), kwargs).run()


@rule(Tensor.requires_grad.__get__, needs_lazy=True)  # type: ignore[attr-defined]
def _requires_grad(session: Session, input: Any) -> bool:
    return input.requires_grad


@rule("expand_as", "view_as", "reshape_as", "type_as", needs_lazy=True)
def _like(session: Session, input: Any, other: Any) -> Tensor | None:
    is_described = isinstance(other, Node) and not isinstance(input, Node)
    return session.call.func(input, other.stand_in()) if is_described else None


@rule("expand_as")
def _expand_as(session: Session, input: Any, other: Any) -> Tensor | None:
    """An index that is expanded like some rows stays a constant to a trace, though they vary."""
    is_real = isinstance(input, Tensor) and isinstance(other, Tensor)
    return input.expand(other.shape) if is_real and tracing.varies(other) else None


@rule("contiguous", "float", "double", "to", "type_as", needs_lazy=True)
def _unchanged(session: Session, input: Any, *args: Any, **kwargs: Any) -> Tensor | None:
    """A conversion to what the tensor already is."""
    if not isinstance(input, Node) or input.is_aliased or "memory_format" in kwargs:
        return None
    if session.call.func is Tensor.contiguous and not is_row_major(input):
        return None
    probe, result = converted_probe(session, input, args, kwargs)
    return input.tensor() if result is probe else None


def converted_probe(session: Session, input: Node, args: Any, kwargs: Any) -> tuple[Tensor, Any]:
    """An empty tensor like the input, and what the current call makes of that."""
    probe = torch.empty(0, dtype=input.dtype, device=input.device)
    call = Call(session.call.func, (probe, *args), kwargs)
    return probe, call.run(lambda item: item.stand_in() if isinstance(item, Node) else item)

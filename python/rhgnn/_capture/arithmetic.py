"""Gathered rows that are scaled, added up or put side by side."""

from typing import Any

import torch
from torch import Tensor

from .._core.precision import widened
from . import indices
from .gathers import Joined, Rows, Term, plain_term, rows_of
from .lazy import Node, form_of, real
from .rules import ADD, DIVIDE, MULTIPLY, SUBTRACT, is_number, rule, spellings
from .session import Session, as_factor, is_dense, is_like, may_read
from .terms import each_followed_by, followed_by, lazy_rows, needs_gradient, owned

_SUBTRACTING = frozenset(spellings(*SUBTRACT))


def _is_shared(other: Any, rows: Node) -> bool:
    """Whether it is the same for every row, and leaves the rows' shape and dtype as they are."""
    return is_number(other) or is_like(other, rows, (1, *rows.shape[1:]))


def _as_weight(other: Any, rows: Node) -> Tensor | None:
    """(incidences, heads), if it has one value for each row, or for each of a row's heads."""
    if not is_like(other, rows):
        return None
    named = max((i + 1 for i, size in enumerate(other.shape) if size != 1), default=0)
    fits = other.dim() == rows.dim() and named and other.shape[:named] == rows.shape[:named]
    return real(other).flatten(1) if fits and other.numel() < rows.numel() else None


def _is_safely_finite(weight: Tensor, divides: bool) -> bool:
    """Whether the weight, or its reciprocal and the square of that, is finite.

    On a GPU a product is trusted, so that nothing waits, and only a constant divisor is read.
    """
    if not (weight.is_cpu or (divides and may_read(weight))):
        return not divides
    weight = widened(weight.detach())
    if not divides:
        return bool(weight.sum().isfinite())
    least, most = weight.abs().aminmax()
    return bool((least > 1e-18) & (most < 1e18))


def _weighted(term: Term, weight: Tensor) -> Term | None:
    if term.weight is None:
        return term._replace(weight=weight)
    heads = term.weight.shape[1], weight.shape[1]
    is_compatible = 1 in heads or heads[0] == heads[1]
    return term._replace(weight=term.weight * weight) if is_compatible else None


def _paired(session: Session, a: Node, b: Any) -> Tensor | None:
    """The current call on two plain gathers by the same index."""
    ours, theirs = plain_term(a), plain_term(b)
    if not (ours and theirs and indices.same(ours.index, theirs.index)):
        return None
    if (a.shape, a.dtype, ours.source.shape) != (b.shape, b.dtype, theirs.source.shape):
        return None
    saves = needs_gradient(a, b)
    own, other = (owned(term._replace(is_own=False), saves) for term in (ours, theirs))
    return lazy_rows(session, [followed_by(own, a.shape[1:], session.call.func, other.source)], a)


@rule(*MULTIPLY, needs_lazy=True)
def _multiply(session: Session, input: Any, other: Any) -> Tensor | None:
    if (paired := _paired(session, input, other)) is not None:
        return paired
    if isinstance(other, Node) and (
        not form_of(input, Rows | Joined) or other.numel() > input.numel()
    ):
        input, other = other, input
    return _scale(session, input, other, Tensor.mul)


@rule(*DIVIDE, needs_lazy=True)
def _divide(session: Session, input: Any, other: Any, rounding_mode: Any = None) -> Tensor | None:
    return _scale(session, input, other, Tensor.div) if rounding_mode is None else None


def _scale(session: Session, input: Any, other: Any, func: Any) -> Tensor | None:
    other = as_factor(other, input) if isinstance(input, Node) else other
    if (joined := form_of(input, Joined)) and _is_shared(other, input):
        return _scale_parts(session, input, joined, session.stable(real(other)), func)
    if not (rows := form_of(input, Rows)):
        return None
    if _is_shared(other, input):
        other = session.stable(real(other))
        # An infinite factor gives each of two terms an infinity, and their sum may then be NaN.
        if len(rows.terms) > 1 and not _is_safely_finite(
            torch.as_tensor(other), func is Tensor.div
        ):
            return None
        terms = each_followed_by(rows, needs_gradient(other), input.shape[1:], func, other)
        return lazy_rows(session, terms, input)
    if (weight := _as_weight(other, input)) is None:
        return None
    if not _is_safely_finite(weight, divides=func is Tensor.div):
        return None
    weight = session.stable(weight) if func is Tensor.mul else widened(weight).reciprocal()
    return lazy_rows(session, [_weighted(term, weight) for term in rows.terms], input)


def _scale_parts(session: Session, input: Node, joined: Joined, other: Any, func: Any) -> Any:
    sizes = [size for _, size in joined.parts]
    is_split = isinstance(other, Tensor) and other.shape[-1:] == input.shape[-1:]
    pieces = other.split(sizes, -1) if is_split else [other] * len(sizes)
    parts = []
    for (rows, size), piece in zip(joined.parts, pieces, strict=True):
        shape = *input.shape[1:-1], size
        terms = each_followed_by(rows, needs_gradient(piece), shape, func, piece)
        parts.append((Rows(terms), size))
    return session.defer(Joined(parts), input.shape, input)


@rule(*ADD, *SUBTRACT, needs_lazy=True)
def _add(session: Session, input: Any, other: Any) -> Tensor | None:
    if not (form_of(input, Rows) or form_of(other, Rows)):
        return None
    if (paired := _paired(session, input, other)) is not None:
        return paired
    subtracts = session.call.func in _SUBTRACTING
    if not subtracts and not form_of(input, Rows):
        input, other = other, input
    # Two different gathers are left to torch. Summing or projecting each side first would lose the
    # digits that cancel, whatever the sign that they are written with.
    if not (rows := form_of(input, Rows)) or not _is_shared(other, input):
        return None
    (first, *rest), shape = rows.terms, input.shape
    if first.weight is not None:
        return None
    func, other = Tensor.sub if subtracts else Tensor.add, session.stable(real(other))
    return lazy_rows(session, [followed_by(first, shape[1:], func, other), *rest], input)


@rule("cat", "concat", "concatenate", needs_lazy=True)
def _cat(session: Session, tensors: Any, dim: Any = 0) -> Tensor | None:
    first = next((operand for operand in tensors if form_of(operand, Rows)), None)
    if first is None or dim not in (-1, first.dim() - 1) or not all(map(is_dense, tensors)):
        return None
    if len({(t.shape[:-1], t.dtype, t.device) for t in tensors}) > 1:
        return None
    parts = [(rows_of(session, operand), operand.shape[-1]) for operand in tensors]
    shape = *first.shape[:-1], sum(size for _, size in parts)
    return session.defer(Joined(parts), shape, first)

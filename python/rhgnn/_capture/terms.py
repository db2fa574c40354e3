"""Moves an operation from gathered rows to the sources of their terms."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._sparse import cache
from .calls import Call
from .gathers import Rows, Term
from .lazy import Node
from .session import Session


def followed_by(
    term: Term, shape: Any, func: Callable[..., Any], *args: Any, **kwargs: Any
) -> Term:
    """The term with ``func(source, ...)`` as its source, which has this shape after its rows.

    It is computed only if the term is ever used.
    """
    source = term.source
    call = Call(func, (source, *args), kwargs)
    return term._replace(source=Node(call, None, (source.shape[0], *shape), source))


def owned(term: Term, saves: bool) -> Term:
    """The term on a copy of just the rows that it reads, if the next call needs that.

    A call that ``saves`` its input must not fail when the program later edits the source. And a NaN
    in a row that nothing gathers must not reach a gradient, as 0 · NaN would.
    """
    source, index = term.source, term.index
    if term.is_own or not (saves or (index is not None and source.shape[0] > len(index))):
        return term
    if index is None:
        return followed_by(term, source.shape[1:], Tensor.clone)._replace(is_own=True)
    size, find = source.shape[0], functools.partial(_rows_read, source.shape[0])
    nbytes = 12 * index.shape[0] + 8 * size
    key = "rows read", size
    read = cache.get_or_build(key, [index], find, nbytes).value if term.is_reused else find(index)
    if read is None:
        return followed_by(term, source.shape[1:], Tensor.clone)._replace(is_own=True)
    kept, renumbered = read
    call = Call(Tensor.index_select, (source, 0, kept), {})
    copy = Node(call, None, (len(kept), *source.shape[1:]), source)
    return term._replace(source=copy, index=renumbered, is_own=True)


def _rows_read(size: int, index: Tensor) -> tuple[Tensor, Tensor] | None:
    """The rows that the index names, and the index into those. It is None if they are all."""
    is_read = index.new_zeros(size, dtype=torch.bool).index_fill_(0, index.long(), True)
    kept = is_read.nonzero().squeeze(1)
    return None if len(kept) == size else (kept, is_read.cumsum(0).sub_(1).index_select(0, index))


def needs_gradient(*operands: Any) -> bool:
    return torch.is_grad_enabled() and any(getattr(o, "requires_grad", False) for o in operands)


def each_followed_by(rows: Rows, saves: bool, shape: Any, func: Any, other: Any) -> list[Term]:
    return [followed_by(owned(term, saves), shape, func, other) for term in rows.terms]


def heads_divide(rows: Rows, count: int) -> bool:
    return all(t.weight is None or count % t.weight.shape[1] == 0 for t in rows.terms)


def lazy_rows(session: Session, terms: list[Any] | None, like: Node) -> Tensor | None:
    """The sum of the terms, in the shape of ``like``, or None unless each could be made."""
    return session.defer(Rows(terms), like.shape, like) if terms and all(terms) else None

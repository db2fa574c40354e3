"""Gathered rows that are laid out otherwise: along a later dimension, or as a table of members.

A batch of signals is gathered as ``x[:, index]``, and hyperedges of one size as ``x[members]``.
Each rule here turns such a tensor into plain gathered rows, and asks the rules for those.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .calls import Call
from .gathers import Rows, gathered, indexed
from .lazy import Form, Node, form_of, node_of, real
from .rules import DIVIDE, DIVIDING, MULTIPLY, is_number, rule
from .scatters import Zeros, into_new, lazy_zeros
from .session import UNSEEN, Session, broadcasts_to, is_plain


@dataclass
class Placed(Form):
    """Gathered rows, whose incidences run along so many dimensions from ``dim`` on."""

    rows: Rows
    dim: int
    count: int

    is_per_incidence = True

    def span(self) -> tuple[int, ...]:
        return tuple(range(self.dim, self.dim + self.count))


def _flat(x: Tensor, span: tuple[int, ...]) -> Tensor:
    return x.movedim(span, tuple(range(len(span)))).flatten(0, len(span) - 1)


def _moved_back(x: Tensor, dim: int) -> Tensor:
    return x.movedim(0, dim).clone(memory_format=torch.contiguous_format)


def _as_rows(session: Session, node: Node, form: Placed) -> Node:
    span = form.span()
    others = (size for dim, size in enumerate(node.shape) if dim not in span)
    shape = node.shape[span[0] : span[-1] + 1].numel(), *others
    return node_of(session.defer(Rows(form.rows.terms), shape, node, Call(_flat, (node, span), {})))


def _gather(session: Session, source: Any, index: Any, dim: int) -> Tensor | None:
    if not is_plain(index) or (dim, index.dim()) == (0, 1) or index.dim() not in (1, 2):
        return None
    if index.layout != torch.strided:
        return None
    if (rows := gathered(session, source, index.flatten(), dim)) is None:
        return None
    if index.dim() == 2 and not rows.is_shortcut:
        return session.decline("gather", UNSEEN)  # torch reduces a table too quickly for one use
    shape = *source.shape[:dim], *index.shape, *source.shape[dim + 1 :]
    return session.defer(Placed(rows, dim, index.dim()), shape, source)


def _is_dim(dim: Any, operand: Any) -> bool:
    return type(dim) is int and -operand.dim() <= dim < operand.dim()


@rule("__getitem__")
def _getitem(session: Session, input: Any, key: Any) -> Tensor | None:
    index, dim = indexed(input, key)
    return None if index is None else _gather(session, input, index, dim)


@rule("index_select")
def _index_select(session: Session, input: Any, dim: Any, index: Any) -> Tensor | None:
    if not _is_dim(dim, input) or not is_plain(index) or index.dim() != 1:
        return None
    return _gather(session, input, index, dim % input.dim())


@rule(*MULTIPLY, *DIVIDE, needs_lazy=True)
def _scale(session: Session, input: Any, other: Any) -> Tensor | None:
    divides = session.call.func in DIVIDING
    if not divides and not form_of(input, Placed):
        input, other = other, input
    if not (form := form_of(input, Placed)) or form_of(other, Placed):
        return None
    if not is_number(other) and (other := _beside(real(other), input, form)) is None:
        return None
    rows = _as_rows(session, input, form)
    scaled = session.instead(Tensor.div if divides else Tensor.mul, rows, other)
    if scaled is None or not (result := form_of(node_of(scaled), Rows)):
        return None
    return session.defer(Placed(result, form.dim, form.count), input.shape, input)


def _beside(other: Any, node: Node, form: Placed) -> Tensor | None:
    """An operand that broadcasts to the node, as one that does so to its plain rows."""
    if not is_plain(other) or other.layout != torch.strided or not broadcasts_to(other, node.shape):
        return None
    other, span = other[(None,) * (node.dim() - other.dim())], form.span()
    if any(other.shape[dim] != 1 for dim in span):
        other = other.expand([size if i in span else -1 for i, size in enumerate(node.shape)])
    return _flat(other, span)


@rule("index_add", "index_reduce", "scatter_add", "scatter_reduce", needs_lazy=True)
def _scatter(session: Session, *args: Any, **kwargs: Any) -> Tensor | None:
    if len(args) < 4 or not (form := form_of(args[3], Placed)) or form.count != 1:
        return None
    onto, dim, index, source, *rest = args
    if not form_of(onto, Zeros) or onto.dim() != source.dim() or not is_plain(index):
        return None
    if not _is_dim(dim, onto) or dim % onto.dim() != form.dim:
        return None
    if session.call.func.__name__.startswith("scatter"):
        if index.shape != source.shape:
            return None
        index = index.movedim(dim, 0)
    zeros = lazy_zeros(session, onto.stand_in().movedim(dim, 0).shape, onto)
    rows = _as_rows(session, source, form)
    total = session.instead(session.call.func, zeros, 0, index, rows, *rest, **kwargs)
    if total is None:
        return None
    return session.defer(None, onto.shape, onto, Call(_moved_back, (node_of(total), form.dim), {}))


@rule("sum", "mean", needs_lazy=True)
def _reduce(session: Session, input: Any, dim: Any = None) -> Tensor | None:
    """Over each row of a table of members."""
    if not (form := form_of(input, Placed)) or form.count != 2 or not _is_dim(dim, input):
        return None
    if dim % input.dim() != form.dim + 1:
        return None
    size, members = input.shape[form.dim : form.dim + 2]
    index = torch.arange(size, device=input.device).repeat_interleave(members)
    reduce = session.call.func.__name__
    total = into_new(session, _as_rows(session, input, form), index, size, reduce)
    if total is None or not form.dim:
        return total
    shape = *input.shape[: form.dim + 1], *input.shape[form.dim + 2 :]
    return session.defer(None, shape, input, Call(_moved_back, (node_of(total), form.dim), {}))


@rule("view", "reshape", needs_lazy=True)
def _as_table(session: Session, input: Any, *sizes: Any) -> Tensor | None:
    """Gathered rows, cut into runs of one length."""
    if not (rows := form_of(input, Rows)) or not all(type(size) is int for size in sizes):
        return None
    if len(sizes) != input.dim() + 1:
        return None
    shape = session.call.func(input.stand_in(), *sizes).shape
    return session.view(Placed(rows, 0, 2), shape, input) if shape[2:] == input.shape[1:] else None

"""The calls that sum rows into their receivers, and the zeros that they start from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .._core.precision import narrowed
from .._core.sparse import Factor, pairs_of
from .._native.torch_internals import is_learned
from . import indices
from .calls import Call
from .chains import Added, Hop, Reduced, part_of
from .gathers import Rows, Term, is_rows_dim, plain_term, rows_of
from .lazy import Form, Node, Operand, form_of, is_row_major, node_of, real
from .rules import OUT_OF_PLACE, is_number, rule, spellings
from .session import Session, is_dense, may_read

_REDUCTIONS = {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min"}


class Zeros(Form):
    pass


def lazy_zeros(session: Session, shape: Any, like: Operand) -> Tensor:
    call = Call(torch.zeros, (shape,), {"dtype": like.dtype, "device": like.device})
    return session.defer(Zeros(), shape, like, call)


@rule("zeros", "new_zeros", "zeros_like")
def _zeros(session: Session, *args: Any, **kwargs: Any) -> Tensor | None:
    """Lazy, so that a scatter can tell that it starts from nothing."""
    func = session.call.func
    like: Any = None
    if not args or not kwargs.keys() <= {"dtype", "device"}:
        return None
    if func is not torch.zeros:
        like, *sizes = args
        if not is_dense(like):
            return None
        args = (like.shape,) if func is torch.zeros_like else tuple(sizes)
    shape = args[0] if len(args) == 1 and isinstance(args[0], tuple | list) else args
    probe = torch.empty(0, **kwargs) if like is None else torch.empty(
        0, dtype=kwargs.get("dtype") or like.dtype, device=kwargs.get("device") or like.device
    )  # fmt: skip
    if any(isinstance(size, Node) for size in shape):
        return None
    shape = torch.Size(map(int, shape))
    is_alike = func is not torch.zeros_like or is_row_major(like)
    is_wanted = session.habits.aggregates or shape.numel() >= indices.SMALLEST or session.held()
    # A vector is lazy only in a softmax, whose sums these zeros may be for.
    has_rows = len(shape) > 1 or (shape and any(node.dim() == 1 for node in session.held()))
    if is_alike and is_wanted and has_rows and min(shape) > 0 and is_dense(probe):
        return lazy_zeros(session, shape, probe)
    if is_alike and isinstance(like, Node) and min(shape, default=0) >= 0:
        return probe.new_zeros(shape)
    return None


def _hop(session: Session, term: Term, index: Tensor, size: int, reduce: str) -> Any:
    source, weight = term.source, term.weight
    ends = term.index, index, source.shape[0], size
    pairs = indices.for_sums(session, *ends) if reduce == "sum" else pairs_of(*ends)
    if reduce == "sum" and (weight is None or (weight.shape[1] == 1 and not is_learned(weight))):
        return Hop(source, Factor(pairs, None if weight is None else weight.detach().squeeze(1)))
    return Reduced(source, pairs, weight, reduce, term.is_own)


def _scatter(
    session: Session, onto: Any, dim: Any, index: Tensor | None, rows: Any,
    reduce: str = "sum", include_self: bool = True,
) -> Tensor | None:  # fmt: skip
    if not (is_dense(onto) and is_dense(rows) and is_rows_dim(dim, onto)) or onto.dim() < 2:
        return None
    if index is None or not indices.is_index(index, rows.device) or reduce not in _REDUCTIONS:
        return None
    wanted = (len(index), *onto.shape[1:]), onto.dtype, onto.device
    if (rows.shape, rows.dtype, rows.device) != wanted or not onto.numel():
        return None
    if session.call.func not in OUT_OF_PLACE and not is_row_major(onto):
        return None  # the spellings differ in how they lay out its copy
    reduce, is_fresh = _REDUCTIONS[reduce], form_of(onto, Zeros) is not None
    if reduce in ("max", "min") and not is_fresh and _is_outdone(onto, rows, reduce):
        return _onto_bound(session, onto, index, rows, reduce)
    if not (is_fresh and (reduce in ("sum", "mean") or not include_self)) and not (
        reduce == "sum" and include_self
    ):
        return session.decline("scatter", "it reduces onto values that are already there")
    if not form_of(rows, Rows) and (reason := indices.why_not_real(session, index, rows)):
        return session.decline("scatter", reason)
    session.check()
    try:
        total = _total(session, onto, index, rows, reduce, include_self)
    except IndexError:
        return session.decline("scatter", "its index is negative or out of range")
    session.habits.aggregates = True
    session.note(f"{'gather and ' if form_of(rows, Rows) else ''}scatter by {reduce}")
    if session.call.func not in OUT_OF_PLACE:
        if is_fresh:
            return total
        total, onto = node_of(total), session.stable(onto)
        call = Call(Tensor.add, (total, onto), {})
        return session.defer(Added(total, onto), onto.shape, onto, call)
    value = real(total)
    session.before_write(onto := real(onto))
    return onto.add_(value)


def _is_outdone(onto: Any, rows: Any, reduce: str) -> bool:
    """Whether every gathered value beats all those that are there, as it does an infinity."""
    if not (term := plain_term(rows)) or onto.requires_grad:
        return False
    if onto.device.type != "cpu" or isinstance(onto, Node) or not onto.is_contiguous():
        return False
    source = real(term.source).detach()
    return bool(source.min() > onto.max() if reduce == "max" else source.max() < onto.min())


def _onto_bound(session: Session, onto: Tensor, index: Tensor, rows: Node, reduce: str) -> Any:
    session.check()
    if not indices.is_within(index, len(onto)):
        return None
    session.habits.aggregates = True
    session.note(f"gather and scatter by {reduce}")
    extremes = real(_total(session, onto, index, rows, reduce, include_self=True))
    is_empty = torch.bincount(index, minlength=len(onto)).eq(0).view(-1, *[1] * (onto.dim() - 1))
    result = torch.where(is_empty, onto, extremes)
    if session.call.func not in OUT_OF_PLACE:
        return result
    session.before_write(onto)
    return onto.copy_(result)


def _form(
    session: Session, terms: list[Term], index: Tensor, size: int, reduce: str, include_self: bool
) -> Form:
    """The form of scattering these terms onto zeros, or an extreme's onto what it outdoes."""
    how = "sum" if reduce == "mean" else reduce
    forms = [_hop(session, term, index, size, how) for term in terms]
    if reduce in ("max", "min"):
        return replace(forms[0], is_onto_zeros=not include_self)
    scale = None
    if reduce == "mean":
        dtype = torch.promote_types(terms[0].source.dtype, torch.float32)
        counts = index.new_full((size,), float(include_self), dtype=dtype)
        ones = counts.new_ones(()).expand(len(index))
        scale = counts.index_add_(0, index, ones).clamp_min_(1).reciprocal_()
    hops = [form for form in forms if isinstance(form, Hop)]
    if len(hops) == len(forms):
        return replace(hops[0], after=scale, others=tuple(hops[1:]))
    return forms[0] if len(forms) == 1 and scale is None else _Sum(forms, scale)


def _of_real_rows(
    session: Session, rows: Tensor, index: Tensor, size: int, reduce: str, include_self: bool
) -> Tensor:
    form = _form(session, [Term(rows, None)], index, size, reduce, include_self)
    return Node.of_form(form, (size, *rows.shape[1:]), rows).force()


def _total(
    session: Session, onto: Any, index: Tensor, rows: Any, reduce: str, include_self: bool
) -> Any:
    """The lazy result of scattering onto zeros."""
    size, terms = onto.shape[0], rows_of(session, rows).terms
    if reduce in ("max", "min") and (len(terms) > 1 or terms[0].weight is not None):
        terms = rows_of(session, real(rows)).terms
    rows = rows if form_of(rows, Rows) else terms[0].source
    args = session, rows, session.stable(index), size, reduce, include_self
    call = Call(_of_real_rows, args, {})
    form = _form(session, terms, index, size, reduce, include_self)
    return session.defer(form, onto.shape, onto, call, contiguous=True)


@dataclass
class _Sum(Form):
    """Some aggregations, added up and then scaled by row."""

    forms: list[Any]
    scale: Tensor | None

    def compute(self, node: Node) -> Tensor:
        parts = [part_of(node, form) for form in self.forms]
        total = sum(parts[1:], parts[0])
        if self.scale is None:
            return total
        return narrowed(total * self.scale.view(-1, *[1] * (node.dim() - 1)), total)


def _both(name: str) -> Callable[[Any], Any]:
    return rule(*spellings(name, f"{name}_"))


@_both("scatter_add")
def _scatter_add(session: Session, input: Any, dim: Any, index: Any, src: Any) -> Tensor | None:
    return _scatter_reduce(session, input, dim, index, src, "sum")


@_both("scatter")
def _scatter_with_reduce(
    session: Session, input: Any, dim: Any, index: Any, src: Any = None, reduce: Any = None
) -> Tensor | None:
    # Torch has no gradient for it.
    is_sum = reduce == "add" and is_dense(src) and not (src.requires_grad or input.requires_grad)
    return _scatter_add(session, input, dim, index, src) if is_sum else None


@_both("scatter_reduce")
def _scatter_reduce(
    session: Session, input: Any, dim: Any, index: Any, src: Any, reduce: Any,
    include_self: Any = True,
) -> Tensor | None:  # fmt: skip
    if src.dim() < 2 or not is_dense(src) or getattr(index, "shape", ()) != src.shape:
        return None
    return _scatter(
        session, input, dim, indices.by_row(index, src.shape), src, reduce, include_self
    )


@_both("index_add")
def _index_add(
    session: Session, input: Any, dim: Any, index: Any, source: Any, alpha: Any = 1
) -> Tensor | None:
    if not is_number(alpha):
        return None
    if alpha != 1 and form_of(source, Rows):
        scaled = session.instead(Tensor.mul, source, alpha)
        return None if scaled is None else _scatter(session, input, dim, index, node_of(scaled))
    return _scatter(session, input, dim, index, source) if alpha == 1 else None


@rule("segment_reduce")
def _segment_reduce(
    session: Session, data: Any, reduce: Any, lengths: Any = None, offsets: Any = None
) -> Tensor | None:
    if not form_of(data, Rows) or (lengths is None) == (offsets is None):
        return None
    given = lengths if offsets is None else offsets
    if reduce not in ("sum", "mean") or not indices.is_index(given, data.device):
        return None
    if not may_read(given):
        return None
    lengths = given if offsets is None else offsets.diff()
    # Torch gives an empty segment's mean as NaN.
    if not len(lengths) or lengths.min() < (reduce == "mean") or lengths.sum() != data.shape[0]:
        return None
    if offsets is not None and offsets[0]:
        return None
    return into_new(session, data, torch.repeat_interleave(lengths), len(lengths), reduce)


def into_new(session: Session, rows: Node, index: Tensor, size: int, reduce: str) -> Tensor | None:
    """The sums or means of gathered rows, for each of so many receivers."""
    zeros = node_of(lazy_zeros(session, (size, *rows.shape[1:]), rows))
    return _scatter(session, zeros, 0, index, rows, reduce, include_self=False)


@_both("index_reduce")
def _index_reduce(
    session: Session, input: Any, dim: Any, index: Any, source: Any, reduce: Any,
    include_self: Any = True,
) -> Tensor | None:  # fmt: skip
    if reduce == "sum":
        return None  # torch refuses it
    return _scatter(session, input, dim, index, source, reduce, include_self)


@_both("index_put")
def _index_put(
    session: Session, input: Any, indices: Any, values: Any, accumulate: Any = False
) -> Tensor | None:
    is_sum = accumulate and isinstance(indices, tuple | list) and len(indices) == 1
    return _scatter(session, input, 0, indices[0], values) if is_sum else None

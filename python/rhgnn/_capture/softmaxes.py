"""A softmax over an index, written out as PyG or torch_scatter writes it, becomes one op.

    shifted = scores - scatter_max(scores.detach(), index)[index]
    powers = shifted.exp()
    powers / (scatter_sum(powers, index) + tiny)[index]

Each step is lazy, and torch makes it if anything but the next step uses it.
"""

import enum
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._core.sparse import normalised
from .._native import tracing
from .._native.torch_internals import reshaped
from .._sparse import Incidences
from . import indices
from .calls import Call
from .chains import Reduced
from .gathers import Rows, Term, is_rows_dim, plain_term
from .lazy import Form, Node, form_of, real
from .rules import ADD, DIVIDE, SUBTRACT, is_number, rule, spellings
from .scatters import Zeros
from .session import Session, is_dense, node_or_same

_DETACHING = frozenset(spellings("detach"))


@dataclass
class _Softmax(Form):
    scores: Tensor
    index: Tensor  # type: ignore[assignment]
    pairs: Incidences
    peaks: Node

    def compute(self, node: Node) -> Tensor | None:
        if self.peaks.requires_grad and self.peaks.value is not None:
            return None  # its gradient is 0 but for rounding, and yet the program may ask for it
        shares = normalised(self.scores.reshape(node.shape[0], -1), self.pairs)
        # The op saves its result, which torch's division lets the program edit.
        return reshaped(shares.clone() if node.requires_grad else shares, node.shape)


_Stage = enum.Enum("_Stage", "SHIFTED POWERS SUMS PADDED_SUMS GATHERED_SUMS")


@dataclass
class _Step(Form):
    softmax: _Softmax
    stage: _Stage

    # The sums are not, but are skipped like the rest.
    is_per_incidence = True

    def __post_init__(self) -> None:
        self.saves_result = self.stage is _Stage.POWERS


def _at(operand: Any, *stages: _Stage) -> _Softmax | None:
    step = form_of(operand, _Step)
    return step.softmax if step and step.stage in stages else None


def _are_peaks(operand: Any) -> bool:
    """Whether it is a lazy scatter by maximum, of its rows by its index."""
    is_max = getattr(form := form_of(operand, Reduced), "reduce", None) == "max"
    return is_max and (form.only_first or not operand.requires_grad)


def _have_same_values(a: Any, b: Any) -> bool:
    """Whether the first operand is the second, or was detached from it."""
    if type(a) is Node and a.value is None and a.call.func in _DETACHING:
        a = a.operands[0]
    a, b = node_or_same(a), node_or_same(b)
    if Node in (type(a), type(b)):
        return a is b
    return (tracing.untraced(Tensor.is_set_to) if tracing.has_made(b) else Tensor.is_set_to)(a, b)


def _shifted(scores: Tensor, index: Tensor, size: int) -> Tensor:
    ids = index.long().view(-1, *[1] * (scores.dim() - 1)).expand_as(scores)
    peaks = scores.new_zeros(size, *scores.shape[1:])
    peaks.scatter_reduce_(0, ids, scores.detach(), "amax", include_self=False)
    return scores - peaks.index_select(0, index)


@rule(*SUBTRACT, needs_lazy=True, first=True)
def _shift(session: Session, input: Any, other: Any) -> Tensor | None:
    if not (term := plain_term(other)) or not _are_peaks(term.source) or not is_dense(input):
        return None
    if (input.shape, input.dtype) != (other.shape, other.dtype):
        return None
    peaks: Any = term.source
    if peaks.requires_grad and not input.requires_grad:
        return None
    (scattered, index), pairs = peaks.operands, peaks.form.pairs
    if not _have_same_values(scattered, input) or not indices.same(index, term.index):
        return None
    session.check()
    if not (scores := session.stable(real(input))).is_contiguous():
        return None
    step = _Step(_Softmax(scores, index, pairs, peaks), _Stage.SHIFTED)
    call = None if peaks.requires_grad else Call(_shifted, (scores, index, pairs.num_e), {})
    return session.defer(step, scores.shape, scores, call)


@rule("exp", needs_lazy=True, first=True)
def _exp(session: Session, input: Any) -> Tensor | None:
    if not (softmax := _at(input, _Stage.SHIFTED)):
        return None
    return session.defer(_Step(softmax, _Stage.POWERS), input.shape, input)


@rule("index_add", needs_lazy=True, first=True)
def _index_add(session: Session, input: Any, dim: Any, index: Any, source: Any) -> Tensor | None:
    if not (softmax := _at(source, _Stage.POWERS)) or not _is_by_groups(softmax, dim, index):
        return None
    wanted = (softmax.pairs.num_e, *source.shape[1:]), source.dtype
    if not form_of(input, Zeros) or (input.shape, input.dtype) != wanted:
        return None
    return session.defer(_Step(softmax, _Stage.SUMS), input.shape, input)


@rule("scatter_add", needs_lazy=True, first=True)
def _scatter_add(session: Session, input: Any, dim: Any, index: Any, src: Any) -> Tensor | None:
    if not _at(src, _Stage.POWERS) or getattr(index, "shape", ()) != src.shape:
        return None
    return _index_add(session, input, dim, indices.by_row(index, src.shape), src)


def _is_by_groups(softmax: _Softmax, dim: Any, index: Any) -> bool:
    return (
        is_rows_dim(dim, softmax.scores) and indices.is_index(index, softmax.scores.device)
        and indices.same(index, softmax.index)
    )  # fmt: skip


@rule(*ADD, needs_lazy=True, first=True)
def _pad(session: Session, input: Any, other: Any) -> Tensor | None:
    """A group's sum is at least 1, so a number that is lost in its rounding changes nothing."""
    if not (softmax := _at(input, _Stage.SUMS)) or not is_number(other):
        return None
    if not 0 <= other <= torch.finfo(input.dtype).eps:
        return None
    return session.defer(_Step(softmax, _Stage.PADDED_SUMS), input.shape, input)


@rule("index_select", needs_lazy=True, first=True)
def _index_select(session: Session, input: Any, dim: Any, index: Any) -> Tensor | None:
    if _are_peaks(input) and input.numel() == input.shape[0] and is_rows_dim(dim, input):
        # The rule for gathers leaves a single column to torch.
        own = input.operands[1]
        if not indices.is_index(index, input.device) or not indices.same(index, own):
            return None
        return session.defer(Rows([Term(input, own)]), (len(own), *input.shape[1:]), input)
    softmax = _at(input, _Stage.SUMS, _Stage.PADDED_SUMS)
    if not softmax or not _is_by_groups(softmax, dim, index):
        return None
    return session.defer(_Step(softmax, _Stage.GATHERED_SUMS), softmax.scores.shape, input)


@rule("gather", needs_lazy=True, first=True)
def _gather(session: Session, input: Any, dim: Any, index: Any) -> Tensor | None:
    is_step = _are_peaks(input) or form_of(input, _Step)
    if not is_step or getattr(index, "ndim", None) != input.dim():
        return None
    return _index_select(session, input, dim, indices.by_row(index, input.shape))


@rule("__getitem__", needs_lazy=True, first=True)
def _getitem(session: Session, input: Any, key: Any) -> Tensor | None:
    return _index_select(session, input, 0, key)


@rule(*DIVIDE, needs_lazy=True, first=True)
def _divide(session: Session, input: Any, other: Any) -> Tensor | None:
    softmax = _at(input, _Stage.POWERS)
    if softmax is None or softmax is not _at(other, _Stage.GATHERED_SUMS):
        return None
    session.note("softmax over an index")
    return session.defer(softmax, input.shape, input)

"""The ops that ``torch_scatter`` has in C++. Its sum, mean and softmax are written in Python."""

import functools
import sys
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .._core.sparse import pairs_of
from . import indices
from .calls import Call
from .chains import Reduced
from .gathers import Rows, is_rows_dim, rows_of
from .lazy import Node, form_of, real
from .rules import rule
from .scatters import into_new
from .session import Session, is_dense, is_plain, may_read


def watch() -> None:
    if "torch_scatter" in sys.modules:
        _register()


@functools.cache
def _register() -> None:
    rules: dict[str, Any] = {"gather_coo": _gather_coo, "gather_csr": _gather_csr}
    for how in ("sum", "mean", "max", "min"):
        rules |= {f"segment_{how}_coo": _segment_coo, f"segment_{how}_csr": _segment_csr}
    for name, apply in (rules | {"scatter_max": _scatter, "scatter_min": _scatter}).items():
        if op := getattr(torch.ops.torch_scatter, name, None):
            rule(op)(apply)


def _takes(src: Any, index: Any, out: Any) -> bool:
    """Whether a call is along the rows, by an index that may be looked at."""
    return (
        out is None and is_dense(src) and src.dim() > 0 and indices.is_index(index, src.device)
        and index.dtype == torch.int64 and len(index) > 1 and may_read(index)
    )  # fmt: skip


def _is_sorted(index: Tensor) -> bool:
    return bool(index[0] >= 0 and index.diff().min() >= 0)


def _owners(indptr: Tensor) -> Tensor | None:
    is_whole = indptr[0] == 0 and _is_sorted(indptr)
    return torch.repeat_interleave(indptr.diff()) if is_whole else None


def _gather_coo(session: Session, src: Any, index: Any, out: Any) -> Tensor | None:
    is_valid = _takes(src, index, out) and _is_sorted(index)
    return session.instead(Tensor.index_select, src, 0, index) if is_valid else None


def _gather_csr(session: Session, src: Any, indptr: Any, out: Any) -> Tensor | None:
    if not _takes(src, indptr, out) or len(indptr) != src.shape[0] + 1:
        return None
    return _gather_coo(session, src, _owners(indptr), None)


def _segment_coo(session: Session, src: Any, index: Any, out: Any, dim_size: Any) -> Any:
    is_valid = _takes(src, index, out) and _is_sorted(index)
    return _reduce(session, src, index, dim_size) if is_valid else None


def _segment_csr(session: Session, src: Any, indptr: Any, out: Any) -> Any:
    if not _takes(src, indptr, out) or indptr[-1] != src.shape[0]:
        return None
    index = _owners(indptr)
    return None if index is None else _reduce(session, src, index, len(indptr) - 1)


def _scatter(session: Session, src: Any, index: Any, dim: Any, out: Any, dim_size: Any) -> Any:
    if not is_dense(src) or not is_plain(index) or not is_rows_dim(dim, src):
        return None
    index = indices.by_row(index, src.shape) if index.dim() > 1 else index
    return _reduce(session, src, index, dim_size) if _takes(src, index, out) else None


def _reduce(session: Session, src: Any, index: Tensor, size: Any) -> Any:
    how = session.call.func.__name__.split("_")[1]
    if src.shape[0] != len(index) or not (size is None or type(size) is int):
        return None
    if not form_of(src, Rows) and (reason := indices.why_not_real(session, index, src)):
        return session.decline("scatter", reason)
    size = int(index.max()) + 1 if size is None else size
    if not indices.is_within(index, size):
        return None
    session.check()
    if how in ("max", "min"):
        return _extremes(session, src, session.stable(index), size, how)
    return into_new(session, src, index, size, how) if src.dim() > 1 else None


class _Unchecked(Reduced):
    """The extension passes over a NaN, and gives 0 for the least number that there is.

    The CPU leaves such values to it. A GPU would have to wait to learn whether there are any.
    """

    def compute(self, node: Node) -> Tensor:
        x, limits = real(self.input), torch.finfo(node.dtype)
        worst = limits.min if self.reduce == "max" else limits.max
        x = x.where(x > worst if self.reduce == "max" else x < worst, worst)
        y = Reduced.compute(replace(self, input=x), node)
        return y.masked_fill(y == worst, 0)


def _extremes(session: Session, src: Any, index: Tensor, size: int, how: str) -> Any:
    """The first of equal extremes gets the gradient. Which that is, is found only if it is used."""
    term, *others = rows_of(session, src).terms
    if others or term.weight is not None:
        (term,) = rows_of(session, src := real(src)).terms
    bounds = real(term.source).detach().aminmax() if index.is_cpu else ()
    if not all(bound.abs() < torch.finfo(src.dtype).max for bound in bounds):
        return session.decline("scatter", "its values are not all finite")
    is_fused = term.index is not None and form_of(src, Rows)
    if not is_fused:
        (term,) = rows_of(session, real(src)).terms
    session.habits.aggregates = True
    session.note(f"{'gather and ' if is_fused else ''}scatter by {how}")
    pairs = pairs_of(term.index, index, term.source.shape[0], size)
    kind = Reduced if index.is_cpu else _Unchecked
    form = kind(term.source, pairs, None, how, term.is_own, is_onto_zeros=False, only_first=True)
    args, shape = (how, src if is_fused else term.source, index, size), (size, *src.shape[1:])
    values = session.defer(form, shape, src, Call(_as_written, (0, *args), {}), contiguous=True)
    with torch.no_grad():
        return values, session.defer(None, shape, index, Call(_as_written, (1, *args), {}), True)


def _as_written(part: int, how: str, src: Tensor, index: Tensor, size: int) -> Tensor:
    return getattr(torch.ops.torch_scatter, f"scatter_{how}")(src, index, 0, None, size)[part]

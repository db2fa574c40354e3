"""``A @ x``, where the program has made the COO matrix A from values that it learns.

Torch gives A a dense gradient, from which only the entries reach the values. So the gradient goes
straight to the values, unless by then the program holds A or has put a hook on it.
"""

import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.sparse import dots, weighted
from .._native import tracing
from .._native.torch_internals import coo_entries
from .._sparse import Incidences
from . import indices
from .calls import Call
from .lazy import real
from .rules import rule
from .session import Session, is_dense, is_plain


class _Origin(NamedTuple):
    """The values that a matrix was made from, and it and each matrix on the way, with its hooks."""

    values: Tensor
    matrices: list[tuple[weakref.ref[Tensor], Any]]

    def is_observed(self) -> bool:
        return any(hooks or matrix() is not None for matrix, hooks in self.matrices)


def _note(session: Session, matrix: Tensor, first: Tensor, origin: _Origin) -> Tensor:
    """The note goes if anything writes to the first matrix's arrays."""
    (handle := matrix.register_hook(print)).remove()
    matrices = [*origin.matrices, (weakref.ref(matrix), handle.hooks_dict_ref())]
    session.matrices["origin", id(matrix)] = first, _Origin(origin.values, matrices)
    return matrix


def _origin_of(session: Session, matrix: Any) -> tuple[Tensor, _Origin] | None:
    found = session.matrices.get(("origin", id(matrix)))
    return found if found and found[1].matrices[-1][0]() is matrix else None


@rule(torch.sparse_coo_tensor)
def _make(
    session: Session, indices: Any = None, values: Any = None, *args: Any, **kwargs: Any
) -> Tensor | None:
    if not (is_plain(indices) and is_dense(values) and values.requires_grad and values.dim() == 1):
        return None
    if not (indices.is_cpu and indices.shape[:1] == (2,) and torch.is_grad_enabled()):
        return None
    if tracing.refuse("it makes a sparse matrix of learned values"):
        return None  # whether the program holds the matrix cannot be told from behind a tape
    session.check()
    matrix, values = Call(*session.call).run(), real(values)
    ids, stored = coo_entries(matrix)
    # A matrix that has its own copy of the values would not show an edit of them.
    if not stored.is_set_to(values) or session.is_volatile(values) or session.is_volatile(ids):
        return matrix
    return _note(session, matrix, matrix.detach(), _Origin(values, []))


@rule("coalesce")
def _coalesce(session: Session, input: Any) -> Tensor | None:
    if not (found := _origin_of(session, input)) or input.is_coalesced():
        return None
    return _note(session, input.coalesce(), *found) if torch.is_grad_enabled() else None


def times(session: Session, matrix: Tensor, x: Any) -> Tensor | None:
    """``matrix @ x``, or None unless the matrix's origin is known."""
    if not (found := _origin_of(session, matrix)):
        return None
    first, origin = found
    target, source = coo_entries(first)[0]
    pairs = indices.for_sums(session, source, target, x.shape[0], matrix.shape[0])
    return _Product.apply(origin.values.unsqueeze(1).clone(), real(x), matrix, pairs, origin)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, values: Tensor, x: Tensor, matrix: Tensor, pairs: Incidences, origin: _Origin
    ) -> Tensor:
        ctx.pairs, ctx.origin = pairs, origin._replace(values=values.new_empty(0))
        ctx.save_for_backward(values, x)
        return weighted(x, pairs, values)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (values, x), pairs, grad = ctx.saved_tensors, ctx.pairs, grads[0]
        matrix, x_grad = ctx.origin.matrices[-1][0](), None
        if ctx.needs_input_grad[1]:
            is_through_matrix = matrix is not None and torch.is_grad_enabled()
            x_grad = matrix.t() @ grad if is_through_matrix else weighted(grad, pairs.t(), values)
        if ctx.origin.is_observed():
            return None, x_grad, grad @ x.t(), None, None
        return dots(x, grad, pairs, 1), x_grad, None, None, None

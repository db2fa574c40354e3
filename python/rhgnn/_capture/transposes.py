"""Gathered rows that are transposed to be multiplied from the left, as in ``a @ rows.t()``."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._native.torch_internals import reshaped
from .gathers import Joined, Rows
from .lazy import Form, Node, form_of, node_of, real
from .rules import TRANSPOSE, rule, second_factor
from .session import Session, is_like
from .terms import needs_gradient


@dataclass
class _Columns(Form):
    """The transpose of a matrix with this form."""

    rows: Form

    is_per_incidence = True


def transposes(session: Session, args: Any, kwargs: Any) -> bool:
    """Whether the current call, with these further arguments, swaps a matrix's dimensions."""
    probe = torch.empty(0, 1)
    return bool(session.call.args) and session.call.func(probe, *args, **kwargs).shape == (1, 0)


@rule(*TRANSPOSE, needs_lazy=True)
def _transpose(session: Session, input: Any = None, *args: Any, **kwargs: Any) -> Tensor | None:
    form = form_of(input, Rows | Joined | _Columns)
    if not form or input.dim() != 2 or not transposes(session, args, kwargs):
        return None
    # A view's value comes from its base, and so it is never a shortcut.
    form = Rows(form.terms) if isinstance(form, Rows) else form
    turned = form.rows if isinstance(form, _Columns) else _Columns(form)
    view = session.view(turned, input.shape[::-1], input)
    node_of(view).is_row_major = isinstance(form, _Columns) and input.parents[0].is_row_major
    return view


@rule("matmul", "mm", "__matmul__", needs_lazy=True)
def _matmul(session: Session, input: Any, other: Any = None, mat2: Any = None) -> Tensor | None:
    if not form_of(columns := second_factor(other, mat2), _Columns) or isinstance(input, Node):
        return None
    if not is_like(input, columns) or input.dim() != 2 or input.shape[1] != columns.shape[0]:
        return None
    if input.shape[0] > input.shape[1]:
        return None  # the result would be larger than the rows
    base = columns.parents[0]
    if needs_gradient(input) and base.is_private() and not base.is_view:
        # A view is skipped only if no edit can show it. Torch saves this one, and so allows none.
        columns.is_view = False
    if (rows := _lazy_node(session.instead(Tensor.t, columns))) is None:
        return None
    if (y := session.instead(functional.linear, rows, input)) is None:
        return None
    y = real(y)
    return reshaped(y, y.shape[::-1]) if y.shape[1] == 1 else y.t().contiguous()


def _lazy_node(lazy: Tensor | None) -> Node | None:
    """Its node, which nothing then holds."""
    return None if lazy is None else node_of(lazy)

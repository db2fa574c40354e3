"""Changes of precision, which move from gathered rows to their sources, and to a list's values."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .._core.sparse import Factor
from .calls import Call
from .densified import Densified
from .features import Entries
from .gathers import Joined, Rows, converted_probe
from .lazy import form_of
from .rules import ADD, DIVIDE, MULTIPLY, SUBTRACT, rule
from .session import Session, is_dense
from .terms import followed_by


def _converted(form: Any, dtype: torch.dtype, widens: bool) -> Any:
    if isinstance(form, Entries):
        return Entries(Factor(form.factor.pairs, form.factor.values.to(dtype)))  # type: ignore[union-attr]
    if isinstance(form, Densified):
        return replace(form, values=form.values.to(dtype))
    if isinstance(form, Joined):
        parts = [(_converted(rows, dtype, widens), size) for rows, size in form.parts]
        return Joined(parts) if all(rows for rows, _ in parts) else None
    if not widens and (len(form.terms) > 1 or form.terms[0].weight is not None):
        return None  # a part could overflow where the whole does not
    terms = [followed_by(term, term.source.shape[1:], Tensor.to, dtype) for term in form.terms]
    for term in terms:
        term.source.dtype = dtype  # type: ignore[misc]
    return Rows([t if t.weight is None else t._replace(weight=t.weight.to(dtype)) for t in terms])


@rule("half", "bfloat16", "float", "double", "to", "type_as", needs_lazy=True)
def _cast(session: Session, input: Any, *args: Any, **kwargs: Any) -> Tensor | None:
    form = form_of(input, Rows | Joined | Entries | Densified)
    if not form or "memory_format" in kwargs or not input.is_row_major:
        return None
    like = converted_probe(session, input, args, kwargs)[1]
    if not is_dense(like) or like.device != input.device or like.dtype == input.dtype:
        return None
    if not (form := _converted(form, like.dtype, like.dtype.itemsize > input.dtype.itemsize)):
        return None
    return session.defer(form, input.shape, like, Call(Tensor.to, (input, like.dtype), {}))


@rule(*MULTIPLY, *DIVIDE, *ADD, *SUBTRACT, needs_lazy=True)
def _promote(session: Session, input: Any, other: Any) -> Tensor | None:
    """Gathered rows in one precision meet a tensor in another, as they do under autocast."""
    operands = input, other
    if not all(is_dense(each) and each.dim() for each in operands) or input.dtype == other.dtype:
        return None
    if not any(form_of(each, Rows) for each in operands):
        return None
    dtype = torch.promote_types(input.dtype, other.dtype)
    return session.instead(session.call.func, *(session.cast(each, dtype) for each in operands))

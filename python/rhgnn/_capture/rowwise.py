"""Linear maps and other functions of each gathered row, which run on the source's rows instead."""

import math
import re
from typing import Any

from torch import Tensor
from torch.nn import functional

from .._core.projection import projected
from .calls import Call
from .gathers import Joined, Rows, Term, plain_term
from .lazy import Node, form_of, real
from .rules import rule, second_factor, spellings
from .session import Session, is_cpu_matrix, is_dense, is_like
from .terms import each_followed_by, followed_by, heads_divide, needs_gradient, owned


def _parts(operand: Any) -> list[tuple[Rows, int]] | None:
    """Its pieces along the last dimension, if no weight differs along that one."""
    rows, joined = form_of(operand, Rows), form_of(operand, Joined)
    parts = [(rows, operand.shape[-1])] if rows else joined.parts if joined else None
    groups = math.prod(operand.shape[1:-1]) if parts else 0
    return parts if parts and all(heads_divide(rows, groups) for rows, _ in parts) else None


def fits_linear(x: Any, weight: Any, bias: Any) -> bool:
    """Whether ``F.linear`` takes these as they are, with nothing to broadcast or convert."""
    operands = (weight,) if bias is None else (weight, bias)
    return (
        all(is_like(t, x) for t in operands)
        and weight.shape[1:] == x.shape[-1:]
        and (bias is None or bias.shape == weight.shape[:1])
    )


def _project(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return (projected if is_cpu_matrix(x) else functional.linear)(x, weight, bias)


@rule(functional.linear, needs_lazy=True)
def linear(session: Session, input: Any, weight: Any, bias: Any = None) -> Tensor | None:
    if not (parts := _parts(input)) or not fits_linear(input, weight, bias):
        return None
    session.check()
    weight, shape = session.stable(real(weight)), (*input.shape[1:-1], weight.shape[0])
    terms: list[Term] = []
    for (rows, _), piece in zip(parts, weight.split([size for _, size in parts], 1), strict=True):
        terms += each_followed_by(rows, needs_gradient(weight), shape, _project, piece)
    if bias is not None:
        if (i := next((i for i, t in enumerate(terms) if t.weight is None), None)) is None:
            return None
        source, piece = terms[i].source.call.args  # type: ignore[union-attr]
        bias = session.stable(real(bias))
        terms[i] = followed_by(terms[i]._replace(source=source), shape, _project, piece, bias)
    session.note("linear map of gathered rows")
    form = Rows(terms, is_shortcut=True)
    return session.defer(form, (input.shape[0], *shape), input, contiguous=True)


@rule("matmul", "mm", "__matmul__", needs_lazy=True)
def _matmul(session: Session, input: Any, other: Any = None, mat2: Any = None) -> Tensor | None:
    other = second_factor(other, mat2)
    if not _parts(input) or not is_dense(other):
        return None
    if session.call.func.__name__ == "mm" and (input.dim(), other.dim()) != (2, 2):
        return None  # torch refuses it
    if other.dim() == 1 and other.shape == input.shape[-1:]:
        terms = session.instead(Tensor.mul, input, other)
        return None if terms is None else session.instead(Tensor.sum, terms, -1)
    return linear(session, input, real(other).t()) if other.dim() == 2 else None


@rule("sum", "mean", needs_lazy=True)
def _reduce(session: Session, input: Any, dim: Any = None, keepdim: Any = False) -> Tensor | None:
    if not (parts := _parts(input)) or dim not in (-1, input.dim() - 1):
        return None
    scale = 1 if session.call.func.__name__ == "sum" else 1 / input.shape[-1]
    shape = (*input.shape[1:-1], 1) if keepdim else input.shape[1:-1]

    def reduced(x: Tensor) -> Tensor:
        return x.sum(-1, keepdim) if scale == 1 else x.sum(-1, keepdim) * scale

    terms = [followed_by(term, shape, reduced) for rows, _ in parts for term in rows.terms]
    lazy = session.defer(Rows(terms, is_shortcut=True), (input.shape[0], *shape), input)
    return lazy if shape else real(lazy)


@rule("einsum", needs_lazy=True)
def _einsum(session: Session, equation: Any = None, *operands: Any) -> Tensor | None:
    """A scaling of gathered rows, which may then be summed over their last dimension."""
    if not isinstance(equation, str) or len(operands) != 2 or not all(map(is_dense, operands)):
        return None
    if not (match := re.fullmatch(r"([a-z]+),([a-z]+)->([a-z]+)", equation.replace(" ", ""))):
        return None
    *names, result = match.groups()
    first = int(not form_of(operands[0], Rows) or len(names[0]) < len(names[1]))
    (rows, other), (own, others) = operands[:: 1 - 2 * first], names[:: 1 - 2 * first]
    if not form_of(rows, Rows) or result not in (own, own[:-1]) or rows.dtype != other.dtype:
        return None
    sizes = dict(zip(own, rows.shape, strict=False))
    is_in_order = others == "".join(letter for letter in own if letter in others)
    if not is_in_order or not len(sizes) == len(own) == rows.dim():
        return None
    if other.shape != tuple(sizes[letter] for letter in others):
        return None
    if others != own:
        other = real(other)[tuple(slice(None) if letter in others else None for letter in own)]
    scaled = session.instead(Tensor.mul, rows, other)
    return scaled if scaled is None or result == own else session.instead(Tensor.sum, scaled, -1)


_ELEMENTWISE = (
    "relu relu6 leaky_relu elu selu celu gelu silu mish softplus hardtanh log log1p abs neg "
    "__neg__ square pow __pow__ clamp clamp_min clamp_max"
)
_ALONG_A_DIM = frozenset(spellings("softmax", "log_softmax"))
_SAVING_RESULT = _ALONG_A_DIM.union(spellings("tanh", "sigmoid", "exp", "sqrt", "rsqrt"))


@rule(*_ELEMENTWISE.split(), *_SAVING_RESULT, needs_lazy=True)
@rule(functional.layer_norm, functional.normalize, needs_lazy=True)
def _of_each_row(session: Session, input: Any = None, *args: Any, **kwargs: Any) -> Tensor | None:
    func, term = session.call.func, plain_term(input)
    if not term or kwargs.get("inplace"):
        return None
    operands = Call(func, args, kwargs).operands()
    if func is functional.layer_norm:
        is_by_row = len(args[0]) < input.dim() and all(type(o) is not Node for o in operands)
    elif func is functional.normalize:
        is_by_row = not operands and kwargs.get("dim") in (-1, *range(1, input.dim()))
    elif func in _ALONG_A_DIM:
        dim = args[0] if args else kwargs.get("dim")
        is_by_row = dim in (-1, input.dim() - 1) and len(args) < 2 and not kwargs.get("dtype")
    else:
        is_by_row = not operands
    if not is_by_row:
        return None
    term = owned(term, needs_gradient(input, *operands))
    terms = [followed_by(term, input.shape[1:], func, *args, **kwargs)]
    form = Rows(terms, is_shortcut=True, saves_result=func in _SAVING_RESULT)
    return session.defer(form, input.shape, input)

"""What surrounds an aggregation: scalings, sums, ReLU and projections."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._core.precision import widened
from .._core.projection import project_entries, projected
from .._native import tracing
from .._native.torch_internals import is_weight, reshaped
from .._ops.backends import compressed
from .._ops.backends.products import is_quicker
from .._ops.project import project, weight_grad
from .._sparse import kept
from . import indices
from .calls import Call
from .chains import Added, DenseHop, Hop, Projected, Rectified, Scaled
from .densified import is_finite
from .features import Compressed, Entries, is_mostly_zero, on_device
from .gathers import as_source
from .layers import may_go_last
from .lazy import Node, form_of, node_of, real
from .rowwise import fits_linear
from .rules import ADD, DIVIDE, DIVIDING, MULTIPLY, is_number, rule, second_factor
from .session import (
    Session,
    as_factor,
    broadcasts_to,
    is_constant,
    is_cpu_matrix,
    is_dense,
    is_like,
)
from .zeros import sparsely_projected

# The multiply-adds from which our projection is worth a call.
_LEAST_WORK = 1 << 20
# With fewer rows or columns than this, BLAS is quicker.
_NARROWEST = 8
TORCH_IS_QUICK = "on a GPU, torch's own kernel is as quick"


def is_large(x: Any) -> bool:
    return is_dense(x) and x.dim() > 1 and x.numel() >= indices.SMALLEST


def _follows_hop(x: Any, sums: int = 0) -> bool:
    """Whether it is a lazy aggregation, perhaps scaled, and then added to up to ``sums`` times."""
    if sums and (added := form_of(x, Added)):
        return _follows_hop(added.input, sums - 1)
    while scaled := form_of(x, Scaled):
        x = scaled.input
    return form_of(x, Hop | DenseHop) is not None


def _row_scale(other: Any, x: Any) -> Tensor | float | None:
    """One constant for each of x's rows, or one for all, if that is what ``other`` holds."""
    if is_number(other):
        return float(other)
    other = as_factor(other, x)
    if isinstance(other, Node) or not is_like(other, x) or not is_constant(other):
        return None
    if other.dim() != x.dim() or other.shape[0] != x.shape[0]:
        return None
    return widened(other.detach().flatten()) if other.numel() == len(other) else None


@rule(*MULTIPLY, *DIVIDE)
def _scale(session: Session, input: Any, other: Any, rounding_mode: Any = None) -> Tensor | None:
    divides = session.call.func in DIVIDING
    if not isinstance(input, Node | Tensor):
        return None
    if not divides and isinstance(other, Node | Tensor) and other.numel() > input.numel():
        input, other = other, input
    if rounding_mode is not None:
        return None
    # On a real tensor, a column of scales is likely to come before a hop.
    may_precede = session.habits.aggregates and isinstance(other, Tensor) and is_large(input)
    if not (_follows_hop(input) or may_precede) or (scale := _row_scale(other, input)) is None:
        return None
    if isinstance(scale, float):
        if not 1e-30 < abs(scale) < 1e30:
            return None
        scale = 1 / scale if divides else scale
    else:
        scale = scale.reciprocal() if divides else scale.clone()
        if not is_finite(scale):
            return None  # it would meet the zeros of a row that receives nothing, and give NaN
    input = session.stable(as_source(input))
    call = Call(Tensor.div if divides else Tensor.mul, (input, session.stable(other)), {})
    return session.defer(Scaled(input, scale), input.shape, input, call)


@rule(*ADD, needs_lazy=True)
def _add(session: Session, input: Any, other: Any) -> Tensor | None:
    for x, term in ((input, other), (other, input)):
        if not _follows_hop(x, sums=1) or not is_like(term, x):
            continue
        if term.shape == x.shape or broadcasts_to(term, (1, *x.shape[1:])):
            term = session.stable(as_source(term))
            call = Call(Tensor.add, (x, term) if x is input else (term, x), {})
            return session.defer(Added(x, term), x.shape, x, call)
    return None


@rule("relu")
def _relu(session: Session, input: Any, inplace: Any = False) -> Tensor | None:
    """Lazy, to share a pass with the aggregation before it or the dropout after it."""
    may_precede = session.habits.drops and is_large(input) and torch.is_grad_enabled()
    if inplace or not (_follows_hop(input, sums=2) or may_precede):
        return None
    input = session.stable(as_source(input))
    return session.defer(Rectified(input), input.shape, input, Call(torch.relu, (input,), {}))


def is_projection(x: Any, weight: Any, bias: Any) -> bool:
    """Whether it is an ``F.linear`` that is large enough for our own product."""
    if not is_cpu_matrix(x) or not fits_linear(x, weight, bias):
        return False
    is_real = not isinstance(weight, Node) and not isinstance(bias, Node)
    return is_real and x.numel() * weight.shape[0] >= _LEAST_WORK


@rule(functional.linear)
def _linear(session: Session, input: Any, weight: Any, bias: Any = None) -> Tensor | None:
    if is_dense(input) and input.device.type != "cpu":
        return _on_device(session, input, weight, bias)
    if is_dense(input) and input.dim() > 2:
        return _of_a_batch(session, input, weight, bias)
    if not is_projection(input, weight, bias):
        return None
    if features := form_of(input, Compressed):
        session.check("projection of mostly zeros")
        return _lazily_projected(session, features.matrix, weight, bias, features.token)
    is_sparse = is_mostly_zero(input)
    if not (is_sparse or session.habits.aggregates):
        return None
    if not session.habits.aggregates:
        return _project(session, input, weight, bias, is_sparse)
    x, token = real(input), None
    is_volatile = session.is_volatile(x)
    if is_volatile and not (is_sparse or may_go_last(x, len(weight))):
        return _project(session, x, weight, bias, is_sparse)  # a copy would cost more than it saves
    session.check("projection of mostly zeros" if is_sparse else "projection")
    if is_sparse:
        x, token = _read(x)
    elif is_volatile:
        x = _private(x)
    return _lazily_projected(session, x, weight, bias, token)


@tracing.whole
def _read(x: Tensor) -> tuple[Tensor, Tensor]:
    """The token of x's compression, after a matrix that may be multiplied in x's place later."""
    features = compressed.read(x)
    return x.detach() if features else x.clone(), compressed.token_for(x, features)


@tracing.whole
def _private(x: Tensor) -> Tensor:
    copy = kept.steady(x, torch.is_grad_enabled())[0]
    return x.clone() if copy is x else copy


def _lazily_projected(
    session: Session, x: Tensor, weight: Tensor, bias: Any, token: Tensor | None
) -> Tensor:
    """Lazy, to make a layer with an aggregation after it. A compressed x is not read again."""
    weight, bias = session.stable(weight), session.stable(bias)
    if token is None:
        call = Call(projected, (x, weight, bias), {})
    else:
        call = Call(functools.partial(sparsely_projected, x), (weight, bias, token), {})
    form, shape = Projected(x, weight, bias, token), (len(x), len(weight))
    lazy = session.defer(form, shape, weight, call, contiguous=True)
    node_of(lazy).calls = 0  # a walk ends here, so it need not shorten the chains that follow
    return lazy


def _on_device(session: Session, x: Any, weight: Any, bias: Any) -> Tensor | None:
    if not fits_linear(x, weight, bias) or not weight.numel():
        return None
    if (features := on_device(session, x)) is None:
        return session.decline("projection", TORCH_IS_QUICK) if session.habits.aggregates else None
    session.check("projection of mostly zeros")
    return project_entries(features, real(weight), real(bias))


def _of_a_batch(session: Session, x: Any, weight: Any, bias: Any) -> Tensor | None:
    if isinstance(x, Node) or not (session.habits.aggregates or session.habits.indices):
        return None
    if not x.is_contiguous() or not fits_linear(x, weight, bias):
        return None
    if x.numel() * weight.shape[0] < _LEAST_WORK << 4 or min(weight.shape) < _NARROWEST:
        return None
    if not is_projection(rows := x.flatten(0, -2), weight, bias):
        return None
    return reshaped(_project(session, rows, weight, bias, False), (*x.shape[:-1], -1))


def _project(session: Session, x: Any, weight: Tensor, bias: Any, is_sparse: bool) -> Tensor:
    session.check("projection of mostly zeros" if is_sparse else "projection")
    return (sparsely_projected if is_sparse else projected)(real(x), weight, bias)


@rule("matmul", "mm", "__matmul__")
def _matmul(session: Session, input: Any, other: Any = None, mat2: Any = None) -> Tensor | None:
    other = second_factor(other, mat2)
    is_linear = is_weight(other) or (form_of(input, Entries) and isinstance(other, Tensor))
    if not is_linear or other.dim() != 2:
        return None
    is_refused = session.call.func.__name__ == "mm" and input.dim() != 2
    return None if is_refused else _linear(session, input, other.t())


@rule("matmul", "__matmul__")
def _by_heads(session: Session, input: Any, other: Any) -> Tensor | None:
    """A projection by a stack of weights, one for each head."""
    if not is_weight(other) or not is_dense(other) or other.dim() != 3 or not other.numel():
        return None
    z, weight = None, other.mT.flatten(0, 1)
    if is_projection(input, weight, None):
        session.check()
        z = _project(session, input, weight, None, is_mostly_zero(real(input)))
    elif is_dense(input) and input.device.type != "cpu":
        z = _on_device(session, input, weight, None)
    if z is None:
        return None
    return z.view(-1, len(other), other.shape[2]).transpose(0, 1).contiguous()


@rule("addmm")
def _addmm(session: Session, input: Any, mat1: Any, mat2: Any) -> Tensor | None:
    is_linear = is_weight(mat2) and mat1.dim() == mat2.dim() == 2
    return _linear(session, mat1, mat2.t(), input) if is_linear else None


@rule("matmul", "mm", "__matmul__")
def _tall(session: Session, input: Any, other: Any = None, mat2: Any = None) -> Tensor | None:
    """Any other large product, where our projection or its gradient beats BLAS."""
    other = second_factor(other, mat2)
    if not (session.habits.aggregates and is_cpu_matrix(input) and is_like(other, input)):
        return None
    if other.dim() != 2 or input.shape[1] != other.shape[0]:
        return None
    (rows, inner), columns = input.shape, other.shape[1]
    if min(rows, inner, columns) < _NARROWEST or rows * inner * columns < _LEAST_WORK << 4:
        return None
    session.check()
    x, y = real(input), real(other)
    if x.is_contiguous() and is_quicker(rows, inner * columns):
        session.note("projection")
        return project(x, y.t(), None, None)
    if x.t().is_contiguous() and y.is_contiguous() and is_quicker(inner, rows * columns):
        session.note("projection")
        return weight_grad(y, x.t(), None)
    return None

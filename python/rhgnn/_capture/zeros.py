"""Products that skip the zeros of a dense matrix, and still spread a NaN as torch's do.

A zero times a NaN or an infinity is NaN. So the other operand is checked on the way forward, and
the gradient on the way back, and torch makes the product if either is not finite.
"""

from typing import Any

import torch
from torch import Tensor

from .._core.projection import projected
from .._core.sparse import Factor, product
from .._native import tracing
from .._ops.project import project
from .densified import is_finite
from .session import is_plain


class Product(tracing.Function):
    """``matrix.to_dense() @ x``, for a constant matrix that has been read as this factor."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, factor: Factor, x: Tensor) -> Tensor:
        if ctx.needs_input_grad[2]:
            ctx.factor = factor
            ctx.save_for_backward(matrix)
            ctx.set_materialize_grads(False)
        return product(x, [factor], saves=False) if is_finite(x) else matrix.to_dense() @ x

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, None, Tensor | None]:
        if grads[0] is None:
            return None, None, None
        matrix, grad = ctx.saved_tensors[0].t(), grads[0]
        if not is_plain(grad):
            return None, None, matrix.to_dense() @ grad
        return None, None, Product.apply(matrix, ctx.factor.t(), grad)


@tracing.whole
def sparsely_projected(
    x: Tensor, weight: Tensor, bias: Tensor | None, token: Tensor | None = None
) -> Tensor:
    """``projected``, for a constant x that is mostly zeros. ``token`` is its compression's."""
    if not is_finite(weight):
        return torch.nn.functional.linear(x.to_dense(), weight, bias)
    z = projected(x, weight, bias) if token is None else project(x, weight, token, bias)
    if not (z.requires_grad and weight.requires_grad):
        return z
    return _Spread.apply(z, weight, x)


class _Spread(tracing.Function):
    """Passes z on, and adds to the weight's gradient the NaNs that the zeros of x would make."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, weight: Tensor, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        ctx.set_materialize_grads(False)
        return z.detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor | None, None]:
        grad = grads[0]
        if not is_plain(grad) or is_finite(grad):  # None is not plain
            return grad, None, None
        whole = grad.detach().t() @ ctx.saved_tensors[0].to_dense()
        return grad, whole.where(whole.isnan(), 0), None

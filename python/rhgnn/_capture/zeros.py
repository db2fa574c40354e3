"""Products that skip the zeros of a dense matrix, and still spread a NaN as torch's do.

A zero times a NaN or an infinity is NaN. So the other operand is checked on the way forward, and
the gradient on the way back, and torch makes the product if either is not finite. Go's projection
checks its weight itself.
"""

from typing import Any

import torch
from torch import Tensor

from .._core.projection import projected
from .._core.sparse import Factor, product
from .._native import tracing
from .._ops.project import project, weight_grad
from .densified import coo, is_finite
from .session import is_plain


class Product(tracing.Function):
    """``matrix @ x``, for a constant dense matrix that has been read as this factor."""

    @staticmethod
    def forward(ctx: Any, factor: Factor, x: Tensor) -> Tensor:
        ctx.factor = factor
        ctx.set_materialize_grads(False)
        return product(x, [factor], saves=False) if is_finite(x) else _written_out(factor) @ x

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, Tensor | None]:
        return None, None if grads[0] is None else times(ctx.factor.t(), grads[0])


def times(factor: Factor, x: Tensor) -> Tensor:
    return Product.apply(factor, x) if is_plain(x) else _written_out(factor) @ x


def _written_out(factor: Factor) -> Tensor:
    pairs: Any = factor.pairs
    assert factor.values is not None
    ids = torch.stack((pairs.edges, pairs.members)).long()
    return coo(ids, factor.values, (pairs.num_e, pairs.num_v)).to_dense()


@tracing.whole
def sparsely_projected(
    x: Tensor, weight: Tensor, bias: Tensor | None, token: Tensor | None = None
) -> Tensor:
    """``projected``, for a constant x that is mostly zeros. ``token`` is its compression's."""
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


def weight_gradient(x: Tensor, grad: Tensor, token: Tensor | None) -> Tensor:
    """gradᵀ · x. ``token`` is that of x's compression."""
    if token is not None and is_plain(grad) and is_finite(grad):
        return weight_grad(x, grad, token)
    return grad.t() @ x.to_dense()

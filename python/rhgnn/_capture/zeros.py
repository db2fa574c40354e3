"""Products that skip the zeros of a dense matrix, and still spread a NaN as torch's do.

A zero times a NaN or an infinity is NaN. So the other operand is checked on the way forward, and
the gradient on the way back, and torch makes the product if either is not finite. Go's projection
checks its weight itself.
"""

from typing import Any

import torch
from torch import Tensor

from .._core.sparse import Factor, product
from .._native import tracing
from .._ops.project import compress, project, weight_grad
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
    """``F.linear``, for a constant x that is mostly zeros. ``token`` is its compression's."""
    return _Projection.apply(x, weight, bias, compress(x) if token is None else token)


class _Projection(tracing.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, token: Tensor) -> Tensor:
        if ctx.needs_input_grad[1]:
            ctx.save_for_backward(x, token)
        ctx.set_materialize_grads(False)
        return project(x, weight, token, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if grads[0] is None:
            return None, None, None, None
        grad, w_grad = grads[0].to_dense(), None
        sums = grad.sum(0)
        if ctx.needs_input_grad[1]:
            w_grad = weight_gradient(grad, sums, *ctx.saved_tensors)
        return None, w_grad, sums if ctx.needs_input_grad[2] else None, None


def weight_gradient(grad: Tensor, sums: Tensor, x: Tensor, token: Tensor | None) -> Tensor:
    """gradᵀ · x, given the sums of grad's columns, and the token of any compression of x."""
    if token is not None and is_plain(grad) and is_finite(sums):
        return weight_grad(x, grad, token)
    return grad.t() @ x.to_dense()

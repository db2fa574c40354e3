"""Activation, batch norm and dropout on a rank's block of a layer's result."""

from typing import Any

import torch
from torch import Tensor, nn

from .._fused import Ending, end_part
from .._ops.registry import draw_seed
from .._recipes import Recipe
from ..nn._submodules import is_stock, rate_of
from ._axes import Axes
from ._parameters import local

# Those that treat each element alone, and have no parameters.
_ACTIVATIONS = (
    *(nn.ReLU, nn.Identity, nn.LeakyReLU, nn.ReLU6, nn.ELU, nn.CELU, nn.SELU, nn.GELU, nn.SiLU),
    *(nn.Mish, nn.Tanh, nn.Sigmoid, nn.Softplus, nn.Hardtanh, nn.Hardswish, nn.Hardsigmoid),
)


def check_ending(step: Recipe) -> None:
    allowed = [
        ("activation", step.act, _ACTIVATIONS),
        ("normalisation", step.bn, (nn.BatchNorm1d, nn.Identity)),
        ("dropout", step.dropout, (nn.Dropout, nn.Identity)),
    ]
    for role, module, kinds in allowed:
        if module is not None and not any(
            isinstance(module, kind) and is_stock(module, kind) for kind in kinds
        ):
            raise TypeError(
                f"{type(module).__name__} cannot be run in parts. A layer's {role} must be one of "
                f"{', '.join(kind.__name__ for kind in kinds)}, without hooks."
            )


def end(
    x: Tensor, step: Recipe, axes: Axes, num_v: int, vertices: Tensor, first_column: int
) -> Tensor:
    """x has the rows ``vertices`` of ``num_v``, and the columns from ``first_column``."""
    relu = isinstance(step.act, nn.ReLU)
    if step.act is not None and not relu:
        x = step.act(x)
    if isinstance(step.bn, nn.BatchNorm1d):
        x, relu = _normalise(x.relu() if relu else x, step.bn, axes, num_v), False
    rate = rate_of(step.dropout) if isinstance(step.dropout, nn.Dropout) else 0.0
    # Even a rank with nothing to drop draws a seed, to keep its generator in step.
    seed = draw_seed(rate)
    if x.numel() == 0 or not (relu or rate):
        return x
    return end_part(x, Ending(relu, rate), seed, vertices, first_column)


def _normalise(x: Tensor, bn: Any, axes: Axes, num_v: int) -> Tensor:
    if bn.training or bn.running_mean is None:
        if num_v < 2:
            raise ValueError(f"batch norm needs at least 2 vertices to train, not {num_v}")
        mean = _SumOverRows.apply(x.sum(0), axes) / num_v
        x = x - mean
        variance = _SumOverRows.apply(x.square().sum(0), axes) / num_v
        if bn.training and bn.running_mean is not None:
            _track(bn, mean, variance * num_v / (num_v - 1))
    else:
        x, variance = x - local(bn.running_mean), local(bn.running_var)
    scale = (variance + bn.eps).rsqrt()
    x = x * (scale if bn.weight is None else scale * bn.weight)
    return x if bn.bias is None else x.add_(bn.bias)


@torch.no_grad()
def _track(bn: Any, mean: Tensor, variance: Tensor) -> None:
    bn.num_batches_tracked += 1
    momentum = 1 / int(bn.num_batches_tracked) if bn.momentum is None else bn.momentum
    local(bn.running_mean).lerp_(mean, momentum)
    local(bn.running_var).lerp_(variance, momentum)


class _SumOverRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, axes: Axes) -> Tensor:
        ctx.axes = axes
        return axes.sum_over_rows_(x.clone(memory_format=torch.contiguous_format))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return _SumOverRows.apply(grads[0], ctx.axes), None

"""An epilogue on a rank's block of a layer's result."""

from typing import Any

from torch import Tensor, nn

from .._core.epilogue import Epilogue, activated, rate_of
from .._ops.activate import draw_seed
from ._axes import Axes, Function, LinearMap


def apply_epilogue(
    x: Tensor, epilogue: Epilogue, axes: Axes, num_v: int, vertices: Tensor, first_column: int
) -> Tensor:
    """x has the rows ``vertices`` of ``num_v``, and the columns from ``first_column``."""
    act, norm, dropout = epilogue
    relu, rate = isinstance(act, nn.ReLU), rate_of(dropout)
    if act is not None and not relu:
        x = act(x)
    if norm is not None:
        x, relu = _normalise(x.relu() if relu else x, norm, axes, num_v), False
    # Even a rank with nothing to drop draws a seed, to keep its generator in step.
    seed = draw_seed(rate)
    return activated(x, relu, rate, seed, vertices, first_column) if x.numel() else x


def _normalise(x: Tensor, bn: Any, axes: Axes, num_v: int) -> Tensor:
    def total(x: Tensor) -> Tensor:
        return LinearMap.apply(x.sum(0), axes.sum_over_rows, axes.sum_over_rows)

    momentum, training = bn.momentum, bn.training or bn.running_mean is None
    if bn.training and bn.running_mean is not None:
        bn.num_batches_tracked += 1
        momentum = 1 / int(bn.num_batches_tracked) if momentum is None else momentum
    mean, variance = (t if t is None else t.to_local() for t in (bn.running_mean, bn.running_var))
    scales = bn.weight, bn.bias
    return batch_norm(x, total, num_v, mean, variance, *scales, training, momentum, bn.eps)


def batch_norm(
    x: Tensor, total: Function, count: int, running_mean: Any, running_var: Any,
    weight: Tensor | None, bias: Tensor | None, training: bool, momentum: float, eps: float,
) -> Tensor:  # fmt: skip
    """Torch's function, where ``total`` adds up the ``count`` rows of all ranks."""
    if training:
        if count < 2:
            raise ValueError(f"batch norm needs at least 2 rows to train, not {count}")
        x = x - (mean := total(x) / count)
        variance = total(x.square()) / count
        if running_mean is not None:
            running_mean.lerp_(mean.detach(), momentum)
            running_var.lerp_(variance.detach() * count / (count - 1), momentum)
    else:
        x, variance = x - running_mean, running_var
    scale = (variance + eps).rsqrt()
    x = x * (scale if weight is None else scale * weight)
    return x if bias is None else x.add_(bias)

"""Tells when a layer's submodules can be fused, and calls them when they cannot."""

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from .. import _fused
from .._aggregate import FULL_PRECISION, check_device, check_rate, widened, without_autocast
from .._config import settings


def is_stock(module: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether calling the module does just what torch's own class does, and nobody is watching."""
    return (
        type(module).forward is kind.forward
        and "forward" not in module.__dict__
        and not (module._forward_hooks or module._forward_pre_hooks)
        and not (module._backward_hooks or module._backward_pre_hooks)
        and not (torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks)
        and not (torch_module._global_backward_hooks or torch_module._global_backward_pre_hooks)
    )


def is_fusable(module: nn.Module, kind: type[nn.Module]) -> bool:
    """Dropout asks ``is_stock`` instead, as its mask must not depend on a setting."""
    return settings.fuse and is_stock(module, kind)


def _is_stock_linear(linear: nn.Module) -> bool:
    kind = type(linear)
    from_pyg = kind.__name__ == "Linear" and kind.__module__ == "torch_geometric.nn.dense.linear"
    # A parametrisation is a submodule, and runs whenever the weight is read.
    return is_fusable(linear, kind if from_pyg else nn.Linear) and not linear._modules


def _is_autocast(x: Tensor) -> bool:
    if x.is_cpu:
        return torch.is_autocast_enabled("cpu")
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)


def can_project(linear: nn.Module, x: Tensor) -> bool:
    """Whether our own product may stand in for ``linear(x)``. It raises if neither could run."""
    if not _is_stock_linear(linear):
        return False
    weight = linear.weight
    assert isinstance(weight, Tensor)
    check_device(weight, x, "the layer")
    if _is_autocast(x):
        return False
    if x.dtype != weight.dtype:
        raise TypeError(f"the features have dtype {x.dtype}, but the layer has {weight.dtype}")
    if x.shape[1] != weight.shape[1]:
        raise ValueError(
            f"the features have {x.shape[1]} columns, but the layer takes {weight.shape[1]}"
        )
    return x.dtype in FULL_PRECISION


def project(linear: nn.Linear, x: Tensor) -> Tensor:
    """``linear(x)``."""
    if can_project(linear, x):
        return _fused.projected(x, linear.weight, linear.bias)
    if x.layout == torch.strided or x.dtype == torch.float64 or not _is_stock_linear(linear):
        return linear(x)
    # Torch lacks some of the sparse products in half precision.
    dtype = torch.get_autocast_dtype(x.device.type) if _is_autocast(x) else x.dtype
    bias = None if linear.bias is None else linear.bias.float()
    with without_autocast(x):
        return _fused.projected(x.float(), linear.weight.float(), bias).to(dtype)


def head_scores(linear: nn.Linear, x: Tensor, vectors: Tensor) -> Tensor:
    """Each head's part of ``linear(x)`` times that head's vector, as (rows, heads)."""
    if can_project(linear, x) and linear.bias is None:
        # Folding the vectors into the weight leaves a product that is only `heads` wide.
        folded = (vectors.unsqueeze(1) @ linear.weight.unflatten(0, vectors.shape)).squeeze(1)
        return _fused.projected(x, folded, None)
    return (widened(project(linear, x)).unflatten(1, vectors.shape) * vectors).sum(2)


def rate_of(dropout: nn.Dropout) -> float:
    check_rate(dropout.p)
    return float(dropout.p) if dropout.training else 0.0


def drop(dropout: nn.Dropout, x: Tensor) -> Tensor:
    """``dropout(x)``. A sparse x stays sparse."""
    if x.layout != torch.strided:
        x = x.to_sparse().coalesce()
        values = dropout(x.values().clone())
        return torch.sparse_coo_tensor(
            x.indices(), values, x.shape, check_invariants=False, is_coalesced=True
        )
    if is_stock(dropout, nn.Dropout) and x.dim() == 2 and x.is_floating_point():
        return _fused.end(x, _fused.Ending(rate=rate_of(dropout)))
    return dropout(x)


class Tail:
    """Splits activation, batch norm and dropout into what an aggregation can do, and the rest."""

    def __init__(
        self, act: nn.Module | None, bn: nn.Module | None, dropout: nn.Dropout | None
    ) -> None:
        relu = act is not None and is_fusable(act, nn.ReLU)
        self.act, self.bn, self.dropout = None if relu else act, bn, dropout
        rate = 0.0
        if (
            self.act is None
            and bn is None
            and dropout is not None
            and is_fusable(dropout, nn.Dropout)
        ):
            rate, self.dropout = rate_of(dropout), None
        self.fused = _fused.Ending(relu, rate)

    def rest(self, x: Tensor) -> Tensor:
        """Finishes a result that ``fused`` has been applied to."""
        if self.act is not None:
            x = self.act(x)
        if self.bn is not None:
            x = self.bn(x)
        return x if self.dropout is None else drop(self.dropout, x)

    def whole(self, x: Tensor) -> Tensor:
        return self.rest(_fused.end(x, self.fused))

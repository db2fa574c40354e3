"""What follows a layer's aggregation: activation, normalisation and dropout."""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from .._ops import activate as ops
from .checks import check_rate
from .modules import is_fusable, is_stock
from .precision import narrowed, summable
from .sharded import Sharded

# What can run on a part of a matrix. These activations treat each element alone, and have no state.
_DIVISIBLE: dict[str, tuple[type[nn.Module], ...]] = {
    "activation": (
        nn.ReLU, nn.Identity, nn.LeakyReLU, nn.ReLU6, nn.ELU, nn.CELU, nn.SELU, nn.GELU, nn.SiLU,
        nn.Mish, nn.Tanh, nn.Sigmoid, nn.Softplus, nn.Hardtanh, nn.Hardswish, nn.Hardsigmoid,
    ),
    "normalisation": (nn.BatchNorm1d, nn.Identity),
    "dropout": (nn.Dropout, nn.Identity),
}  # fmt: skip


class Epilogue(NamedTuple):
    """dropout(norm(act(x))). A part that is None is left out."""

    act: nn.Module | None = None
    norm: nn.Module | None = None
    dropout: nn.Module | None = None

    def apply(self, x: Tensor) -> Tensor:
        relu, rate, rest = self.split()
        return rest.apply_modules(activated(x, relu, rate, ops.draw_seed(rate, x)))

    def split(self) -> tuple[bool, float, "Epilogue"]:
        """The ReLU and the dropout rate that a kernel can apply first, and what is then left."""
        act, norm, dropout = self
        if act is None and norm is None and dropout is None:
            return False, 0.0, NO_EPILOGUE
        relu = act is not None and is_fusable(act, nn.ReLU)
        is_next = (relu or act is None) and norm is None
        if is_next and dropout is not None and is_fusable(dropout, nn.Dropout):
            return relu, rate_of(dropout), NO_EPILOGUE
        return relu, 0.0, Epilogue(None if relu else act, norm, dropout)

    def apply_modules(self, x: Tensor) -> Tensor:
        """``apply``, with a pass for each part."""
        if self.act is not None:
            x = self.act(x)
        if self.norm is not None:
            x = self.norm(x)
        return x if self.dropout is None else drop(self.dropout, x)

    def in_parts(self) -> "Epilogue":
        """The same without Identities, or a TypeError if it cannot run on a part of a matrix."""
        for module, (role, kinds) in zip(self, _DIVISIBLE.items(), strict=True):
            if module is not None and not any(
                isinstance(module, kind) and is_stock(module, kind) for kind in kinds
            ):
                raise TypeError(
                    f"{type(module).__name__} cannot be run in parts. A layer's {role} must be one "
                    f"of {', '.join(kind.__name__ for kind in kinds)}, without hooks or a replaced "
                    "forward."
                )
        return Epilogue(*(None if isinstance(module, nn.Identity) else module for module in self))


NO_EPILOGUE = Epilogue()


def rate_of(dropout: nn.Module | None) -> float:
    """The share that a stock Dropout, or none, drops now."""
    if dropout is None:
        return 0.0
    rate = cast(float, dropout.p)
    check_rate(rate)
    return float(rate) if dropout.training else 0.0


def activated(
    x: Tensor, relu: bool, rate: float, seed: Tensor | None,
    vertices: Tensor | None = None, first_column: int = 0,
) -> Tensor:  # fmt: skip
    """ReLU and dropout in one pass. x may be the rows ``vertices``, from ``first_column`` on."""
    if not relu and rate == 0:
        return x
    return narrowed(ops.activate(summable(x), vertices, first_column, relu, rate, seed)[0], x)


def dropped(x: Tensor, rate: float) -> Tensor:
    return activated(x, False, rate, ops.draw_seed(rate, x))


def drop(dropout: nn.Module, x: Tensor) -> Tensor:
    """``dropout(x)``. A sparse x stays sparse."""
    if isinstance(x, Sharded) and x.layout != torch.strided:
        return dropout(x)
    if x.layout == torch.sparse_csr and not x.requires_grad:
        # With the same indices, a GPU need not sort the entries again.
        parts = x.crow_indices(), x.col_indices(), dropout(x.values().clone())
        return torch.sparse_csr_tensor(*parts, x.shape, device=x.device, check_invariants=False)
    if x.layout != torch.strided:
        x = x.to_sparse().coalesce()
        values = dropout(x.values().clone())
        return torch.sparse_coo_tensor(
            x.indices(), values, x.shape, check_invariants=False, is_coalesced=True
        )
    # Not is_fusable: the mask must not depend on a setting.
    if is_stock(dropout, nn.Dropout) and x.dim() == 2 and x.is_floating_point():
        return dropped(x, rate_of(dropout))
    return dropout(x)

"""What dhg's layers have in common."""

from typing import Any

from torch import Tensor, nn

from .. import _fused
from .._aggregate import check_features
from .._hypergraph.hypergraph import structure_of
from .._ops import maps
from ._submodules import Tail, can_project, project

VARIANTS = ("dhg", "paper")


def checked_variant(variant: str) -> str:
    if variant not in VARIANTS:
        raise ValueError(f"variant must be one of {VARIANTS}, not {variant!r}")
    return variant


class Conv(nn.Module):
    """theta, an aggregation, and then, unless the layer is last, act, bn and drop."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        bias: bool = True,
        use_bn: bool = False,
        drop_rate: float = 0.5,
        is_last: bool = False,
    ) -> None:
        super().__init__()
        self.is_last = is_last
        self.bn = nn.BatchNorm1d(out_channels) if use_bn else None
        self.act: nn.Module = nn.ReLU(inplace=True)
        self.drop = nn.Dropout(drop_rate)
        self.theta = nn.Linear(in_channels, out_channels, bias=bias)

    def _tail(self) -> Tail:
        return Tail(None, None, None) if self.is_last else Tail(self.act, self.bn, self.drop)

    def _convolve(self, X: Tensor, hg: Any, code: int) -> Tensor:
        """The layer whose aggregation is the map ``code``."""
        structure, tail, theta = structure_of(hg), self._tail(), self.theta
        check_features(X, structure.num_v, "vertices")
        if can_project(theta, X):
            return tail.rest(
                _fused.convolve(structure, X, code, theta.weight, theta.bias, True, tail.fused)
            )
        return tail.rest(_fused.aggregate(structure, theta(X), code, tail.fused))

    def _add_neighbours(self, X: Tensor, hg: Any, own: Tensor | float) -> Tensor:
        """The layer that adds each vertex's hyperedge means to ``own`` times its own row."""
        structure, tail = structure_of(hg), self._tail()
        check_features(X, structure.num_v, "vertices")
        z = project(self.theta, X)
        residual = z if not isinstance(own, Tensor) and own == 1 else own * z
        return tail.rest(
            _fused.aggregate(structure, z, maps.MEAN_THEN_SUM, tail.fused, residual=residual)
        )

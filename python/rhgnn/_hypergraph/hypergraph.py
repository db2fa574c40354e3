"""The Hypergraph class."""

from typing import Any

import torch
from torch import Tensor

from .. import _aggregate
from .._structure import Structure
from . import arrays


class Hypergraph:
    """A hypergraph with weighted hyperedges, made as a ``dhg.Hypergraph`` is.

    Args:
        num_v: The number of vertices, which are numbered from 0.
        e_list: The hyperedges, each a list of vertices. A flat list is one hyperedge.
        e_weight: One weight for all hyperedges, or one for each. The default is 1.
        v_weight: A weight for each vertex. No aggregation uses it.
        merge_op: How the weights of equal hyperedges combine: ``"mean"``, ``"sum"`` or ``"max"``.
        device: Only the CPU is supported.
        merge: ``False`` keeps equal hyperedges apart.

    Example:
        >>> hg = rhgnn.Hypergraph(4, [[0, 1, 2], [2, 3]])
        >>> hg.smoothing_with_HGNN(torch.rand(4, 16)).shape
        torch.Size([4, 16])
    """

    def __init__(
        self,
        num_v: int,
        e_list: Any = None,
        e_weight: Any = None,
        v_weight: Any = None,
        merge_op: str = "mean",
        device: torch.device | str = "cpu",
        *,
        merge: bool = True,
    ) -> None:
        num_v = arrays.count(num_v, "num_v")
        self.to(device)
        self._v_weight = (
            None if v_weight is None else arrays.weights(v_weight, num_v, "v_weight", "vertex")
        )
        if e_list is None:
            e_list, e_weight = [], None
        self._structure = _build(num_v, *arrays.flatten(e_list), e_weight, merge_op, merge)

    @staticmethod
    def from_csr(
        num_v: int,
        indptr: Any,
        indices: Any,
        e_weight: Any = None,
        v_weight: Any = None,
        merge_op: str = "mean",
        device: torch.device | str = "cpu",
        *,
        merge: bool = True,
    ) -> "Hypergraph":
        """Builds from arrays, which it copies: hyperedge e is ``indices[indptr[e]:indptr[e + 1]]``."""
        hg = Hypergraph(num_v, v_weight=v_weight, device=device)
        hg._structure = _build(hg.num_v, indptr, indices, e_weight, merge_op, merge)
        return hg

    def __repr__(self) -> str:
        return f"Hypergraph(num_v={self.num_v}, num_e={self.num_e})"

    @property
    def num_v(self) -> int:
        return self._structure.num_v

    @property
    def num_e(self) -> int:
        return self._structure.num_e

    def to(self, device: torch.device | str) -> "Hypergraph":
        if torch.device(device).type != "cpu":
            raise ValueError(
                f"rhgnn runs on the CPU, so a hypergraph cannot move to device {device}"
            )
        self.device = torch.device(device)
        return self

    def smoothing_with_HGNN(self, X: Tensor, drop_rate: float = 0.0) -> Tensor:
        """Dv^-½ H W De^-1 Hᵀ Dv^-½ X."""
        return _aggregate.smooth(self._structure, X, drop_rate)

    def v2e(
        self, X: Tensor, aggr: str = "mean", v2e_weight: Tensor | None = None,
        e_weight: Tensor | None = None, drop_rate: float = 0.0,
    ) -> Tensor:  # fmt: skip
        """Aggregates vertices into hyperedges, and multiplies by the hyperedge weights."""
        return _aggregate.v2e(self._structure, X, aggr, v2e_weight, e_weight, drop_rate)

    def e2v(
        self,
        X: Tensor,
        aggr: str = "mean",
        e2v_weight: Tensor | None = None,
        drop_rate: float = 0.0,
    ) -> Tensor:
        """Aggregates hyperedges into vertices."""
        return _aggregate.hop(self._structure, X, False, aggr, e2v_weight, drop_rate)

    def v2v(
        self, X: Tensor, aggr: str = "mean", drop_rate: float = 0.0, v2e_aggr: str | None = None,
        v2e_weight: Tensor | None = None, v2e_drop_rate: float | None = None,
        e_weight: Tensor | None = None, e2v_aggr: str | None = None,
        e2v_weight: Tensor | None = None, e2v_drop_rate: float | None = None,
    ) -> Tensor:  # fmt: skip
        """``v2e`` and then ``e2v``."""
        first = _aggregate.Hop(
            v2e_aggr or aggr, v2e_weight, drop_rate if v2e_drop_rate is None else v2e_drop_rate
        )
        second = _aggregate.Hop(
            e2v_aggr or aggr, e2v_weight, drop_rate if e2v_drop_rate is None else e2v_drop_rate
        )
        return _aggregate.v2v(self._structure, X, first, e_weight, second)


def _build(
    num_v: int, indptr: Any, indices: Any, e_weight: Any, merge_op: str, merge: bool
) -> Structure:
    arrays.merge_code(merge_op)
    indptr, indices = arrays.normalise(num_v, indptr, indices)
    weights = arrays.weights(e_weight, indptr.size - 1, "e_weight", "hyperedge")
    if merge:
        indptr, indices, weights = arrays.merge(indptr, indices, weights, merge_op)
    return Structure.of(num_v, indptr, indices, weights)


def structure_of(hg: Any) -> Structure:
    """The Structure that a layer runs on."""
    if not isinstance(hg, Hypergraph):
        raise TypeError(f"expected an rhgnn.Hypergraph, not {type(hg).__name__}")
    return hg._structure

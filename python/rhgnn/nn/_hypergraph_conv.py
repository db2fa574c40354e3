from typing import Any

import torch
from torch import Tensor, nn

from .. import _fused
from .._aggregate import check_features, inverse, linear, narrowed, per_item, widened
from .._hypergraph.hypergraph import Hypergraph, structure_of
from .._ops import maps
from .._structure import Structure, from_index
from ._submodules import can_project, project


class GlorotLinear(nn.Linear):
    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)


def structure_for(x: Tensor, hyperedges: Tensor | Hypergraph, num_edges: int | None) -> Structure:
    if isinstance(hyperedges, Tensor):
        check_features(x, len(x), "vertices")
        return from_index(hyperedges, x.shape[0], num_edges)
    structure = structure_of(hyperedges)
    check_features(x, structure.num_v, "vertices")
    return structure


class HypergraphConv(nn.Module):
    """PyG's layer from Hypergraph Convolution and Hypergraph Attention (Bai et al., 2021).

    Dv^-1 H De^-1 Hᵀ X Θ + b

    Example:
        >>> index = torch.tensor([[0, 1, 2, 1, 2, 3], [0, 0, 0, 1, 1, 1]])
        >>> rhgnn.nn.HypergraphConv(16, 8)(torch.rand(4, 16), index)

    Args:
        in_channels: The width of the input.
        out_channels: The width of the output.
        bias: Whether to add b.

    Shapes:
        x is (vertices, in_channels), dense or sparse. hyperedge_index is (2, incidences), vertices
        over hyperedges, or a Hypergraph. The result is (vertices, out_channels).
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        use_attention: bool = False,
        attention_mode: str = "node",
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        if use_attention or heads != 1 or kwargs:
            raise ValueError("HypergraphConv supports one head without attention")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.lin = GlorotLinear(in_channels, out_channels, bias=False)
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(
        self,
        x: Tensor,
        hyperedge_index: Tensor | Hypergraph,
        hyperedge_weight: Tensor | None = None,
        hyperedge_attr: Tensor | None = None,
        num_edges: int | None = None,
    ) -> Tensor:
        if num_edges is None and hyperedge_weight is not None:
            num_edges = len(hyperedge_weight)
        structure = structure_for(x, hyperedge_index, num_edges)
        if hyperedge_weight is None:
            return self._convolve(x, structure, _fused.Ending())
        z = project(self.lin, x)
        wide = widened(z)
        weights = per_item(
            hyperedge_weight, structure.num_e, "hyperedge_weight", "hyperedges", wide
        )
        degrees = linear(structure, weights.unsqueeze(1), maps.TO_VERTICES)
        out = narrowed(linear(structure, wide, maps.BOTH | maps.EDGE_MEAN) * inverse(degrees), z)
        return out if self.bias is None else out + self.bias

    def _convolve(self, x: Tensor, structure: Structure, ending: _fused.Ending) -> Tensor:
        # A Hypergraph's weights enter Dv only, as a hyperedge_weight does.
        code = maps.BOTH | maps.EDGE_MEAN | maps.OUT_INVERSE
        if can_project(self.lin, x) and self.lin.bias is None:
            return _fused.convolve(structure, x, code, self.lin.weight, self.bias, False, ending)
        return _fused.aggregate(structure, self.lin(x), code, ending, bias=self.bias)

"""The layer of the peers that provide only an aggregation."""

from collections.abc import Callable

import torch
from torch import nn

from benchmarks.contenders.interface import Map
from benchmarks.tensors import LayerWeights


class Layer(nn.Module):
    """Projects, then aggregates. HGCN adds its bias last, as PyG does; the rest first, as dhg."""

    def __init__(
        self,
        model: str,
        weights: LayerWeights,
        aggregate: Map,
        project: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = torch.mm,
    ) -> None:
        super().__init__()
        # Stored as (in, out), so that a sparse product reads whole rows without a transpose.
        self.weight = nn.Parameter(weights[0].T.contiguous())
        self.bias = nn.Parameter(weights[1].clone())
        self.bias_last = model == "hgcn"
        self.aggregate = aggregate
        self.project = project

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        z = self.project(x, self.weight)
        if self.bias_last:
            return self.aggregate(z).add_(self.bias)
        return self.aggregate(z.add_(self.bias))

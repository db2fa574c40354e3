"""What a contender provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import nn

from benchmarks.datasets import Dataset
from benchmarks.tensors import LayerWeights

DROPOUT = 0.5

Map = Callable[[torch.Tensor], torch.Tensor]


class Contender(ABC):
    """One library on one hypergraph.

    The constructor counts as data loading: it only puts the hypergraph in the form that the
    library takes. Whatever the library derives from that belongs in the methods, where its
    memory is counted.
    """

    version: str
    # How many aggregations it takes to reach a steady speed.
    warm_up_uses = 1

    @abstractmethod
    def __init__(self, dataset: Dataset) -> None: ...

    @abstractmethod
    def smoothing(self, width: int) -> Map:
        """Return X ↦ L X, HGNN's smoothing, for X of this width."""

    @abstractmethod
    def network(self, model: str, x: torch.Tensor, weights: Sequence[LayerWeights]) -> nn.Module:
        """Return a module that holds these weights, and whose `forward()` gives the logits."""


class Bound(nn.Module):
    """A model together with its inputs."""

    def __init__(self, model: nn.Module, *inputs: object) -> None:
        super().__init__()
        self.model = model
        self.inputs = inputs

    def forward(self) -> torch.Tensor:
        return self.model(*self.inputs)


class Stack(nn.Module):
    """Layers that take `(x, *structure)`, with ReLU and dropout between them."""

    def __init__(self, layers: Sequence[nn.Module], dropout: Map | None = None) -> None:
        super().__init__()
        self.dropout = dropout or nn.Dropout(DROPOUT)
        self.layers = nn.ModuleList(layers)

    def forward(self, x: torch.Tensor, *structure: object) -> torch.Tensor:
        for i, layer in enumerate(self.layers):
            if i > 0:
                x = self.dropout(x.relu_()) if self.training else x.relu_()
            x = layer(x, *structure)
        return x


def state_dict(model: str, weights: Sequence[LayerWeights]) -> dict[str, torch.Tensor]:
    """Return the weights under PyG's keys for HGCN, and under dhg's for the rest."""
    keys = ("lin.weight", "bias") if model == "hgcn" else ("theta.weight", "theta.bias")
    return {
        f"layers.{i}.{key}": tensor
        for i, layer in enumerate(weights)
        for key, tensor in zip(keys, layer, strict=True)
    }

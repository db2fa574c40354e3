"""dhg's own hypergraph and layers."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import dhg
import torch
from torch import nn

from benchmarks.contenders.interface import DROPOUT, Bound, Contender, Map, state_dict
from benchmarks.datasets import Dataset
from benchmarks.tensors import LayerWeights

_LAYERS = {"hgnn": dhg.nn.HGNNConv, "unigcn": dhg.nn.UniGCNConv}


class _Model(nn.Module):
    """dhg's models have exactly two layers; this is their `forward` for any number."""

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x: torch.Tensor, hg: dhg.Hypergraph) -> torch.Tensor:
        for layer in self.layers:
            x = layer(x, hg)
        return x


class Implementation(Contender):
    version = dhg.__version__
    hgnnp = dhg.models.HGNNP

    def __init__(self, dataset: Dataset) -> None:
        self.num_v = dataset.raw.num_v
        members = dataset.raw.indices.tolist()
        self.e_list = [members[start:end] for start, end in pairwise(dataset.raw.indptr.tolist())]

    @cached_property
    def hypergraph(self) -> dhg.Hypergraph:
        return dhg.Hypergraph(self.num_v, self.e_list)

    def smoothing(self, width: int) -> Map:
        return self.hypergraph.smoothing_with_HGNN

    def network(self, model: str, x: torch.Tensor, weights: Sequence[LayerWeights]) -> nn.Module:
        layers = [
            _LAYERS[model](w.shape[1], w.shape[0], drop_rate=DROPOUT, is_last=i == len(weights))
            for i, (w, _) in enumerate(weights, 1)
        ]
        network = _Model(layers)
        network.load_state_dict(state_dict(model, weights))
        return Bound(network, x, self.hypergraph)

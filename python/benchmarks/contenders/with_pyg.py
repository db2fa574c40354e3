"""PyG: `HypergraphConv` for HGCN, and the same message passing with fixed scalings for HGNN."""

from collections.abc import Sequence

import torch
from torch import nn

from benchmarks.contenders.handwritten import Layer
from benchmarks.contenders.interface import Bound, Contender, Map, Stack, state_dict
from benchmarks.datasets import Dataset
from benchmarks.pyg_import import import_pyg
from benchmarks.scalings import scalings
from benchmarks.tensors import LayerWeights, hyperedge_index

pyg = import_pyg()


class Implementation(Contender):
    version = pyg.__version__

    def __init__(self, dataset: Dataset) -> None:
        # PyG merges nothing itself, so it gets the smaller hypergraph that the others work on.
        self.incidence = dataset.merged
        self.index = hyperedge_index(self.incidence)

    def smoothing(self, width: int) -> Map:
        h = self.incidence
        before, between, after = (torch.from_numpy(s)[:, None] for s in scalings("hgnn", h))
        add = pyg.nn.SimpleConv(aggr="sum")
        flipped = self.index.flip(0)

        def smooth(x: torch.Tensor) -> torch.Tensor:
            y = add((x * before, None), self.index, size=(h.num_v, h.num_e)).mul_(between)
            return add((y, None), flipped, size=(h.num_e, h.num_v)).mul_(after)

        return smooth

    def network(self, model: str, x: torch.Tensor, weights: Sequence[LayerWeights]) -> nn.Module:
        if model == "hgnn":
            layers = [Layer(model, layer, self.smoothing(len(layer[1]))) for layer in weights]
            return Bound(Stack(layers), x)
        network = Stack([pyg.nn.HypergraphConv(w.shape[1], w.shape[0]) for w, _ in weights])
        network.load_state_dict(state_dict(model, weights))
        # PyG makes its default weights with `x.new_ones`, which a sparse x does not support.
        return Bound(network, x, self.index, torch.ones(self.incidence.num_e))

"""DGL: message passing on an int32 bipartite graph, and tuned torch's product for sparse features.

The scalings are applied to rows, because only the unweighted sum runs on DGL's libxsmm kernel.
`dgl.sparse` with the scalings folded in is several times slower.
"""

from collections.abc import Sequence

import dgl
import dgl.ops
import torch
from torch import nn

from benchmarks.contenders.handwritten import Layer
from benchmarks.contenders.interface import Bound, Contender, Map, Stack
from benchmarks.contenders.with_tuned_torch import projection
from benchmarks.datasets import Dataset
from benchmarks.scalings import scalings
from benchmarks.tensors import LayerWeights, hyperedge_index


class Implementation(Contender):
    version = dgl.__version__

    def __init__(self, dataset: Dataset) -> None:
        self.incidence = dataset.merged
        self.index = hyperedge_index(self.incidence).int()

    def smoothing(self, width: int) -> Map:
        return self._aggregation("hgnn")

    def network(self, model: str, x: torch.Tensor, weights: Sequence[LayerWeights]) -> nn.Module:
        aggregate = self._aggregation(model)
        first = Layer(model, weights[0], aggregate, projection(x, len(weights[0][1])))
        return Bound(Stack([first, *(Layer(model, w, aggregate) for w in weights[1:])]), x)

    def _aggregation(self, model: str) -> Map:
        h = self.incidence
        before, between, after = (torch.from_numpy(s)[:, None] for s in scalings(model, h))
        vertices, hyperedges = self.index
        counts = {"v": h.num_v, "e": h.num_e}
        v2e = dgl.heterograph({("v", "in", "e"): (vertices, hyperedges)}, counts)
        e2v = dgl.heterograph({("e", "has", "v"): (hyperedges, vertices)}, counts)

        def aggregate(x: torch.Tensor) -> torch.Tensor:
            y = dgl.ops.copy_u_sum(v2e, x * before if model == "hgnn" else x).mul_(between)
            return dgl.ops.copy_u_sum(e2v, y).mul_(after)

        return aggregate

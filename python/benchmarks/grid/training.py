"""A three-layer, 128-wide HGNN on a data set, in one process or on a rank of a grid."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import rhgnn
from benchmarks import tensors
from benchmarks.datasets import Dataset
from rhgnn._core.aggregate import linear
from rhgnn._sparse import Incidences, maps
from rhgnn._sparse.arrays import from_pairs
from rhgnn.distributed import ShardedModel, parallelize, write_shards

HIDDEN, LAYERS = 128, 3


def read(path: Path) -> tuple[rhgnn.Hypergraph, Tensor, dict[str, Tensor]]:
    data = Dataset.load(path)
    hg = rhgnn.Hypergraph.from_csr(data.raw.num_v, data.raw.indptr, data.raw.indices)
    values = {"labels": torch.tensor(data.labels).long(), "train": torch.tensor(data.train_mask)}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support")
        return hg, tensors.features(data, sparse=True), values


def shard(path: Path, folder: Path, order: str) -> list[int]:
    """Writes the folder, and returns the model's widths."""
    hg, x, values = read(path)
    write_shards(folder, hg, x, values, order=order)
    return [x.shape[1], *[HIDDEN] * (LAYERS - 1), int(values["labels"].max()) + 1]


class Training:
    """`source` is a folder of shards if there is a grid, and otherwise the data set's file."""

    def __init__(
        self,
        source: Path,
        widths: list[int],
        grid: str | None,
        dropout: float = 0.5,
        **placing: Any,
    ) -> None:
        torch.manual_seed(0)
        model = rhgnn.models.HGNN(widths[0], HIDDEN, widths[-1], False, dropout, num_layers=LAYERS)
        self.net: Any = model
        self._mean: Any = torch.mean
        if grid is None:
            hg, x, values = read(source)
            self._args: tuple[Any, ...] = x, hg
        else:
            self.net = parallelize(model, source, grid, **placing)
            self._args, self._mean = (self.net.local_features(),), self.net.mean
            values = {name: self.net.local_rows(name) for name in ("labels", "train")}
        self._train = values["train"].nonzero()[:, 0]
        self._targets = values["labels"][self._train]
        self._optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)

    def step(self) -> float:
        self._optimizer.zero_grad()
        scores = self.net(*self._args)[self._train]
        loss = self._mean(nn.functional.cross_entropy(scores, self._targets, reduction="none"))
        loss.backward()
        self._optimizer.step()
        return loss.item()


def reduce_whole_matrices(net: ShardedModel) -> None:
    """Turns an n×1×1 grid into the baseline, which all-reduces every hyperedge's row.

    All else stays, so it too aggregates on the narrower side and skips the features' gradient.
    """
    arranged, home = net._arranged, net._shard.home
    indptr, rows = arranged.indptr[home.start : home.stop + 1], home.stop - home.start
    pairs = np.repeat(np.arange(rows), np.diff(indptr)), arranged.hyperedges[indptr[0] : indptr[-1]]
    weights = np.array(arranged.scalings[maps.HGNN].edges)
    structure = Incidences.of(rows, *from_pairs(rows, arranged.num_e, *pairs), weights)

    def hops(x: Tensor, before: Tensor | None) -> Tensor:
        x = x if before is None else x * before.to(x)
        totals = net._axes.r.sum_(linear(structure, x, maps.TO_EDGES))
        return linear(structure, totals, maps.TO_VERTICES | maps.EDGE_WEIGHT)

    aggregation: Any = net._aggregations[maps.HGNN]
    aggregation._hops = hops

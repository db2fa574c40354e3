"""HGNN+ trained to the end: rhgnn through `rhgnn.train`, dhg through the usual loop."""

from pathlib import Path
from types import ModuleType

import torch
from torch import nn

from benchmarks import tensors
from benchmarks.datasets import Dataset

HIDDEN = 32
EPOCHS = 200


class CommandLine:
    def __init__(self, module: ModuleType, path: Path) -> None:
        self.path = path

    def train(self, seed: int) -> dict[str, float]:
        # Imported here because dhg's worker loads this module too, and must not load rhgnn.
        import rhgnn

        result = rhgnn.train(
            self.path, "hgnnp", layers=2, hidden=HIDDEN, batch_norm=True, epochs=EPOCHS, seed=seed,
            merge=True, self_loops=False, progress=False,  # the hypergraph that dhg's loop is given
        )  # fmt: skip
        return {"test_accuracy": result.runs[0]["test_accuracy"]}


class DhgLoop:
    def __init__(self, module: ModuleType, path: Path) -> None:
        self.dataset = Dataset.load(path)
        self.contender = module.Implementation(self.dataset)

    def train(self, seed: int) -> dict[str, float]:
        x = tensors.features(self.dataset, sparse=True)
        labels = torch.from_numpy(self.dataset.labels)
        train, val, test = (
            torch.from_numpy(self.dataset.arrays[f"{part}_mask"])
            for part in ("train", "val", "test")
        )
        hg = self.contender.hypergraph
        torch.manual_seed(seed)
        network = self.contender.hgnnp(x.shape[1], HIDDEN, self.dataset.num_classes, use_bn=True)
        optimizer = torch.optim.Adam(network.parameters(), lr=0.01, weight_decay=5e-4)
        scores = []
        for _ in range(EPOCHS):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network.train()(x, hg)[train], labels[train]).backward()
            optimizer.step()
            with torch.no_grad():
                hits = (network.eval()(x, hg).argmax(1) == labels).double()
            scores.append((hits[val].mean().item(), hits[test].mean().item()))
        return {"test_accuracy": max(reversed(scores), key=lambda score: score[0])[1]}

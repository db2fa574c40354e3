"""A small data set whose features and hyperedges both show the classes."""

import numpy as np
import torch

import rhgnn

N, WIDTH = 90, 6
QUICK = {"epochs": 6, "hidden": 16, "progress": False}


def planted(seed=0, **changes):
    rng, labels = np.random.default_rng(seed), np.arange(N) % 3
    edges = [rng.choice(np.arange(e % 3, N - 9, 3), 3 + e % 2, False) for e in range(150)]
    x = torch.tensor(np.eye(WIDTH)[labels] + rng.random((N, WIDTH)) * 2, dtype=torch.float32)
    hg = rhgnn.Hypergraph(N, edges + edges[:5], merge=False)
    return rhgnn.Dataset(hg, **{"features": x, "labels": torch.tensor(labels), **changes})


def untimed(runs):
    return [{key: value for key, value in run.items() if key != "epoch_ms"} for run in runs]

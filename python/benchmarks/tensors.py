"""The inputs that every contender gets, the same to the bit in every environment."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch

from benchmarks.datasets import RANDOM_FEATURES, Dataset, Incidence

# A layer's weight, as (out, in), and its bias.
LayerWeights = tuple[torch.Tensor, torch.Tensor]


def random_matrix(rows: int, columns: int, seed: int = 0) -> torch.Tensor:
    """Return numbers in [-1, 1), in memory that torch allocated and aligned."""
    values = np.random.RandomState(seed).uniform(-1, 1, (rows, columns))
    return torch.from_numpy(values).float()


def csr(indptr: np.ndarray, columns: np.ndarray, values: np.ndarray, width: int) -> torch.Tensor:
    """Return a float32 CSR matrix with int32 indices, which MKL takes without a copy."""
    return torch.sparse_csr_tensor(
        torch.tensor(indptr, dtype=torch.int32),
        torch.tensor(columns, dtype=torch.int32),
        torch.tensor(values, dtype=torch.float32),
        (len(indptr) - 1, width),
        check_invariants=True,
    )


def features(dataset: Dataset, sparse: bool) -> torch.Tensor:
    if not dataset.has_sparse_features:
        return random_matrix(dataset.raw.num_v, RANDOM_FEATURES)
    matrix = csr(*dataset.sparse_features())
    return matrix if sparse else matrix.to_dense()


def hyperedge_index(incidence: Incidence) -> torch.Tensor:
    """Return PyG's form of a hypergraph: vertices in row 0, hyperedges in row 1."""
    return torch.from_numpy(np.stack([incidence.indices.astype(np.int64), incidence.hyperedges]))


def initial_weights(widths: Sequence[int]) -> list[LayerWeights]:
    return [
        (random_matrix(out, into, seed=i) / into**0.5, random_matrix(1, out, seed=i)[0] / into)
        for i, (into, out) in enumerate(pairwise(widths))
    ]


def fingerprint(output: torch.Tensor) -> np.ndarray:
    """Return one number a row that depends on every column, to compare between processes."""
    return (output.detach() @ random_matrix(output.shape[1], 1, seed=99)).numpy().ravel()

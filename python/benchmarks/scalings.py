"""Each model's aggregation, as diag(after) · H · diag(between) · Hᵀ · diag(before)."""

from typing import NamedTuple

import numpy as np

from benchmarks.datasets import Incidence


class Scalings(NamedTuple):
    before: np.ndarray
    between: np.ndarray
    after: np.ndarray


def scalings(model: str, incidence: Incidence) -> Scalings:
    degrees = np.bincount(incidence.indices, minlength=incidence.num_v)
    mean = _power(np.diff(incidence.indptr), -1)
    ones = np.ones(incidence.num_v, np.float32)
    if model == "hgnn":
        return Scalings(_power(degrees, -0.5), mean, _power(degrees, -0.5))
    if model == "hgcn":
        return Scalings(ones, mean, _power(degrees, -1))
    if model == "unigcn":
        sums = np.bincount(incidence.hyperedges, degrees[incidence.indices], incidence.num_e)
        return Scalings(ones, mean * _power(sums * mean, -0.5), _power(degrees, -0.5))
    raise ValueError(f"unknown model {model!r}")


def _power(degrees: np.ndarray, exponent: float) -> np.ndarray:
    """A negative power of a zero degree is 0."""
    return (np.where(degrees > 0, degrees, np.inf) ** exponent).astype(np.float32)

"""Which vertices train, validate and test."""

from typing import Any

import numpy as np

from rhgnn._data.dataset import SPLITS
from rhgnn.training._errors import option
from rhgnn.training._values import shares_of

# A split is an array with one of these for each vertex. Some vertex always trains.
NONE, TRAIN, VAL, TEST = range(4)


def split_of(
    data: Any, labels: np.ndarray, split: str | None, seed: int, source: str
) -> np.ndarray:
    """Returns a seeded split of each class by ``split``, or else the masks, or else 50/25/25."""
    if data.masks and split is None:
        return _from_masks(data, source, labels >= 0)
    return random_split(labels, split, seed, source)


def random_split(labels: np.ndarray, split: str | None, seed: int, source: str) -> np.ndarray:
    vertices, parts = _interleaved(labels, seed), np.zeros(len(labels), np.int8)
    train, val, _ = shares_of(split or "50/25/25")
    ends = [int(len(vertices) * share / 100 + 1e-6) for share in (train, train + val)]
    if len(vertices) < 2:
        raise ValueError(f"{source}: a split needs at least two labelled vertices")
    if ends[0] == 0:
        raise ValueError(f"{option('split', split)} trains on none of {len(vertices):,} labels")
    parts[vertices] = np.repeat([TRAIN, VAL, TEST], np.diff([0, *ends, len(vertices)]))
    return parts


def _interleaved(labels: np.ndarray, seed: int) -> np.ndarray:
    """The labelled vertices, shuffled. One of each class comes first, and the rest are spread."""
    vertices = np.random.default_rng(seed).permutation(np.flatnonzero(labels >= 0))
    by_class = np.argsort(labels[vertices], kind="stable")
    _, starts, sizes = np.unique(labels[vertices][by_class], return_index=True, return_counts=True)
    places = np.empty(len(vertices))
    places[by_class] = (np.arange(len(vertices)) - starts.repeat(sizes)) / sizes.repeat(sizes)
    return vertices[np.argsort(places, kind="stable")]


def _from_masks(data: Any, source: str, labelled: np.ndarray) -> np.ndarray:
    parts, keys = np.zeros(len(labelled), np.int8), [f"'{name}_mask'" for name in SPLITS]
    for part, (split, key) in enumerate(zip(SPLITS, keys, strict=True), TRAIN):
        mask = np.asarray(data.masks.get(split, False), bool)
        if part == TRAIN and not mask.any():
            raise ValueError(f"{source}: {key} selects no vertex")
        for v in np.flatnonzero(mask & ~labelled)[:1]:
            name = data.vertex_names[v]
            raise ValueError(f"{source}: {key} selects vertex {name}, which has no label")
        for v in np.flatnonzero(mask & (parts != NONE))[:1]:
            name, first = data.vertex_names[v], keys[parts[v] - TRAIN]
            raise ValueError(f"{source}: vertex {name} is in both {first} and {key}")
        parts[mask] = part
    return parts

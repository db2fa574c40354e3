"""Which vertices train, validate and test."""

from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from rhgnn._cli.errors import UserError


class Split(NamedTuple):
    """Disjoint vertex ids. `train` is never empty."""

    train: torch.Tensor
    val: torch.Tensor
    test: torch.Tensor


def split_of(data: Any, source: Path, seed: int) -> Split:
    """Return the data set's masks, or a seeded 50/25/25 split of each class."""
    labelled = data.labels.numpy() >= 0
    if data.masks:
        parts = _from_masks(data, source, labelled)
    else:
        vertices = _interleaved(data.labels.numpy(), seed)
        if len(vertices) < 2:
            raise UserError(f"{source}: a split needs at least two labelled vertices")
        parts = np.split(vertices, [len(vertices) // 2, len(vertices) * 3 // 4])
    return Split(*(torch.from_numpy(np.sort(part)) for part in parts))


def _interleaved(labels: np.ndarray, seed: int) -> np.ndarray:
    """The labelled vertices, shuffled. One of each class comes first, and the rest are spread."""
    vertices = np.random.default_rng(seed).permutation(np.flatnonzero(labels >= 0))
    by_class = np.argsort(labels[vertices], kind="stable")
    _, starts, sizes = np.unique(labels[vertices][by_class], return_index=True, return_counts=True)
    places = np.empty(len(vertices))
    places[by_class] = (np.arange(len(vertices)) - starts.repeat(sizes)) / sizes.repeat(sizes)
    return vertices[np.argsort(places, kind="stable")]


def _from_masks(data: Any, source: Path, labelled: np.ndarray) -> list[np.ndarray]:
    none = np.zeros_like(labelled)
    masks = {
        f"'{part}_mask'": np.asarray(data.masks.get(part, none), bool) for part in Split._fields
    }
    if not masks["'train_mask'"].any():
        raise UserError(f"{source}: 'train_mask' selects no vertex")
    for key, mask in masks.items():
        for v in np.flatnonzero(mask & ~labelled)[:1]:
            name = data.vertex_names[v]
            raise UserError(f"{source}: {key} selects vertex {name}, which has no label")
    for first, second in combinations(masks, 2):
        for v in np.flatnonzero(masks[first] & masks[second])[:1]:
            name = data.vertex_names[v]
            raise UserError(f"{source}: vertex {name} is in both {first} and {second}")
    return [np.flatnonzero(mask) for mask in masks.values()]

"""Which vertices train, validate and test."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch

from rhgnn._cli.archive import Archive

_MASKS = ("train_mask", "val_mask", "test_mask")


class Split(NamedTuple):
    """Disjoint vertex ids. Only `val` may be empty."""

    train: torch.Tensor
    val: torch.Tensor
    test: torch.Tensor


def read_split(archive: Archive, labels: np.ndarray, seed: int) -> Split:
    """Return the file's masks, or a seeded 50/25/25 split of the labelled vertices."""
    if any(key in archive for key in _MASKS):
        parts = _from_masks(archive, labels)
    else:
        vertices = np.random.default_rng(seed).permutation(np.flatnonzero(labels >= 0))
        if len(vertices) < 2:
            raise archive.error("a split needs at least two labelled vertices")
        parts = np.split(vertices, [len(vertices) // 2, len(vertices) * 3 // 4])
    return Split(*(torch.from_numpy(np.sort(part)) for part in parts))


def _from_masks(archive: Archive, labels: np.ndarray) -> list[np.ndarray]:
    masks = {}
    for key in _MASKS:
        optional = key == "val_mask"
        if optional and key not in archive:
            masks[key] = np.zeros(len(labels), bool)
            continue
        masks[key] = archive.vector(key, "booleans", len(labels))
        if not optional and not masks[key].any():
            raise archive.error(f"'{key}' selects no vertex")
        unknown = np.flatnonzero(masks[key] & (labels < 0))
        if len(unknown):
            raise archive.error(f"'{key}' selects vertex {unknown[0]}, whose label is negative")
    for first, second in combinations(_MASKS, 2):
        shared = np.flatnonzero(masks[first] & masks[second])
        if len(shared):
            raise archive.error(f"vertex {shared[0]} is in both '{first}' and '{second}'")
    return [np.flatnonzero(masks[key]) for key in _MASKS]

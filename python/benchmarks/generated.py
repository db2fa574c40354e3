"""Hypergraphs of any size, with heavy-tailed degrees and real overlap."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.datasets import Dataset, Incidence

_INCIDENCES_PER_VERTEX = 20
_COPIES_PER_TEMPLATE = 8
_MUTATION_RATE = 0.25
_MAX_SIZE = 1000


def generate(incidences: int, seed: int = 0) -> Incidence:
    """Return a hypergraph with about this many incidences.

    Each hyperedge copies a template and redraws a quarter of its members, the way shopping trips
    or author lists resemble earlier ones. Vertex popularity, template popularity and template
    size all follow power laws. Ids are shuffled, so that their order gives no locality away.
    """
    rng = np.random.default_rng(seed)
    num_v = max(incidences // _INCIDENCES_PER_VERTEX, 2)
    # The mean size is near 9, so this draws too many hyperedges; the surplus is cut below.
    num_e = incidences // 4 + 1
    num_templates = num_e // (2 * _COPIES_PER_TEMPLATE) + 1

    template_sizes = np.minimum(4 * (1 + rng.pareto(1.7, num_templates)), _MAX_SIZE).astype(int)
    template_starts = np.cumsum(template_sizes) - template_sizes
    template_members = _popular(rng, num_v, int(template_sizes.sum()), skew=3)

    templates = _popular(rng, num_templates, num_e, skew=2)
    ends = np.cumsum(template_sizes[templates])
    num_e = min(int(np.searchsorted(ends, incidences)) + 1, num_e)
    templates, ends = templates[:num_e], ends[:num_e]
    sizes = template_sizes[templates]

    positions = np.repeat(template_starts[templates] - (ends - sizes), sizes) + np.arange(ends[-1])
    members = template_members[positions]
    mutated = rng.random(len(members), np.float32) < _MUTATION_RATE
    members[mutated] = _popular(rng, num_v, int(mutated.sum()), skew=3)

    keys = np.repeat(np.arange(num_e) * num_v, sizes) + rng.permutation(num_v)[members]
    keys.sort()
    keys = keys[np.concatenate([[True], keys[1:] != keys[:-1]])]
    indptr = np.searchsorted(keys, np.arange(num_e + 1) * num_v)
    return Incidence(num_v, indptr, (keys % num_v).astype(np.int32))


def is_found(path: Path) -> bool:
    return path.stem.startswith("generated-") or path.exists()


@functools.lru_cache(1)
def find(path: Path) -> Dataset:
    """Return the set in this file, or generate one that is named `generated-INCIDENCES`."""
    if not path.stem.startswith("generated-"):
        return Dataset.load(path)
    h = generate(int(path.stem.removeprefix("generated-")))
    arrays: dict[str, Any] = {"num_v": h.num_v, "indptr": h.indptr, "indices": h.indices}
    return Dataset(path.stem, arrays)


def _popular(rng: np.random.Generator, population: int, count: int, skew: int) -> np.ndarray:
    """Draw ids below `population`; id i has probability proportional to i^(1/skew - 1)."""
    return (population * rng.random(count) ** skew).astype(np.int32)

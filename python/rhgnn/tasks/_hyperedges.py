"""The data of hyperedge prediction: held-out hyperedges, and sets that are none."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._core.checks import checked_choice
from .._hypergraph.hypergraph import Hypergraph, device_of, structure_of
from .._hypergraph.sampling import checked_seed
from .._native.abi import Negatives
from .._sparse import Incidences, arrays

METHODS = tuple(method.name.lower() for method in Negatives)


class HyperedgeSplit(NamedTuple):
    """Three hypergraphs on the same vertices, no two of which have a hyperedge in common."""

    train: Hypergraph
    val: Hypergraph
    test: Hypergraph


def predictable(structure: Incidences) -> NDArray[np.bool_]:
    """Which hyperedges have two or more vertices, but not all."""
    sizes = np.diff(structure.distinct.arrays()[0])
    return (sizes >= 2) & (sizes < structure.num_v)


def split_hyperedges(
    hg: Hypergraph, shares: Sequence[float] = (60, 20, 20), *, seed: int | None = None
) -> HyperedgeSplit:
    """Deals the hyperedges at random into ``train``, ``val`` and ``test``.

    Hyperedges with the same vertices count as one, and stay together, so that no copy gives a
    held-out one away. Those with under two vertices, or with all, are not worth predicting and stay
    in ``train``. Weights are kept, and groups are not.

    Args:
        hg: The hypergraph, which does not change.
        shares: The three parts' sizes, in proportion.
        seed: Fixes the split. By default it comes from torch's generator.

    Example:
        >>> train, val, test = rhgnn.tasks.split_hyperedges(hg, seed=0)
    """
    if len(shares) != 3 or not (min(shares) >= 0 and 0 < sum(shares) < math.inf):
        raise ValueError(f"shares must be three sizes, such as (60, 20, 20), not {shares!r}")
    structure = structure_of(hg, "split_hyperedges")
    random = np.random.default_rng(checked_seed(seed))
    indptr, indices, _ = structure.distinct.arrays()
    # Each vertex draws a number. Equal sets have equal sums, and the sums are in a random order.
    numbers = random.integers(2**64, size=structure.num_v, dtype=np.uint64)
    totals = np.zeros(indices.size + 1, np.uint64)
    np.cumsum(numbers[indices], out=totals[1:])
    dealt = predictable(structure)
    sums, ranks = np.unique(np.diff(totals[indptr])[dealt], return_inverse=True)
    ends = np.cumsum(shares[:2]) / sum(shares) * sums.size
    parts = np.zeros(structure.num_e, np.int8)
    parts[dealt] = np.ceil(ends - 1e-6).searchsorted(ranks, side="right")
    rows = (arrays.select(structure.arrays(), parts == part) for part in range(3))
    return HyperedgeSplit(*(_hypergraph(hg, *part) for part in rows))


def negative_hyperedges(
    hg: Hypergraph, like: Hypergraph | None = None, method: str = "degree", *,
    seed: int | None = None, seen: Hypergraph | None = None,
) -> Hypergraph:  # fmt: skip
    """Draws sets of vertices that are not hyperedges of ``hg``. The same set may come up twice.

    Where a bounded search finds none of the method's kind, a sized set stands in, with a warning.

    Args:
        hg: The known hyperedges.
        like: There is a set of the same size for each of its hyperedges, in their order, but for
            those with under two vertices or with all. The default is ``hg``.
        method: ``"degree"`` replaces each member by one of the same degree, among the members of
            all of ``like``. So neither degrees nor a vertex's popularity tell the two apart. A rare
            degree counts as its nearest ones.
            ``"sized"`` takes any vertices, uniformly. ``"motif"`` grows a connected set, by
            adding a neighbour of a random member. ``"clique"`` replaces one member of a hyperedge
            of ``like`` by a vertex that is a neighbour of all the others. Two vertices are
            neighbours if they share a hyperedge of ``hg``.
        seed: Fixes the draws. By default it comes from torch's generator.
        seen: The hypergraph that the model is given, whose degrees count. The default is ``hg``
            without ``like``.

    Example:
        >>> negatives = rhgnn.tasks.negative_hyperedges(hg, test, "motif", seed=0)
    """
    negatives, stand_ins = draw_negatives(hg, hg if like is None else like, method, seed, seen)
    if stand_ins:
        warnings.warn(
            f"{stand_ins:,} of {negatives.num_e:,} negatives are sized ones, which are easier to "
            f"tell from hyperedges, as no {method} set of their size was found",
            stacklevel=2,
        )
    return negatives


def draw_negatives(
    hg: Hypergraph, like: Hypergraph, method: str, seed: int | None, seen: Hypergraph | None
) -> tuple[Hypergraph, int]:
    """``negative_hyperedges``, and the number of stand-ins."""
    code = Negatives[checked_choice(method, "method", METHODS).upper()]
    known, patterns = (structure_of(h, "negative_hyperedges").distinct for h in (hg, like))
    if patterns.num_v != known.num_v:
        raise ValueError(f"like has {patterns.num_v} vertices, but hg has {known.num_v}")
    indptr, indices, _ = arrays.select(patterns.arrays(), predictable(patterns))
    if seen is not None and seen.num_v != known.num_v:
        raise ValueError(f"seen has {seen.num_v} vertices, but hg has {known.num_v}")
    degrees = degrees_of(hg) - degrees_of(like) if seen is None else degrees_of(seen)
    graph, drawn = known.graph(), np.empty_like(indices)
    stand_ins = graph.owner.ask(
        "negatives", graph.value, code, checked_seed(seed), indptr.size - 1, indices.size,
        degrees.size, indptr.ctypes.data, indices.ctypes.data, degrees.ctypes.data,
        drawn.ctypes.data,
    )  # fmt: skip
    return _hypergraph(hg, indptr, drawn), stand_ins


def degrees_of(hg: Hypergraph) -> NDArray[np.int32]:
    """How many hyperedges each vertex is in, whatever their weights."""
    return np.bincount(structure_of(hg).distinct.arrays()[1], minlength=hg.num_v).astype(np.int32)


def degree_scores(seen: Hypergraph, sets: Hypergraph) -> Tensor:
    """The untrained baseline: the mean of log(1 + degree) over each set's members."""
    indptr, indices, _ = structure_of(sets).distinct.arrays()
    # Whole numbers add up exactly, so sets with equal degrees tie.
    logs = (np.log1p(degrees_of(seen)[indices]) * 2**24).astype(np.int64)
    return torch.from_numpy(np.add.reduceat(logs, indptr[:-1]) / np.diff(indptr))


def _hypergraph(beside: Hypergraph, *rows: Any) -> Hypergraph:
    """A hypergraph with another's vertices and device."""
    return Hypergraph.from_csr(beside.num_v, *rows, merge=False).to(device_of(beside))

"""Keeps a first layer's work on its constant input from one call to the next.

Training aggregates the same features in every epoch, and an evaluation after a step computes the
sums that the next step starts with. The work hangs on the cache's private copy of the features, so
it is used only after they have been compared, and it goes when they or the hypergraph do.
"""

import weakref
from typing import Any, NamedTuple

from torch import Tensor

from .._native.graph import Graph
from . import cache

# The most hypergraphs on which the work on one input is kept.
LIMIT = 4
_WORK = "_rhgnn_work"


class Work(NamedTuple):
    """The input's map before the product, and a weight with the sums that it gave."""

    mapped: Tensor | None = None
    weight: Tensor | None = None
    sums: Tensor | None = None


# For each hypergraph, the work of each use: a layer's maps and its width.
WorkByGraph = weakref.WeakKeyDictionary[Graph, dict[Any, Work]]


class _Dense:
    """A dense input that has been trained on. It is copied only once its work is worth keeping."""

    def __init__(self) -> None:
        self.copy: Tensor | None = None
        self.work = WorkByGraph()


def _entry(x: Tensor, rows: int | None, trains: bool) -> tuple[cache.CacheEntry | None, bool]:
    """The entry of a dense input, and whether that existed. Only training adds one."""
    key = "dense features", x.shape, x.dtype, x.storage_offset(), rows
    if (entry := cache.find(key, (), x)) is None and trains:
        return cache.add(key, (), _Dense(), 2 * x.nbytes, x), False
    return entry, entry is not None


def _holds(entry: cache.CacheEntry, x: Tensor) -> _Dense | None:
    """The entry's value, if its copy equals x. It makes the copy if there is none."""
    if (dense := entry.value).copy is None:
        dense.copy = cache.private_copy(x)
    elif not cache.same((x,), (dense.copy,)):
        # An input that changes on every call is thus never copied twice in a row.
        entry.value = _Dense()
        return None
    return dense


def steady(x: Tensor, trains: bool) -> tuple[Tensor, WorkByGraph | None]:
    """A private copy of x and the work on it, if x is finite and has come before. Otherwise x."""
    if work := vars(x.untyped_storage()).get(_WORK):  # x is such a copy
        return x, work[0]
    entry, has_come = _entry(x, None, trains)
    dense = _holds(entry, x) if entry and has_come else None
    if dense is None or dense.copy is None:
        return x, None
    if _WORK not in (noted := vars(dense.copy.untyped_storage())):
        noted[_WORK] = (dense.work if dense.copy.sum().isfinite() else None,)
    return dense.copy, noted[_WORK][0]


def recall(
    x: Tensor, compared: WorkByGraph | None, graph: Graph, use: Any, weight: Tensor,
    trains: bool, maps_input: bool,
) -> tuple[dict[Any, Work], Work] | None:  # fmt: skip
    """Where to keep this call's work, and what still holds of the last. None keeps nothing.

    ``compared`` is the work on x's compressed rows or private copy, if those have been compared.
    """
    entry, by_graph = None, compared
    if by_graph is None:
        # If most vertices are isolated, it is quicker to copy the others' rows out to compare them.
        rows = graph.num_active if 2 * graph.num_active < graph.num_v else None
        if (entry := _entry(x, rows, trains)[0]) is None:
            return None
        by_graph = entry.value.work
    uses = by_graph.get(graph, {})
    if (work := uses.get(use)) is None:
        # What is new to training is only noted, as it may never come again.
        if trains and (graph in by_graph or len(by_graph) < LIMIT):
            by_graph.setdefault(graph, uses)[use] = Work()
        return None
    if trains and not maps_input and work.sums is None:
        return None
    if entry and not _holds(entry, x if rows is None else x.index_select(0, graph.active)):
        return None
    if work.weight is not None and not cache.same((weight,), (work.weight,)):
        work = Work(work.mapped)
    return uses, work

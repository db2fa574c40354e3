"""A hypergraph renumbered so that a rank's part is one run of each array, on any grid."""

import contextlib
import os
import zlib
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._analysis.analyze import describe_plan
from .._core.checks import checked_choice
from .._hypergraph.view import View
from .._native import calls
from .._native.abi import CLUSTERS, PIECES
from .._sparse import Incidences, maps
from .._sparse.maps import Scalings
from ._arrays import Arrays
from ._features import Features

ORDERS = ("partition", "random")
MAPS = {
    "hgnn": maps.HGNN,
    "mean": maps.MEAN,
    "unweighted_mean": maps.MEAN & ~maps.EDGE_WEIGHT,
    "unigcn": maps.UNIGCN,
    "mean_then_sum": maps.MEAN_THEN_SUM,
}


@dataclass
class Arrangement:
    """What ``arrange`` makes and a folder of shards holds. All its arrays use the new numbers."""

    name: str  # for messages
    order: str
    num_e: int
    fingerprint: int
    vertices: NDArray[np.int32]  # the id that each vertex had
    indptr: NDArray[np.int64]
    hyperedges: NDArray[np.int32]  # those of vertex v are indptr[v] to indptr[v + 1]
    marks: NDArray[np.int64]  # the first vertex of each of PIECES runs of equal work, and the end
    scalings: dict[int, Scalings]
    # For the performance model: the loads of the unsharded plan, and censuses. A census counts
    # what the ranks of one split (r, p) would hold and send.
    loads: int = 0
    censuses: list[dict[str, Any]] = field(default_factory=list)
    features: Features | None = None
    values: dict[str, NDArray[Any]] = field(default_factory=dict)
    notes: Any = None
    files: Arrays | None = None  # None if the arrays are in memory
    # Only models that are not Steps read these, and older folders lack them.
    edges: Any = None  # the id that each hyperedge had
    weights: Any = None
    listed: Any = None  # where users see each incidence, unless that is by vertex and hyperedge

    @property
    def num_v(self) -> int:
        return len(self.vertices)

    def scalings_of(self, code: int) -> Scalings:
        """Any map's, made from those of ``MAPS``."""
        base = maps.HGNN if code & (maps.IN_ROOT | maps.OUT_ROOT) else maps.MEAN
        if base not in self.scalings:
            raise ValueError("a degree has no square root: check the negative hyperedge weights")
        into, edges, out = self.scalings[maps.UNIGCN if code & maps.EDGE_UNI else base]
        ones, means, _ = self.scalings[MAPS["unweighted_mean"]]
        if not code & maps.EDGE_UNI:
            edges = means if code & maps.EDGE_MEAN else np.ones(self.num_e)
            edges = edges * self.weights if code & maps.EDGE_WEIGHT else edges
        out = out if code & (maps.OUT_ROOT | maps.OUT_INVERSE) else ones
        return Scalings(into if code & maps.IN_ROOT else ones, edges, out)

    def bounds(self, parts: int) -> NDArray[np.int64]:
        """The first vertex of each part, and then the number of vertices."""
        calls.call("grid_bounds", self.marks, parts, bounds := np.empty(parts + 1, np.int64))
        return bounds

    def incidences(self, home: slice) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The checked (vertex, hyperedge) pairs of some vertices, and how many each cluster has."""
        count = int(self.indptr[home.stop]) - int(self.indptr[home.start])
        pairs = np.empty((min(max(count, 0), len(self.hyperedges)), 2), np.int64)
        asked = self.vertices, os.fsencode(self.name), home.start, home.stop, len(pairs)
        calls.call("grid_read", *self._for_go(), *asked, pairs, tally := np.zeros(CLUSTERS, int))
        return pairs, tally

    def count(self, structure: Incidences, ranks: int) -> None:
        """Fills in ``loads``, and the ``censuses`` for a world size, or with 0 for a folder."""
        self.loads = describe_plan(structure.graph(), maps.MEAN)["loads"]
        threads, work = torch.get_num_threads(), 100 * structure.count
        self.censuses = calls.ask("grid_count", threads, *self._for_go(), question=ranks, work=work)

    def _for_go(self) -> tuple[Any, ...]:
        sizes = self.num_v, self.num_e, len(self.hyperedges)
        return *sizes, self.order == "random", self.indptr, self.hyperedges, self.marks


def arrange(view: View, order: str, parts: int, codes: Collection[int]) -> Arrangement:
    """Renumbers a hypergraph for up to ``parts`` shards, with ``codes``' and ``MAPS``' scales."""
    checked_choice(order, "order", ORDERS)
    structure = view.structure
    graph, threads = structure.graph(), torch.get_num_threads()
    sizes = graph.num_v, graph.num_e, graph.incidences
    vertices, edges, hyperedges = (np.empty(n, np.int32) for n in sizes)
    indptr, marks = np.empty(graph.num_v + 1, np.int64), np.empty(PIECES + 1, np.int64)
    # Go bisects down to `finest` parts. Unless `parts` is a power of two, its bounds fall inside
    # those, and cut fewer hyperedges if the bisection has gone three levels deeper.
    finest = 0 if order == "random" else parts if parts & (parts - 1) == 0 else 8 * parts
    filled = vertices, edges, indptr, hyperedges, marks
    calls.call("grid_arrange", threads, graph.value, finest, *filled, work=10 * graph.incidences)
    fingerprint = 0
    for array in (*structure.arrays(), vertices, marks):
        fingerprint = zlib.crc32(np.ascontiguousarray(array).data, fingerprint)
    arrays = vertices, indptr, hyperedges, marks
    new = Arrangement("the hypergraph", order, graph.num_e, fingerprint, *arrays, {}, edges=edges)
    for code in {*codes, *MAPS.values()}:
        # Negative weights can leave a degree without a root, which only some maps need.
        with contextlib.nullcontext() if code in codes else contextlib.suppress(ValueError):
            into, by_edge, out = maps.scalings(graph, code)
            new.scalings[code] = Scalings(into[vertices], by_edge[edges], out[vertices])
    new.weights = structure.arrays()[2][edges]
    new.listed = view.sorting(structure.members).numpy() if view.is_reordered else None
    return new

"""One rank's incidences, and the routes to the ranks that share their rows.

On a grid of r × c × p ranks, the vertices are split into r parts and the hyperedges into p. Rank
(i, ·, k) computes with the incidences between vertex part i and hyperedge part k.

Each vertex part is split again into p pieces, and rank (i, ·, k) is the *home* of piece k: it holds
those vertices' rows. Any other rank that has one of a vertex's incidences gets a copy of its row,
and there the vertex is a *guest*. A hyperedge with members in several vertex parts is *cut*, and
one of the ranks that touch it *owns* it, and adds up its partial sums. The rest are *whole*.
"""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from .._native import calls
from .._native.abi import CLUSTERS
from .._sparse import Incidences
from .._sparse.arrays import from_pairs
from ._arrangement import Arrangement
from ._axes import Axes, Numbers
from ._folder import check_part
from ._route import Route
from ._world import together


class Shard:
    """Its rows are the home vertices and then the guests. All ranks must build theirs at once."""

    def __init__(
        self, arranged: Arrangement, axes: Axes, blocks: int | None, codes: Collection[int]
    ) -> None:
        r, p = axes.r, axes.p
        bounds = arranged.bounds(r.size * p.size)[r.index * p.size :][: p.size + 1]
        self.home = slice(*bounds[p.index :][:2].tolist())
        with together():
            check_part(arranged, self.home, codes or None)
            pairs, tally = arranged.incidences(self.home)
        pairs = pairs if p.size == 1 else _dealt(arranged, axes, pairs, tally)
        self.guests = Route.to(rows := pairs[:, 0].copy(), p, bounds)
        self.rows, self.incidences = self.guests.owned + self.guests.copies, len(pairs)

        # Go's shard.NumberEdges, PickOwners and Order describe these arrays, which they overwrite.
        sizes = len(pairs), arranged.num_e, r.size
        touched, by_judge = np.empty(len(pairs), np.int64), np.zeros(r.size, np.int64)
        calls.call("grid_number_edges", *sizes, pairs, touched, by_judge)
        asked, counts = r.trade(touched := touched[: by_judge.sum()], by_judge)
        calls.call("grid_owners", len(asked), arranged.num_e, r.size, asked, np.array(counts))
        owners = r.trade(asked, counts)[0]
        cut, held = r.total(np.array([np.count_nonzero(owners >= 0), self.rows])).tolist()
        blocks = cut and (blocks or calls.count("grid_blocks", cut // r.size, held // r.size))
        groups = np.zeros(1 + blocks * (1 + r.size), np.int64)
        arrays = pairs, touched, owners, groups
        calls.call("grid_order", *sizes, r.index, len(touched), len(groups), *arrays)
        self.edges, self.whole, self.blocks = touched.copy(), int(groups[0]), []
        self.indptr, self.members = from_pairs(self.rows, len(touched), rows, pairs[:, 1])
        end = self.whole
        for group in groups[1:].reshape(blocks, 1 + r.size):
            start, end = end, end + int(group.sum())
            owned, copies = np.split(self.edges[start:end], group[:1])
            structure = self.structure(start, end, np.ones(end - start))
            self.blocks.append((structure, Route(r, owned, copies, group[1:])))

    def structure(self, start: int, end: int, weights: NDArray[np.float64]) -> Incidences:
        """One run of ``edges``, in which the whole hyperedges come first."""
        indptr = self.indptr[start : end + 1]
        members = self.members[indptr[0] : indptr[-1]]
        return Incidences.of(self.rows, indptr - indptr[0], members, weights)


def _dealt(arranged: Arrangement, axes: Axes, pairs: Numbers, own: Numbers) -> Numbers:
    """Sends each incidence to its hyperedge part. Go's shard.Tally describes the counts."""
    r, p = axes.r, axes.p
    tally = np.zeros((r.size + p.size, CLUSTERS), np.int64)
    tally[[r.index, r.size + p.index]] = own
    job = r.size, p.size, arranged.order == "random", arranged.num_e, len(pairs)
    grouped = np.empty_like(pairs), np.zeros(p.size, np.int64)
    tally, work = axes.rows.total(tally), r.size * p.size * CLUSTERS
    calls.call("grid_deal", *job, tally, pairs, *grouped, work=work)
    return p.trade(*grouped)[0]

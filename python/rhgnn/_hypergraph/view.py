"""One group or all of them, as Incidences and the order in which users see its incidences."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._core import aggregate
from .._core.checks import as_tensor
from .._ops.resident import constant_like, ends_like
from .._sparse import Incidences, arrays, valued
from . import order


class View:
    """Some groups as one set of Incidences, which run by vertex and hyperedge.

    Users see them in the order of ``index``, or else in dhg's: by group, vertex and hyperedge.
    """

    def __init__(
        self,
        structure: Incidences,
        index: order.Index | None = None,
        parts: tuple[Incidences, ...] = (),
    ) -> None:
        self.structure, self.index, self.parts = structure, index, parts or (structure,)
        self.is_reordered = index is not None or len(self.parts) > 1
        # The index's columns, with those of a vertex that a hyperedge lists twice.
        self.columns = structure.count if index is None else index.shape[1]
        self._order: Tensor | None = None
        # The index without its repeats, and the columns of each incidence if there are repeats.
        self._ends: Tensor | None = None
        self._repeats: Incidences | None = None
        if index is None:
            return
        if self.columns > structure.distinct.count:
            keys = order.keys(index)
            _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
            by_incidence = np.argsort(keys, kind="stable").astype(np.int32)
            rows = arrays.pointers_of(counts), by_incidence, np.ones(counts.size)
            self._repeats, index = Incidences.of(self.columns, *rows), index[:, np.sort(firsts)]
        with torch.inference_mode(False):
            self._ends = torch.from_numpy(np.ascontiguousarray(index))

    @staticmethod
    def of(num_v: int, views: Sequence["View"], starts: Sequence[int] = ()) -> "View":
        """Groups, one after another. With ``starts``, one group from each of several hypergraphs.

        Their vertices are then numbered from those.
        """
        if len(views) == 1 and not starts:
            return views[0]
        parts, index = tuple(view.structure for view in views), None
        if any(view.index is not None for view in views):
            firsts = [0, *itertools.accumulate(part.num_e for part in parts[:-1])]
            shifts = np.array([starts or [0] * len(parts), firsts], np.int32).T[:, :, None]
            index = np.concatenate([view._listed() + shifts[i] for i, view in enumerate(views)], 1)
        return View(valued.joined(num_v, parts, starts), index, () if starts else parts)

    def _listed(self) -> order.Index:
        """The group's own index, or else one in dhg's order."""
        if self.index is not None:
            return self.index
        index = order.by_hyperedge(*self.structure.arrays()[:2])
        return index[:, np.argsort(index[0], kind="stable")]

    def selected(self, kept: NDArray[np.bool_]) -> "View":
        """The group's hyperedges that are kept."""
        index = self.index
        index = None if index is None else order.restricted(index, 1, np.flatnonzero(kept))
        return View(valued.selected(self.structure, kept), index)

    def ends(self, like: Tensor | None = None) -> Tensor:
        """Each incidence's vertex, over its hyperedge, in the users' order and on like's device."""
        if self._ends is not None:
            return constant_like(self._ends if like is None else like, self._ends, torch.int64)
        pieces, first = [], 0
        for part in self.parts:
            piece = ends_like(part.members if like is None else like, part.distinct)
            pieces.append(torch.stack([piece[0], piece[1] + first]) if first else piece)
            first += part.num_e
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1)

    def counts(self) -> Tensor:
        """Each incidence's entry in H, a count or a real value, in the users' order."""
        if self.structure.counts is None:
            return torch.ones(self.structure.count, device="cpu")
        counts = self.structure.counts.to(torch.get_default_dtype(), copy=True)
        if not self.is_reordered:
            return counts
        return counts.index_copy(0, self.sorting(counts), counts)

    def reordered(self, values: Any, x: Any, aggr: str) -> Any:
        """Per-incidence values in the structure's order. The aggregation refuses bad ones."""
        if values is None or not self.is_reordered:
            return values
        if not isinstance(values, Tensor):
            values = as_tensor(values, torch.float64, torch.device("cpu"))
            if isinstance(x, Tensor) and not x.is_cpu:
                values = values.to(x.device, torch.promote_types(x.dtype, torch.float32))
        if self._repeats is not None and values.shape[:1] == (self.columns,):
            if aggr not in ("sum", "mean"):
                raise ValueError(
                    "the index lists a vertex twice in a hyperedge, which is one incidence for "
                    f"{aggr!r}. Pass a weight for each of the {self._repeats.num_e} in v2e_src, or "
                    "use rhgnn.aggregate and rhgnn.softmax, which keep the columns apart."
                )
            # The weights of an incidence's columns add up.
            values = values.to(torch.promote_types(values.dtype, torch.float32))
            return aggregate.hop(self._repeats, values, True, "sum", None, 0.0)
        if values.shape[:1] != (self.structure.distinct.count,):
            return values
        return values[self.sorting(values)]

    def sorting(self, like: Tensor) -> Tensor:
        """The permutation from the users' order to the structure's, on like's device."""

        def sorting(ends: Tensor) -> Tensor:
            return torch.argsort(ends[0] * self.structure.num_e + ends[1])

        if torch.compiler.is_compiling():
            return sorting(self.ends(like))
        if self._order is None:
            with torch.inference_mode(False):
                self._order = sorting(self.ends())
        return constant_like(like, self._order, torch.int64)

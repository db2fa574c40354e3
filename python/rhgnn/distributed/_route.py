"""Moves a row only between the rank that owns it and the ranks that touch it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._core.precision import FULL_PRECISION
from .._native import buffers, calls
from .._native.torch_internals import reshaped
from .._ops.map import propagate
from .._sparse import Incidences, maps
from ._axes import Axis, LinearMap, Numbers


class Route:
    """Built from the ids of the rows that a rank owns, ascending, and of those it has copies of.

    The copies are grouped by their owners, and ``counts`` has the size of each group.
    """

    def __init__(self, axis: Axis, owned: Numbers, copies: Numbers, counts: Numbers) -> None:
        lent, self._lent = axis.trade(copies, counts)
        self._axis, self._borrowed = axis, counts.tolist()
        self.ids, self.owned, self.copies = owned, len(owned), len(copies)
        # Each row that another rank copies is a hyperedge of one member. A hop then adds up
        # what comes back in a fixed order, which index_add would not keep on a GPU.
        self._loans = Incidences.of(
            len(owned), np.arange(len(lent) + 1, dtype=np.int32),
            np.searchsorted(owned, lent).astype(np.int32), np.ones(len(lent)),
        )  # fmt: skip
        self._picks = self._loans.members.to(axis.device)

    @staticmethod
    def to(ids: Numbers, axis: Axis, bounds: Numbers) -> "Route":
        """Each rank owns one run between the bounds. Each id is overwritten with its row here."""
        copies, counts = np.empty_like(ids), np.empty(axis.size, np.int64)
        calls.call("grid_number_rows", len(ids), axis.size, axis.index, ids, bounds, copies, counts)
        return Route(axis, np.arange(*bounds[axis.index :][:2]), copies[: counts.sum()], counts)

    def start_spreading(self, rows: Tensor) -> Any:
        """``rows`` has the owned rows, then the copies. Those arrive by the result's ``wait``."""
        lent = buffers.empty(rows, len(self._picks), *rows.shape[1:])
        torch.index_select(rows[: self.owned], 0, self._picks, out=lent)
        return self._axis.start_swap(lent, self._lent, rows[self.owned :], self._borrowed)

    def start_collecting(self, rows: Tensor) -> tuple[Any, Tensor]:
        """Sends the copies to their owners. ``collected`` takes the result."""
        arriving = buffers.empty(rows, self._loans.num_e, rows.shape[1])
        work = self._axis.start_swap(rows[self.owned :], self._borrowed, arriving, self._lent)
        return work, arriving

    def collected(self, work: Any, arriving: Tensor) -> Tensor:
        """The sum of the other ranks' copies of each owned row."""
        work.wait()
        return propagate(arriving, maps.TO_VERTICES, self.owned, self._loans)

    def with_copies(self, x: Tensor) -> Tensor:
        """The owned rows x, and then the copies."""
        return LinearMap.apply(x, self._with_copies, self._summed) if self._axis.size > 1 else x

    def summed(self, x: Tensor) -> Tensor:
        """Each owned row plus the other ranks' copies of it: the transpose of ``with_copies``."""
        return LinearMap.apply(x, self._summed, self._with_copies) if self._axis.size > 1 else x

    def largest(self, rows: Tensor) -> Tensor:
        """The same rows, each with the largest elements that any rank has for it."""
        work, arriving = self.start_collecting(rows.contiguous())
        work.wait()
        picks = self._picks.long().unsqueeze(1).expand_as(arriving)
        return self._with_copies(rows[: self.owned].scatter_reduce(0, picks, arriving, "amax"))

    def _with_copies(self, x: Tensor) -> Tensor:
        rows = buffers.empty(x, self.owned + self.copies, *x.shape[1:])
        rows[: self.owned] = x
        self.start_spreading(rows).wait()
        return rows

    def _summed(self, rows: Tensor) -> Tensor:
        flat = rows.unsqueeze(-1).flatten(1).contiguous()
        flat = flat if flat.dtype in FULL_PRECISION or flat.is_complex() else flat.double()
        sums = self.collected(*self.start_collecting(flat)).add_(flat[: self.owned])
        return reshaped(sums.to(rows.dtype), (self.owned, *rows.shape[1:]))

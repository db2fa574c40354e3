"""Which rank holds each row of a sharded tensor, and how other ranks reach it."""

import functools

import numpy as np
import torch
from torch import Tensor

from ._axes import Axis, LinearMap, Numbers
from ._grid import share
from ._route import Route
from ._whole import mark_whole, refuse_shares
from ._world import together


class Layout:
    """This rank holds the rows ``ids`` of ``total``. All ranks must call each method at once."""

    def __init__(self, world: Axis, total: int, ids: Numbers | Tensor) -> None:
        self.world, self.total = world, total
        self.ids = torch.as_tensor(ids, dtype=torch.int64, device=world.device)

    def even(self, total: int) -> "Layout":
        """So many rows in their own order, cut as DTensor cuts them."""
        own = share(total, self.world.size, self.world.index)
        return Layout(self.world, total, np.arange(own.start, own.stop))

    def entries(self, rows: Tensor) -> "Layout":
        """The layout of a CSR matrix's entries, given the local row of each, in runs."""
        runs, counts = self.ids[rows].unique_consecutive(return_counts=True)
        ends = self.world.sum_(runs.new_zeros(self.total).index_put_((runs,), counts)).cumsum(0)
        shifts = (ends[runs] - counts.cumsum(0)).repeat_interleave(counts)
        return Layout(self.world, int(ends[-1]), shifts.add_(torch.arange(len(rows)).to(shifts)))

    @functools.cached_property
    def _directory(self) -> tuple[Numbers, Numbers]:
        """With the ranks' rows laid end to end: each row's place, and each rank's first."""
        world, places = self.world, np.zeros(self.total, np.int64)
        starts = world.total(len(self.ids) * (np.arange(world.size + 1) > world.index))
        places[self.ids.cpu().numpy()] = np.arange(*starts[world.index :][:2])
        return world.total(places), starts

    def route(self, ids: Tensor) -> tuple[Route, Tensor]:
        """A route to these rows, and where each is among this rank's own rows and the copies."""
        directory, starts = self._directory
        with together():
            places = directory[ids.reshape(-1).cpu().numpy()]
        return Route.to(places, self.world, starts), torch.from_numpy(places).to(self.world.device)

    def take(self, own: Tensor, ids: Tensor) -> Tensor:
        """``whole[ids]``, from this rank's rows of the whole. Each rank gives its own ids."""
        route, places = self.route(ids)
        return route.with_copies(own).index_select(0, places).view(*ids.shape, *own.shape[1:])

    def summed(self, x: Tensor) -> Tensor:
        """The sum of the ranks' terms. Each term gets the gradient of the sum."""
        return mark_whole(LinearMap.apply(x, self.world.summed, torch.clone), "a sum over rows")

    def gather(self, own: Tensor) -> Tensor:
        """All rows, on every rank. The ranks' gradients of them are averaged, not added."""
        route, places = self.route(torch.arange(self.total))
        refuse_shares(own := own.view_as(own), self.world)
        rows = LinearMap.apply(own, route.with_copies, lambda g: route.summed(g) / self.world.size)
        return mark_whole(rows.index_select(0, places), "net.gather")

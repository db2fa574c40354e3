"""The device mesh, and what travels along each of its axes."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from .._native.buffers import empty
from ._grid import Grid
from ._world import connecting

Numbers = NDArray[np.int64]
Function = Callable[..., Tensor]


class LinearMap(torch.autograd.Function):
    """Applies a linear function that autograd cannot follow. Its gradient is the transpose."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, function: Function, transpose: Function, *once: Any) -> Tensor:
        ctx.back = transpose, function  # No derivative's call gets the arguments ``once``.
        return function(x, *once)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Any, ...]:
        return LinearMap.apply(grads[0], *ctx.back), *[None] * (len(ctx.needs_input_grad) - 1)


class Axis:
    """The ranks that share some of this one's coordinates. Each must make every call."""

    def __init__(self, group: Any, device: torch.device) -> None:
        self.group, self.device = group, device
        self.size, self.index = dist.get_world_size(group), dist.get_rank(group)

    def sum_(self, x: Tensor) -> Tensor:
        if self.size > 1 and x.numel():
            dist.all_reduce(x, group=self.group)
        return x

    def summed(self, x: Tensor) -> Tensor:
        total = x.to_dense().to(self.device, memory_format=torch.contiguous_format, copy=True)
        return self.sum_(total).to(x.device)

    def start_swap(self, x: Tensor, sent: list[int], out: Tensor, received: list[int]) -> Any:
        """Sends each rank its run of x's rows. ``out`` has theirs after the result's ``wait``."""
        return dist.all_to_all_single(out, x, received, sent, self.group, async_op=True)

    def swap(self, x: Tensor, sent: list[int], received: list[int]) -> Tensor:
        """``start_swap`` and its ``wait``, with a gradient."""

        def swapped(sent: list[int], received: list[int], x: Tensor) -> Tensor:
            out = empty(x, sum(received), *x.shape[1:])
            self.start_swap(x.contiguous(), sent, out, received).wait()
            return out

        there, back = partial(swapped, sent, received), partial(swapped, received, sent)
        return LinearMap.apply(x, there, back) if self.size > 1 else x

    def shift(self, steps: int, width: int, x: Tensor, defer: Any = None) -> Tensor:
        """Sends x so many ranks on, around a ring, and receives ``width`` columns from as far back.

        It waits for the transfers, unless it can pass each of them to ``defer``.
        """
        out, x = empty(x, len(x), width), x.contiguous()
        transfers = [
            dist.P2POp(op, rows, group=self.group, group_peer=(self.index + step) % self.size)
            for op, rows, step in ((dist.irecv, out, -steps), (dist.isend, x, steps))
            if rows.numel()
        ]
        for work in dist.batch_isend_irecv(transfers) if transfers else ():
            defer(work) if defer else work.wait()
        return out

    def trade(self, ids: NDArray[Any], sent: Sequence[int] | Numbers) -> tuple[Numbers, list[int]]:
        """``swap`` for ids, whose receivers do not know how many are coming."""
        counts, ones = [int(n) for n in sent], [1] * self.size
        received = self.swap(torch.tensor(counts, device=self.device), ones, ones).tolist()
        x = torch.tensor(ids, dtype=torch.int64, device=self.device)
        return self.swap(x, counts, received).cpu().numpy(), received

    def total(self, counts: NDArray[Any]) -> Numbers:
        return self.sum_(torch.tensor(counts, dtype=torch.int64, device=self.device)).cpu().numpy()


class Axes:
    """This rank's place in a grid. Neighbouring ranks differ in p first, and in r last."""

    def __init__(self, grid: Grid, device: torch.device, timeout: float) -> None:
        ranks = torch.arange(dist.get_world_size(), device="cpu").view(grid)
        teams = ranks.movedim(0, 2), ranks.movedim(1, 2), ranks, ranks.movedim(1, 0).flatten(1)
        # init_device_mesh would give these groups torch's own time-out of half an hour.
        with connecting():
            groups: list[Any] = [
                dist.new_subgroups_by_enumeration(
                    each.flatten(0, -2).tolist(), timedelta(seconds=timeout)
                )[0]
                for each in teams[: 3 + (grid.p > 1)]
            ]
        self.grid, self.device = grid, device
        self.mesh = DeviceMesh.from_group(
            groups[:3], device.type, ranks, mesh_dim_names=("vertices", "columns", "hyperedges")
        )
        self.r, self.c, self.p, *both = (Axis(group, device) for group in groups)
        # The ranks that hold the same columns, and so all rows between them.
        self.rows = both[0] if both else self.r
        self.world = Axis(dist.group.WORLD, device)
        # NCCL needs all of a group's ranks in its first call, which a shift may not have.
        self.c.total(np.zeros(1))

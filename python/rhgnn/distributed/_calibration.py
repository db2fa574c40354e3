"""Times a few seconds of each kind of work, and fits the performance model's constants."""

import statistics
import timeit
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
import torch.distributed as dist

from .._core.aggregate import linear
from .._core.projection import projected
from .._native import buffers, calls
from .._sparse import Incidences, maps
from .._sparse.arrays import from_pairs
from . import _world
from ._axes import Axis
from ._costs import Costs, default_costs

Trial = tuple[dict[str, float], Callable[[], object]]

_REPEATS = 8
# How far a hyperedge's members lie from each other, as they do in a partitioned order.
_NEIGHBOURHOOD = 8192


def calibrate(device: torch.device) -> Costs:
    """All ranks work at once, as in training. A link that the job lacks keeps its default."""
    _world.join(device, _world.TIMEOUT)
    world, samples = Axis(dist.group.WORLD, device), []
    for trials in (_computing(device), _sending(world, _world.ranks_per_host())):
        for work, run in trials:
            world.total(np.zeros(1))
            seconds = statistics.mean(_world.from_all(_seconds(run, device)))
            samples.append({"work": work, "seconds": seconds})
    return calls.ask("grid_fit", question={"samples": samples, "prior": default_costs(device.type)})


def _seconds(run: Callable[[], object], device: torch.device) -> float:
    wait = partial(torch.get_device_module(device).synchronize, device)
    return statistics.median(timeit.repeat(lambda: (run(), wait()), number=1, repeat=_REPEATS)[1:])


def _computing(device: torch.device) -> Iterator[Trial]:
    random, large = np.random.default_rng(0), 1 << (16 if device.type == "cpu" else 20)
    for rows, size in ((64, 4), (large, 4), (large // 2, 24)):
        edges = np.repeat(np.arange(rows), size)
        members = (edges + random.integers(_NEIGHBOURHOOD, size=len(edges))) % rows
        structure = Incidences.of(rows, *from_pairs(rows, rows, members, edges), np.ones(rows))
        for width in (8, 32, 64, 128):
            x, weight = torch.ones(rows, width, device=device), torch.ones(128, width).to(device)
            written = {"call": 1.0, "written_byte": x.nbytes}
            gathered = {"incidence": len(edges), "gathered_byte": size * x.nbytes}
            yield {**written, **gathered}, partial(linear, structure, x, maps.TO_EDGES)
            yield written, partial(torch.mul, x, 2, out=buffers.empty(x, rows, width))
            product = {"call": 1.0, "written_byte": 512 * rows, "multiply_add": 128 * x.numel()}
            yield product, partial(projected, x, weight, None)


def _sending(world: Axis, per_host: int) -> Iterator[Trial]:
    """Each rank sends to the next one on its host, then to the same place on the next host."""
    if world.size % per_host:
        raise ValueError("calibration needs the same number of ranks on every host")
    host = world.index - world.index % per_host
    links = {
        "near": [host + (world.index + step) % per_host for step in (1, -1)],
        "far": [(world.index + step * per_host) % world.size for step in (1, -1)],
    }
    for link, peers in links.items():
        for count in () if world.index in peers else (1 << n for n in (4, 12, 16, 18, 20, 22)):
            x = torch.ones(count, device=world.device)
            sent, received = ([count * (k == peer) for k in range(world.size)] for peer in peers)
            work = {f"{link}_message": 1.0, f"{link}_byte": x.nbytes}
            yield work, partial(world.swap, x, sent, received)

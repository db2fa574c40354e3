"""Counts what one aggregation sends to a device, which needs no device."""

from typing import NamedTuple

import torch

from .._core.checks import checked_count
from .._hypergraph.hypergraph import Hypergraph, structure_of
from .._native.abi import Budget
from .._sparse.arrays import LIMIT, count
from .schedule import HITS, Schedule, Scheduling, schedules
from .store import Store


class Traffic(NamedTuple):
    """Host-to-device bytes of one vertex-to-hyperedge aggregation, its indices included.

    Attributes:
        scheduled: What the schedule sends.
        baseline: With hyperedges in id order, in chunks that fill the room, each chunk's distinct
            rows sent once, and no cache.
        reordered: The same chunks, but in the schedule's order.
        least: With each row sent once.
        order: The schedule's order. For ``"auto"`` it is the one that won.
        cache_hits: Rows that a block found on the device.
        cache_misses: Rows that were sent.
    """

    scheduled: int
    baseline: int
    reordered: int
    least: int
    order: str
    cache_hits: int
    cache_misses: int


def schedule_for(hg: Hypergraph, room: int, row_bytes: int, scheduling: Scheduling) -> Schedule:
    """The vertex-to-hyperedge schedule where only the vertex rows are short of room."""
    if checked_count(room, "room") < 3:
        raise ValueError(f"room must be at least 3 rows, not {room}")
    graph = structure_of(hg, "traffic").graph()
    budget = Budget(row=row_bytes, room=min(room, LIMIT), sums=LIMIT, entries=LIMIT)
    budget.vertices, budget.on_host = graph.num_v, True
    return schedules(graph, (True,), budget, scheduling.checked(), Store(None))[0]


def traffic(
    hg: Hypergraph, room: int, *, width: int = 128, order: str = "auto", cache: str = "next-use"
) -> Traffic:
    """Counts the bytes that summing float32 vertex rows into hyperedges sends to a device.

    Args:
        hg: The hypergraph.
        room: The vertex rows that the device holds, in its two buffers and its cache together.
        width: The numbers in a row.
        order: As for ``offload``.
        cache: As for ``offload``.

    Example:
        >>> counted = traffic(hg, room=hg.num_v // 4)
        >>> saving = 1 - counted.scheduled / counted.baseline
    """
    row_bytes = 4 * count(checked_count(width, "width"), "width")
    schedule = schedule_for(hg, room, row_bytes, Scheduling(order, cache))
    graph = structure_of(hg, "traffic").graph()
    indices = 4 * (graph.incidences + graph.num_e)

    def uncached(edges: torch.Tensor) -> int:
        held = min(int(room), LIMIT)
        return graph.owner.ask("uncached_rows", graph.value, edges.data_ptr(), held) * row_bytes

    return Traffic(
        scheduled=len(schedule.sent) * row_bytes + schedule.indices.matrix.nbytes,
        baseline=uncached(torch.arange(graph.num_e, dtype=torch.int32, device="cpu")) + indices,
        reordered=uncached(schedule.order) + indices,
        least=graph.num_active * row_bytes + indices,
        order=schedule.chosen,
        cache_hits=int(schedule.blocks[:, HITS].sum()),
        cache_misses=len(schedule.sent),
    )

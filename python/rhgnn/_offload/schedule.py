"""Go's schedules: which rows each block of an aggregation is sent, reads and keeps."""

from ctypes import byref
from typing import NamedTuple

import numpy as np
import torch

from .._core.checks import checked_choice
from .._native.abi import Budget, ScheduleRequest
from .._native.cancellation import cancellable
from .._native.graph import Graph
from .._native.library import Handle
from .rows import Rows, Spans
from .store import Store

# In the order of Go's stream.Order and cache.Policy.
ORDERS = ("id", "paper", "clustered", "greedy", "auto")
POLICIES = ("next-use", "hyperdegree")
# The columns of Go's stream.Block, and then the length of a block's indices.
SENT, KEPT, FINISHED, OPEN, ENTRIES, HITS, INDICES = range(7)


class Scheduling(NamedTuple):
    order: str
    cache: str

    def checked(self) -> "Scheduling":
        checked_choice(self.order, "order", ORDERS)
        checked_choice(self.cache, "cache", POLICIES)
        return self


class Schedule:
    """Go's stream.Schedule, which describes the arrays."""

    def __init__(
        self, handle: Handle, answer: ScheduleRequest, sums: int, budget: Budget, store: Store
    ) -> None:
        self.chosen, self.buffer, self.slots = ORDERS[answer.order], answer.buffer, answer.slots
        self.base, self.resident, self.reserved = answer.base, answer.resident, budget.workspace
        # The byte of the arena at which the workspace starts, and its rows.
        self.offset = 0 if answer.to_edges and self.resident else budget.floor
        self.workspace_rows = self.resident + (
            self.base if self.resident else 2 * self.buffer + self.slots
        )
        self.order, sent, indices = (
            store.empty(torch.int32, size) for size in (sums, answer.sent, answer.indices)
        )
        self.sent, self.indices = Rows(sent), Rows(indices)
        self.blocks = store.empty(torch.int64, answer.blocks, INDICES)
        arrays = self.order, self.blocks, sent, indices
        handle.owner.call("take_schedule", handle.value, *(array.data_ptr() for array in arrays))
        counts = self.blocks.numpy()
        lengths = counts[:, [FINISHED, OPEN, ENTRIES, KEPT, OPEN]].sum(1) + 1
        # Row b has each column's total over the blocks before b.
        self.starts = np.pad(np.column_stack([counts, lengths]).cumsum(0), ((1, 0), (0, 0)))
        self.most_open = int(counts[:, OPEN].max(initial=0))
        # The first blocks, which read nothing. An even number leaves each later block its buffer.
        self.empty_blocks = int(np.count_nonzero(self.starts[1:, ENTRIES] == 0)) // 2 * 2

    def batches(self, first: int, size: int) -> Spans:
        """Groups the blocks from ``first`` on, so that none of several finishes over size sums."""
        finished, batches = self.starts[:, FINISHED].copy(), Spans()
        while first < len(self.blocks):
            end = max(int(finished.searchsorted(finished[first] + size, "right")) - 1, first + 1)
            batches.append((first, end))
            first = end
        return batches

    def spans(self, column: int, batches: Spans) -> Spans:
        """Each batch's part of what a column counts."""
        starts = self.starts[:, column].tolist()
        return [(starts[begin], starts[end]) for begin, end in batches]


def schedules(
    graph: Graph, hops: tuple[bool, ...], budget: Budget, scheduling: Scheduling, store: Store
) -> list[Schedule]:
    """A schedule for each hop, where True is the one to the hyperedges.

    Of two hops, each numbers the rows that it is sent as the other one finishes them.
    """
    codes = ORDERS.index(scheduling.order), POLICIES.index(scheduling.cache)
    asked = [ScheduleRequest(to_edges, *codes) for to_edges in hops]
    go, requests = graph.owner, (ScheduleRequest * len(hops))(*asked)
    try:
        cancellable(
            graph.incidences,
            lambda flag: go.call("schedule", flag, graph.value, byref(budget), len(hops), requests),
        )
    finally:
        handles = [Handle(go, answer.handle) for answer in requests if answer.handle]
    return [
        Schedule(handle, answer, graph.size(answer.to_edges), budget, store)
        for handle, answer in zip(handles, requests, strict=True)
    ]

"""One trip of a matrix through the device, with what happens to its rows on the way."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .pipeline import Lane, Pipeline, Spans
from .rows import Rows, put
from .schedule import ENTRIES, FINISHED, HITS, KEPT, OPEN, SENT, Schedule

# Makes a block's rows from its number and from what its own lanes brought.
Source = Callable[..., Tensor]


def spans_of(sizes: Tensor) -> Spans:
    return list(itertools.pairwise([0, *sizes.cumsum(0).tolist()]))


def even_spans(rows: int, size: int) -> Spans:
    return [(begin, min(begin + size, rows)) for begin in range(0, rows, size)]


class Sweep:
    """Collects stages, then runs them all on one block after another.

    ``spans`` are the rows that the source makes in each block.
    """

    def __init__(self, pipeline: Pipeline, spans: Spans, source: Source, lanes: list[Lane]) -> None:
        self._pipeline, self._spans, self._source = pipeline, spans, source
        self._inbound, self._own_lanes = lanes, len(lanes)
        self._outbound: list[Lane] = []
        # A function with the number of lanes that it reads, or None to save the rows.
        self._stages: list[tuple[Callable[..., Any], int] | None] = []

    def apply(self, stage: Callable[..., Any], *beside: Rows) -> None:
        """Replaces the rows x by ``stage(x, *their rows of the other matrices)``.

        A stage may write to rows that were summed, computed or gathered by an index. Any others
        may be the host's own.
        """
        self._stages.append((stage, len(beside)))
        self._inbound += [Lane(rows, self._spans) for rows in beside]

    def scale(self, factors: Rows | None) -> None:
        if factors is not None:
            self.apply(Tensor.mul_, factors)

    def save(self, rows: Rows) -> None:
        """Copies the rows, as they are at this stage, to the host."""
        self._stages.append(None)
        self._outbound.append(Lane(rows, self._spans))

    def run(self) -> None:
        self._pipeline.run(len(self._spans), self._inbound, self._outbound, self._kernel)

    def _kernel(self, block: int, given: list[Tensor], results: list[Tensor]) -> None:
        inputs, outputs = iter(given), iter(results)
        x = self._source(block, *itertools.islice(inputs, self._own_lanes))
        if self._spans[block][0] == self._spans[block][1]:
            return
        for stage in self._stages:
            if stage is None:
                next(outputs).copy_(x)
            else:
                x = stage[0](x, *itertools.islice(inputs, stage[1]))


def over(pipeline: Pipeline, rows: Rows, spans: Spans) -> Sweep:
    """A sweep over a matrix as it is."""
    return Sweep(pipeline, spans, lambda _, x: x, [Lane(rows, spans)])


def summing(pipeline: Pipeline, schedule: Schedule, matrix: Tensor) -> Sweep:
    """A sweep over the schedule's sums of the matrix's rows."""
    counts, size = schedule.blocks, schedule.buffer
    blocks = counts[:, [KEPT, FINISHED, OPEN, ENTRIES]].tolist()
    table = pipeline.take(matrix.dtype, schedule.table_rows, matrix.shape[1])
    *buffers, cache = table.split([size, size, schedule.slots])

    def add(block: int, arrived: Tensor, indices: Tensor) -> Tensor:
        kept, finished, unfinished, entries = blocks[block]
        sizes = [finished + unfinished + 1, entries, kept, unfinished]
        offsets, rows, for_kept, for_unfinished = indices.split_with_sizes(sizes)
        x = torch.embedding_bag(table, rows, offsets, include_last_offset=True)[0]
        if kept:
            put(cache, for_kept, arrived[:kept])
        if unfinished:
            put(cache, for_unfinished, x[finished:])
        return x[:finished]

    pipeline.counters.cache_hits += int(counts[:, HITS].sum())
    pipeline.counters.cache_misses += len(schedule.sent)
    index_sizes = counts[:, [FINISHED, OPEN, ENTRIES, KEPT, OPEN]].sum(1) + 1
    lanes = [
        Lane(Rows(matrix, schedule.sent), spans_of(counts[:, SENT]), buffers),
        Lane(Rows(schedule.indices), spans_of(index_sizes)),
    ]
    return Sweep(pipeline, spans_of(counts[:, FINISHED]), add, lanes)

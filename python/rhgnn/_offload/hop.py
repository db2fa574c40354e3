"""Runs a schedule: the sums of one aggregation, block by block."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor

from .._native.graph import address
from .._native.library import is_float64, library
from .._ops.block_sums import block_sums
from .lane import Lane
from .layer import linear
from .pipeline import Pipeline
from .rows import Rows, even_spans
from .schedule import FINISHED, HITS, INDICES, SENT, Schedule
from .store import Store
from .sweep import Source, Sweep

# The most sums in a call into Go that needs no room for them. Ctrl-C is seen between calls.
_LONG_BATCH = 1 << 16


def _workspace(pipeline: Pipeline, schedule: Schedule, dtype: torch.dtype, width: int) -> Tensor:
    return pipeline.at(schedule.offset, dtype, schedule.workspace_rows, width)


def summand(
    pipeline: Pipeline, schedule: Schedule, store: Store, dtype: torch.dtype, count: int, width: int
) -> Rows:
    """A new matrix for the schedule to sum. Its resident rows take the place of the last one's."""
    split = count - schedule.resident
    on_host = Rows(store.empty(dtype, split, width))
    if not schedule.resident:
        return on_host
    resident = Rows(_workspace(pipeline, schedule, dtype, width)[schedule.base :], on_device=True)
    return on_host.continued(split, resident) if split else resident


def sum_into(
    pipeline: Pipeline, schedule: Schedule, x: Rows, scales: Rows | None, out: Rows
) -> None:
    """Writes the schedule's sums of x's rows, each times its scale, to out."""
    if pipeline.transport is not None:
        sweep = summing(pipeline, schedule, x, scales, 0)
        sweep.save(out)
        sweep.run()
        return
    run, batches = _on_host(pipeline, schedule, x, scales, 0), schedule.batches(0, _LONG_BATCH)
    for blocks, (begin, _) in zip(batches, schedule.spans(FINISHED, batches), strict=True):
        run(*blocks, out.matrix[begin:])
    pipeline.counters.bytes_to_host += out.matrix.nbytes
    pipeline.end_run()


def summing(
    pipeline: Pipeline, schedule: Schedule, x: Rows, scales: Rows | None, batch: int,
    first: int = 0,
) -> Sweep:  # fmt: skip
    """A sweep over those sums from block ``first`` on. The processor takes ``batch`` at once."""
    if (transport := pipeline.transport) is None:
        run = _on_host(pipeline, schedule, x, scales, first)
        batches = schedule.batches(first, batch)
        out, spans = pipeline.take(x.dtype, batch, *x.shape), schedule.spans(FINISHED, batches)
        outs = [out[: end - begin] for begin, end in spans]
        return Sweep(pipeline, Source(spans, lambda i: run(*batches[i], outs[i]), []))
    counts, size = schedule.blocks[first:].tolist(), schedule.buffer
    # The other hop's resident rows are in this piece too, so no buffer may be.
    pipeline.take(x.dtype, schedule.reserved, *x.shape)
    workspace = _workspace(pipeline, schedule, x.dtype, *x.shape)
    *buffers, slots = workspace.tensor_split([size, 2 * size])

    def add(block: int, arrived: Tensor, indices: Tensor) -> Tensor:
        _, kept, finished, unfinished, entries, _ = counts[block]
        sizes = [finished + unfinished + 1, entries, kept, unfinished]
        offsets, rows, for_kept, for_unfinished = indices.split_with_sizes(sizes)
        sums = block_sums(workspace, offsets, rows)
        if kept:
            transport.copy_rows(arrived[:kept], slots, for_kept, True)
        if unfinished:
            transport.copy_rows(sums[finished:], slots, for_unfinished, True)
        return sums[:finished] if unfinished else sums

    _count_reads(pipeline, schedule, first)
    blocks = list(itertools.pairwise(range(first, len(schedule.blocks) + 1)))
    lanes = [
        Lane(x.by(schedule.sent), schedule.spans(SENT, blocks), buffers),
        Lane(schedule.indices, schedule.spans(INDICES, blocks)),
    ]
    sweep = Sweep(pipeline, Source(schedule.spans(FINISHED, blocks), add, lanes))
    sweep.scale(scales)
    return sweep


def multiplying(pipeline: Pipeline, matrix: Rows, x: Rows, batch: int) -> Source:
    """The rows of matrix @ x. All of x comes with the first block, and stays."""
    spans, held = even_spans(len(matrix), batch), list[Tensor]()

    def multiply(_: int, rows: Tensor, arrived: Tensor) -> Tensor:
        held[:] = held or [arrived]
        return linear(rows, held[0].t())

    once = [(0, len(x))] + [(0, 0)] * (len(spans) - 1)
    # Resident rows are copied, since the sweep may write the next layer's in their place.
    buffers = [pipeline.take(x.dtype, len(x), *x.shape)] * 2 if x.on_device else None
    return Source(spans, multiply, [Lane(matrix, spans), Lane(x, once, buffers)])


def _count_reads(pipeline: Pipeline, schedule: Schedule, first: int) -> list[int]:
    totals = (schedule.starts[-1] - schedule.starts[first]).tolist()
    pipeline.counters.cache_hits += totals[HITS]
    pipeline.counters.cache_misses += totals[SENT]
    return totals


def _on_host(
    pipeline: Pipeline, schedule: Schedule, rows: Rows, scales: Rows | None, first: int
) -> Callable[[int, int, Tensor], Tensor]:
    """The function that has Go sum the blocks from begin to end into out, which it returns."""
    x, sent, indices = rows.matrix, schedule.sent.matrix, schedule.indices.matrix
    width, totals = x.shape[1], _count_reads(pipeline, schedule, first)
    numbers = totals[SENT] * width + (0 if scales is None else totals[FINISHED])
    pipeline.counters.bytes_to_device += numbers * x.itemsize + 4 * totals[INDICES]
    slots = pipeline.take(x.dtype, schedule.slots, width)
    staging = pipeline.take(x.dtype, schedule.most_open, width)
    sizes = is_float64(x), schedule.buffer, width, x.shape[0], schedule.slots, schedule.most_open

    def run(begin: int, end: int, out: Tensor) -> Tensor:
        start = schedule.starts[begin].tolist()
        library().call(
            "run_batch", torch.get_num_threads(), *sizes,
            x.data_ptr(), slots.data_ptr(), staging.data_ptr(),
            end - begin, schedule.blocks[begin].data_ptr(),
            sent.data_ptr() + 4 * start[SENT],
            indices.data_ptr() + 4 * start[INDICES],
            address(None if scales is None else scales.matrix[start[FINISHED] :]), out.data_ptr(),
        )  # fmt: skip
        return out

    return run

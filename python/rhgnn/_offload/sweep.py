"""One trip of a matrix through the device, with what happens to its rows on the way.

Blocks arrive in double buffers, so that one is fetched while the one before is computed.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from .lane import Lane, Route, Transfers
from .pipeline import Pipeline
from .rows import Rows, Spans
from .transport import CudaTransport


class Source(NamedTuple):
    """``make(block, *what the lanes brought)`` gives a block's rows, which ``spans`` numbers."""

    spans: Spans
    make: Callable[..., Tensor]
    lanes: list[Lane]


def over(rows: Rows, spans: Spans) -> Source:
    """A matrix as it is."""
    return Source(spans, lambda _, x: x, [Lane(rows, spans)])


class Sweep:
    """Collects stages, then runs them all on one block of a source after another."""

    def __init__(self, pipeline: Pipeline, source: Source) -> None:
        self._pipeline, (self._spans, self._make, lanes) = pipeline, source
        self._inbound, self._own_lanes = list(lanes), len(lanes)
        self._outbound: list[Lane] = []
        # A function with the number of lanes that it reads, or None to save the rows.
        self._stages: list[tuple[Callable[..., Any], int] | None] = []

    def apply(self, stage: Callable[..., Any], *beside: Rows | None) -> None:
        """Replaces the rows x by ``stage(x, *their rows of the other matrices)``, Nones left out.

        A stage may write to rows that were summed, computed or gathered by an index. Any others
        may be a stored matrix's own.
        """
        others = [rows for rows in beside if rows is not None]
        self._stages.append((stage, len(others)))
        self._inbound += [Lane(rows, self._spans) for rows in others]

    def scale(self, factors: Rows | None) -> None:
        if factors is not None:
            self.apply(Tensor.mul_, factors)

    def save(self, matrix: Rows, index: Rows | None = None) -> Rows:
        """Has the rows, as they are at this stage, copied to the matrix, which it returns."""
        self._stages.append(None)
        self._outbound.append(Lane(matrix.by(index), self._spans))
        return matrix

    def run(self) -> None:
        """Returns, or raises, only when the device has done with every matrix."""
        pipeline = self._pipeline
        try:
            if pipeline.transport is None:
                self._run_on_host()
            else:
                self._run_on(pipeline.transport)
        finally:
            pipeline.end_run()
        pipeline.counters.bytes_to_device += sum(lane.nbytes for lane in self._inbound)
        pipeline.counters.bytes_to_host += sum(lane.nbytes for lane in self._outbound)

    def _kernel(self, block: int, given: list[Tensor], outlets: Sequence[Any]) -> None:
        """Takes the rows that came for a block, and for each outbound lane what sends rows back."""
        inputs, outputs = iter(given), iter(outlets)
        x = self._make(block, *itertools.islice(inputs, self._own_lanes))
        if self._spans[block][0] == self._spans[block][1]:
            return
        for stage in self._stages:
            if stage is None:
                next(outputs)(x)
            else:
                x = stage[0](x, *itertools.islice(inputs, stage[1]))

    def _buffer(self, lane: Lane) -> Tensor:
        return self._pipeline.take(lane.rows.dtype, lane.longest, *lane.rows.shape)

    def _run_on_host(self) -> None:
        buffers = [None if lane.rows.in_place else self._buffer(lane) for lane in self._inbound]
        for block in range(len(self._spans)):
            given = []
            for (rows, spans, _), buffer in zip(self._inbound, buffers, strict=True):
                begin, end = spans[block]
                if buffer is None:
                    given.append(rows.matrix[begin:end])
                else:
                    given.append(rows.read(begin, end, buffer[: end - begin]))
            outlets = [partial(out.rows.write, *self._spans[block]) for out in self._outbound]
            self._kernel(block, given, outlets)

    def _run_on(self, transport: CudaTransport) -> None:
        upload, compute = transport.upload, transport.compute
        ins, outs = (
            [Route(self._pipeline, transport, lane) for lane in lanes]
            for lanes in (self._inbound, self._outbound)
        )
        # What marks the end of the last two blocks. At first the arena may have another user.
        earlier = latest = compute.record_event()
        before = Transfers()
        try:
            for block in range(len(self._spans)):
                transfers = Transfers()
                given = [route.arrival(block, transfers) for route in ins]
                outlets = [route.departure(block, transfers) for route in outs]
                if transfers.uploads:
                    upload.wait_event(earlier)  # that block had the same buffers
                    transport.submit(upload, partial(_call, transfers.uploads))
                    compute.wait_event(upload.record_event())
                transport.submit(compute, partial(self._kernel, block, given, outlets))
                earlier, latest = latest, compute.record_event()
                if before.is_staged:  # the next block takes its mirrors
                    earlier.synchronize()
                    _call(before.writes)
                before = transfers
            latest.synchronize()
        except BaseException:
            # Copies in flight must not land in memory that has been given to something else.
            transport.synchronize()
            raise
        _call(before.writes)


def _call(functions: list[Callable[[], object]]) -> None:
    for function in functions:
        function()

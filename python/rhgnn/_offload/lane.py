"""Rows that come with each block of a sweep or leave with it, and the way that they take."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from torch import Tensor

from .pipeline import Pipeline
from .rows import Rows, Spans
from .transport import CudaTransport


class Lane(NamedTuple):
    """Rows that travel: ``spans[b]`` of them with block b."""

    rows: Rows
    spans: Spans
    # Two places on the device that the blocks must arrive in, in turn.
    buffers: Sequence[Tensor] | None = None

    @property
    def longest(self) -> int:
        return max((end - begin for begin, end in self.spans), default=0)

    @property
    def nbytes(self) -> int:
        """What crosses the bus, apart from an index."""
        first, last = (self.spans[0][0], max(self.spans)[1]) if self.spans else (0, 0)
        parts = self.rows.parts(first, last)
        return sum(end - begin for rows, begin, end in parts if not rows.on_device) * self.rows.size


class Transfers:
    """What has to be done around one block's work."""

    def __init__(self) -> None:
        # To queue on the upload stream before it, and for the host to do once it has run.
        self.uploads: list[Callable[[], object]] = []
        self.writes: list[Callable[[], object]] = []
        # Whether the block uses mirrors, which the host may not touch again until it has run.
        self.is_staged = False


class Route:
    """A lane on a GPU, for one sweep.

    Rows that are on the device are used where they lie, and the device copies pinned rows itself.
    The host stages all others in two mirrors, by turns.
    """

    def __init__(self, pipeline: Pipeline, transport: CudaTransport, lane: Lane) -> None:
        self._pipeline, self._transport, self._lane = pipeline, transport, lane
        self._index = None
        if lane.rows.index is not None and self._reaches(lane.rows):
            index = Lane(lane.rows.index, lane.spans)
            self._index = Route(pipeline, transport, index)
            pipeline.counters.bytes_to_device += index.nbytes

    def _reaches(self, rows: Rows) -> bool:
        return rows.on_device or (type(rows) is Rows and self._transport.reaches(rows.matrix))

    def _pair(self, make: Callable[..., Tensor]) -> list[Tensor]:
        return [
            make(self._lane.rows.dtype, self._lane.longest, *self._lane.rows.shape) for _ in "ab"
        ]

    @cached_property
    def _buffers(self) -> Sequence[Tensor]:
        return self._lane.buffers or self._pair(self._pipeline.take)

    @cached_property
    def _mirrors(self) -> Sequence[Tensor]:
        return self._pair(self._transport.mirror)

    def _parts(self, block: int) -> list[tuple[Rows, int, int, slice]]:
        """Each holder of the block's rows, their numbers there, and their place in the block."""
        parts, done = [], 0
        for rows, begin, end in self._lane.rows.parts(*self._lane.spans[block]):
            parts.append((rows, begin, end, slice(done, done := done + end - begin)))
        return parts

    def _operands(
        self, rows: Rows, begin: int, end: int, block: int, transfers: Transfers
    ) -> tuple[Tensor, Tensor | None]:
        """The matrix and the index for ``copy_rows``."""
        if self._index is None:
            return rows.matrix[begin:end], None
        return rows.matrix, self._index.arrival(block, transfers)

    def arrival(self, block: int, transfers: Transfers) -> Tensor:
        """Where the block's rows are on the device, once the uploads have run."""
        parts = self._parts(block)
        if len(parts) == 1 and self._lane.buffers is None:
            rows, begin, end, _ = parts[0]
            if rows.on_device and rows.in_place:
                return rows.matrix[begin:end]
        arrived = self._buffers[block % 2][: parts[-1][3].stop if parts else 0]
        for rows, begin, end, place in parts:
            to = arrived if len(parts) == 1 else arrived[place]
            if self._reaches(rows):
                operands = self._operands(rows, begin, end, block, transfers)
                transfers.uploads.append(partial(self._transport.copy_rows, to, *operands, False))
            else:
                mirror = rows.read(begin, end, self._mirrors[block % 2][place])
                transfers.uploads.append(partial(to.copy_, mirror, non_blocking=True))
                transfers.is_staged = True
        return arrived

    def departure(self, block: int, transfers: Transfers) -> Callable[[Tensor], None]:
        """The function that queues the copies of the block's rows, on the stream that made them."""
        direct, staged = [], []
        for rows, begin, end, place in self._parts(block):
            if self._reaches(rows):
                direct.append((place, self._operands(rows, begin, end, block, transfers)))
            else:
                staged.append((place, mirror := self._mirrors[block % 2][place]))
                transfers.writes.append(partial(rows.write, begin, end, mirror))
                transfers.is_staged = True

        def send(x: Tensor) -> None:
            x = x.contiguous()
            for place, operands in direct:
                self._transport.copy_rows(x[place], *operands, True)
            for place, mirror in staged:
                mirror.copy_(x[place], non_blocking=True)

        return send

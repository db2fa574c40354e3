"""Moves blocks to a device and back through double buffers, so that copies overlap compute."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from .counters import Counters
from .rows import Rows
from .transport import Event, Transport

# Every piece of the arena starts on a multiple of this.
ALIGNMENT = 64

Spans = Sequence[tuple[int, int]]
# Takes a block's number, the rows that came for it, and buffers for the rows that go back.
Kernel = Callable[[int, list[Tensor], list[Tensor]], None]


class Lane(NamedTuple):
    """Rows that travel: ``spans[b]`` of them with block b."""

    rows: Rows
    spans: Spans
    # Two places on the device that the blocks must arrive in, in turn.
    buffers: Sequence[Tensor] | None = None


class _Parcel(NamedTuple):
    """One lane's rows for one block."""

    rows: Rows
    span: tuple[int, int]
    host: Tensor
    device: Tensor


class _DoubleBuffer:
    def __init__(self, lane: Lane, pipeline: "Pipeline") -> None:
        self.lane, transport = lane, pipeline.transport
        shape = (max((end - begin for begin, end in lane.spans), default=0), *lane.rows.shape)
        self.device = lane.buffers or [pipeline.take(lane.rows.dtype, *shape) for _ in range(2)]
        self.host = [transport.mirror(buffer) for buffer in self.device]
        self.in_place = transport.is_host and lane.buffers is None

    def parcel(self, block: int) -> tuple[Tensor, _Parcel | None]:
        """The block's rows on the device, and their parcel unless the device can reach them."""
        begin, end = span = self.lane.spans[block]
        if self.in_place and (view := self.lane.rows.view(begin, end)) is not None:
            return view, None
        device, host = self.device[block % 2], self.host[block % 2]
        rows = device[: end - begin]
        return rows, _Parcel(
            self.lane.rows, span, rows if host is device else host[: end - begin], rows
        )


def _upload(parcels: list[_Parcel]) -> None:
    for parcel in parcels:
        parcel.device.copy_(parcel.host, non_blocking=True)


def _download(parcels: list[_Parcel]) -> None:
    for parcel in parcels:
        parcel.host.copy_(parcel.device, non_blocking=True)


class Pipeline:
    """A device's arena, which each run divides anew. No row outlives the run that sent it."""

    def __init__(self, transport: Transport, counters: Counters) -> None:
        self.transport, self.counters = transport, counters
        self.release()

    def release(self) -> None:
        self._arena, self._used = torch.empty(0, dtype=torch.uint8, device="cpu"), 0

    def reserve(self, size: int) -> None:
        if size != len(self._arena):
            self.release()
            self._arena = self.transport.allocate(size)

    def take(self, dtype: torch.dtype, *shape: int) -> Tensor:
        """A piece of the arena, until the end of the next run."""
        begin = self._used
        end = begin + math.prod(shape) * dtype.itemsize
        if end > len(self._arena):
            raise RuntimeError("internal error in rhgnn: a sweep's buffers exceed the budget")
        self._used = end + -end % ALIGNMENT
        return self._arena[begin:end].view(dtype).view(shape)

    def send(self, tensor: Tensor) -> Tensor:
        """A weight on the device, to read only."""
        if tensor.is_cpu:
            self.counters.bytes_to_device += tensor.nbytes
        return self.transport.move(tensor.detach(), self.transport.device)

    def fetch(self, tensor: Tensor, to: torch.device) -> Tensor:
        """A small result, on the host or left on the device."""
        if to.type == "cpu":
            self.counters.bytes_to_host += tensor.nbytes
        return self.transport.move(tensor, to)

    def run(self, blocks: int, inbound: list[Lane], outbound: list[Lane], kernel: Kernel) -> None:
        """Calls the kernel on the device for each block, and returns when all is on the host."""
        transport = self.transport
        upload, compute, download = transport.upload, transport.compute, transport.download
        try:
            ins = [_DoubleBuffer(lane, self) for lane in inbound]
            outs = [_DoubleBuffer(lane, self) for lane in outbound]
            upload.wait(compute.record())  # the arena's memory may have had another user
            returning: tuple[Event, list[_Parcel]] | None = None
            for block in range(blocks):
                given, parcels = _parcels(ins, block)
                for parcel in parcels:
                    parcel.rows.read(*parcel.span, parcel.host)
                upload.submit(partial(_upload, parcels))
                compute.wait(upload.record())
                results, parcels = _parcels(outs, block)
                compute.submit(partial(kernel, block, given, results))
                download.wait(compute.record())
                download.submit(partial(_download, parcels))
                # Receiving the block before frees all its buffers, which the next block takes.
                if returning:
                    _receive(*returning)
                returning = download.record(), parcels
                self.counters.bytes_to_device += sum(rows.nbytes for rows in given)
                self.counters.bytes_to_host += sum(rows.nbytes for rows in results)
            if returning:
                _receive(*returning)
        except BaseException:
            # Copies in flight must not land in memory that has been given to something else.
            for queue in (upload, compute, download):
                queue.record().synchronize()
            raise
        finally:
            self._used = 0


def _parcels(lanes: list[_DoubleBuffer], block: int) -> tuple[list[Tensor], list[_Parcel]]:
    pairs = [lane.parcel(block) for lane in lanes]
    return [rows for rows, _ in pairs], [parcel for _, parcel in pairs if parcel is not None]


def _receive(downloaded: Event, parcels: list[_Parcel]) -> None:
    downloaded.synchronize()
    for parcel in parcels:
        parcel.rows.write(*parcel.span, parcel.host)

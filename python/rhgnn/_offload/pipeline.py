"""What a device holds within its budget, and the count of the bytes that go there and back."""

import math
import weakref

import torch
from torch import Tensor

from .._native.abi import ARENA_ALIGNMENT, Budget
from .._native.buffers import anonymous
from .counters import Counters
from .rows import Rows
from .store import Store
from .transport import CudaTransport

_HOST = torch.device("cpu")


class Pipeline:
    """A device's arena, which each run divides anew, and the rows that it keeps beside that.

    Rows are kept in the order in which they are asked for, while they live and the budget has
    bytes to spare. With no transport, the device is the processor, and keeps none.
    """

    def __init__(self, transport: CudaTransport | None, counters: Counters) -> None:
        self.transport, self.counters = transport, counters
        self.device = _HOST if transport is None else transport.device
        self._kept = weakref.WeakSet[Rows]()
        self.release()

    def release(self) -> None:
        """Frees the device."""
        self._arena = torch.empty(0, dtype=torch.uint8, device="cpu")
        self._evict()

    def _evict(self) -> None:
        """Constants still have their rows on the host, and activations get them back."""
        self._budget = Budget()
        self.end_run()
        for rows in list(self._kept):
            assert rows.rest is not None
            is_whole = len(rows.matrix) > rows.split
            rows.rest = None if is_whole else Rows(self.fetch(rows.rest.matrix, _HOST))
            self._kept.remove(rows)

    def reserve(self, budget: Budget) -> None:
        """Starts a pass. Another itinerary's budget takes the device over."""
        if transport := self.transport:
            # An earlier result is pinned, so a copy of the caller's may still be reading it.
            transport.synchronize()
        if budget is not self._budget:
            self._evict()
        if (size := budget.arena) != len(self._arena):
            self.release()
            self._arena = (
                transport.allocate(size) if transport else torch.from_numpy(anonymous(size))
            )
        self._budget = budget
        self.end_run()
        self._count_peak()

    def at(self, begin: int, dtype: torch.dtype, *shape: int) -> Tensor:
        """The piece of the arena that starts at this byte."""
        end = begin + math.prod(shape) * dtype.itemsize
        if end > len(self._arena):
            raise RuntimeError("internal error in rhgnn: a sweep's buffers exceed the budget")
        return self._arena[begin:end].view(dtype).view(shape)

    def take(self, dtype: torch.dtype, *shape: int) -> Tensor:
        """A piece of the arena, until the end of the next run."""
        piece = self.at(self._used, dtype, *shape)
        self._used += piece.nbytes + -piece.nbytes % ARENA_ALIGNMENT
        return piece

    def end_run(self) -> None:
        self._used: int = self._budget.floor

    def _kept_bytes(self) -> int:
        return sum(rows.rest.matrix.nbytes for rows in self._kept if rows.rest is not None)

    def _count_peak(self) -> None:
        held = self._budget.total + self._kept_bytes()
        self.counters.peak_bytes = max(self.counters.peak_bytes, held)

    def split(self, dtype: torch.dtype, count: int, *shape: int) -> int:
        """The first row of such a matrix that the device could keep now."""
        row = math.prod(shape) * dtype.itemsize
        return max(count - (self._budget.spare - self._kept_bytes()) // row, 0) if row else count

    def _hold(self, rows: Rows, split: int, rest: Tensor) -> None:
        self._kept.add(rows.continued(split, Rows(rest, on_device=True)))
        self._count_peak()

    def keep(self, *constants: Rows | None) -> None:
        """Copies the last rows of each to the device, if it has none there yet."""
        for rows in constants if self.transport else ():
            if rows is not None and rows.rest is None:
                split = self.split(rows.dtype, len(rows), *rows.shape)
                if split < len(rows):
                    self._hold(rows, split, self.send(rows.matrix[split:]))

    def empty(self, store: Store, dtype: torch.dtype, count: int, width: int, whole: bool) -> Rows:
        """A new matrix, whose last rows are only on the device. A whole one is on one side."""
        split = self.split(dtype, count, width)
        split = count if whole and split else split
        rows = Rows(store.empty(dtype, split, width))
        if self.transport and split < count:
            rest = self.transport.allocate((count - split) * width * dtype.itemsize)
            self._hold(rows, split, rest.view(dtype).view(-1, width))
        return rows

    def send(self, tensor: Tensor) -> Tensor:
        """A tensor on the device, to read only."""
        if tensor.is_cpu:
            self.counters.bytes_to_device += tensor.nbytes
        tensor = tensor.detach()
        return self.transport.move(tensor, self.device) if self.transport else tensor

    def fetch(self, tensor: Tensor, to: torch.device) -> Tensor:
        """A result, on the host or left on the device."""
        if to.type == "cpu":
            self.counters.bytes_to_host += tensor.nbytes
        return self.transport.move(tensor, to) if self.transport else tensor

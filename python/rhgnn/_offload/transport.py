"""A device's memory and streams: all that a sweep needs to know of it."""

import contextlib
import mmap
import warnings
import weakref
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._native import streams
from .._native.buffers import anonymous
from .._native.library import Handle
from .._ops.backends import choice
from .._ops.backends.cuda import Cuda

# Pinned memory that has no user, with its mapping. If that went first, the driver would copy from
# the old pages for whatever came to have their address.
_unused: list[tuple[Handle, int, object]] = []


class CudaTransport:
    """A GPU: torch's current stream computes and sends results back, and ``upload`` fetches ahead.

    Memory belongs to ``compute``: what ``allocate`` returns may still be in use by earlier work
    on that stream.
    """

    def __init__(self, device: torch.device) -> None:
        self.device, self.upload, self.pinned = device, torch.cuda.Stream(device), set[int]()

    @property
    def compute(self) -> torch.cuda.Stream:
        return torch.cuda.current_stream(self.device)

    def submit(self, stream: torch.cuda.Stream, work: Callable[[], object]) -> None:
        with torch.cuda.stream(stream) if stream is self.upload else contextlib.nullcontext():
            work()

    def synchronize(self) -> None:
        """Waits for all of the device's streams."""
        torch.cuda.synchronize(self.device)
        _unpin_unused()

    def allocate(self, size: int) -> Tensor:
        """So many bytes of the device."""
        return torch.empty(size, dtype=torch.uint8, device=self.device)

    def mirror(self, dtype: torch.dtype, *shape: int) -> Tensor:
        """Pinned memory through which the host passes rows that the device cannot reach."""
        return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)

    def move(self, tensor: Tensor, device: torch.device) -> Tensor:
        """The tensor on that device, in order with the work on ``compute``. The host waits."""
        return tensor.to(device)

    @cached_property
    def kernels(self) -> Cuda | None:
        """Ours, if they run here and have moved a few rows to pinned memory and back."""
        kernels = choice.kernels_for(torch.empty(0, dtype=torch.float32, device=self.device))
        if kernels is None or self._moves_rows(kernels):
            return kernels
        warnings.warn(
            f"rhgnn's kernels cannot use pinned memory on {self.device}, so the host will copy "
            "the rows that are streamed, which is slower.",
            RuntimeWarning,
            stacklevel=2,
        )
        return None

    def _moves_rows(self, kernels: Cuda) -> bool:
        """Tries both widths of access and of ids. Memory that is not pinned needs no trial."""
        memory, order = anonymous(mmap.PAGESIZE), torch.tensor([2, 0, 1], device="cpu")
        cases = [(8, order.int()), (3, order)] if self._pin(kernels.opened, memory, False) else []
        for width, ids in cases:
            host = torch.from_numpy(memory.view(np.int32)[: 3 * width]).view(3, width)
            expected = host.copy_(torch.arange(3 * width, device="cpu").view(3, width))[order]
            block, ids = (self.move(tensor, self.device) for tensor in (-expected, ids))
            try:
                kernels.move_rows(block, host, ids, False)
                kernels.move_rows(block, host, None, True)
            finally:
                self.synchronize()
            if not torch.equal(host, expected):
                return False
        return True

    def host_memory(self, size: int, inherited: bool = False) -> NDArray[np.uint8]:
        """RAM that is pinned for as long as it lives, unless that is refused.

        A forked child cannot use the device, so it gets the contents only if they are inherited.
        """
        memory = anonymous(size)
        if self.kernels is not None:
            self._pin(self.kernels.opened, memory, inherited)
        return memory

    def _pin(self, opened: Handle, memory: NDArray[np.uint8], inherited: bool) -> bool:
        start, size = memory.ctypes.data, len(memory) + -len(memory) % mmap.PAGESIZE
        if opened.owner.ask("cuda_pin", opened.value, start, size, inherited):
            self.pinned.add(start)
            base: Any = memory.base  # which every view holds
            weakref.finalize(base, _unpin, opened, start, self.pinned, base.base).atexit = False
        return start in self.pinned

    def reaches(self, matrix: Tensor) -> bool:
        """Whether ``copy_rows`` may be given this matrix of the host."""
        return matrix.untyped_storage().data_ptr() in self.pinned and matrix.is_contiguous()

    def copy_rows(self, block: Tensor, matrix: Tensor, index: Tensor | None, back: bool) -> None:
        """Queues ``block[:] = matrix[index]`` on the current stream, or with ``back`` the reverse.

        The caller keeps a matrix of the host alive, and leaves it alone, until that has run.
        """
        if self.kernels is not None:
            self.kernels.move_rows(block, matrix, index, back)
        elif index is None:
            (matrix if back else block).copy_(block if back else matrix)
        elif back:
            matrix.index_copy_(0, index.long(), block)
        else:
            torch.index_select(matrix, 0, index, out=block)


def _unpin(opened: Handle, start: int, pinned: set[int], mapping: object) -> None:
    pinned.discard(start)
    _unused.append((opened, start, mapping))
    _unpin_unused()


def _unpin_unused() -> None:
    """The collector may free memory at any time, but unpinning it would end a graph's capture."""
    # The list runs out, or else the context has failed.
    with contextlib.suppress(IndexError, RuntimeError):
        while not streams.is_capturing_anywhere():
            opened, start, _ = unused = _unused.pop()
            try:
                if opened.owner.alive:  # a forked child has no device
                    opened.owner.call("cuda_unpin", opened.value, start)
            except RuntimeError:
                _unused.insert(0, unused)
                return


def checked_device(device: torch.device | str | int) -> torch.device:
    """The device, with its index."""
    chosen = None
    with contextlib.suppress(RuntimeError, TypeError):
        chosen = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {str(device)!r}")
    if chosen.type == "cpu":
        return torch.device("cpu")
    count = torch.cuda.device_count()
    if (chosen.index or 0) >= count:
        raise ValueError(
            f"there is no device {chosen}: torch finds {count} CUDA device{'s' * (count != 1)}. "
            "With 'cpu', memory bounds the RAM used instead"
        )
    index = torch.cuda.current_device() if chosen.index is None else chosen.index
    return torch.device("cuda", index)


def transport_for(device: torch.device) -> CudaTransport | None:
    return None if device.type == "cpu" else CudaTransport(device)

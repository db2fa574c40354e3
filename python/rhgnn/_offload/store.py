"""Host memory for activations and schedules: RAM, or files that have no name."""

import errno
import math
import mmap
import os
import tempfile
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

# Less than a page is not worth a file.
_SMALLEST = 4096


def default_folder() -> str:
    """/tmp is often RAM, which is what spilling is meant to spare. /var/tmp is not."""
    if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK):
        return "/var/tmp"
    return tempfile.gettempdir()


def anonymous(size: int) -> Tensor:
    """Bytes of RAM that go back to the system when they are freed, as malloc's may not."""
    try:
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"could not allocate {size:,} bytes of RAM") from error
    return torch.frombuffer(memory, dtype=torch.uint8)


def _spilled(size: int, folder: str) -> Tensor:
    """The file goes with its mapping, however the process ends."""
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            # A write to a mapped hole on a full disk would kill the process with SIGBUS.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            else:
                while (left := size - file.tell()) > 0:
                    file.write(bytes(min(left, 1 << 20)))
            # Python's mapping keeps a descriptor open, and those run out if results are kept.
            if os.path.exists(path := f"/proc/self/fd/{file.fileno()}"):
                return torch.from_file(path, True, size, dtype=torch.uint8, device="cpu")
            return torch.frombuffer(mmap.mmap(file.fileno(), size), dtype=torch.uint8)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = "Free some space, or pass" if full else "Pass"
        raise OSError(
            error.errno,
            f"could not spill {size:,} more bytes to {folder}: {error.strerror}. "
            f"{advice} another folder as spill_dir or TMPDIR",
        ) from None


class _Region:
    def __init__(self, memory: Tensor) -> None:
        self.memory = memory.numpy()
        self.user: Callable[[], object] = lambda: None


class Store:
    """Hands out host tensors, and reuses the memory of those that nothing refers to any more.

    With a folder they are files in it, whose pages the system writes out when RAM is short.
    """

    def __init__(self, folder: str | None) -> None:
        self.folder = folder
        self._regions: list[_Region] = []

    @property
    def nbytes(self) -> int:
        return sum(len(region.memory) for region in self._regions)

    def empty(self, dtype: torch.dtype, *shape: int) -> Tensor:
        size = math.prod(shape) * dtype.itemsize
        if size < _SMALLEST:
            return torch.empty(shape, dtype=dtype, device="cpu")
        idle = (r for r in self._regions if r.user() is None and size <= len(r.memory) <= 2 * size)
        region = min(idle, key=lambda r: len(r.memory), default=None)
        if region is None:
            region = _Region(_spilled(size, self.folder) if self.folder else anonymous(size))
            self._regions.append(region)
        view: Any = np.ndarray(shape, str(dtype).removeprefix("torch."), region.memory)
        region.user = weakref.ref(view)
        return torch.from_numpy(view)

    def copy(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        return self.empty(dtype, *tensor.shape).copy_(tensor)

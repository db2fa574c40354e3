"""Host memory for activations and schedules: RAM, or files that have no name."""

import contextlib
import ctypes
import errno
import functools
import math
import mmap
import os
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._native import buffers

# Less than a page is not worth a file.
_SMALLEST = 4096
# Without MAP_NORESERVE, Linux refuses a private mapping that is larger than RAM and swap.
_COPY_ON_WRITE = mmap.MAP_PRIVATE | (0x4000 if sys.platform == "linux" else 0)

# Python's own mappings each keep a descriptor open, and those run out if results are kept.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.mmap.restype = ctypes.c_ssize_t
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]

# A file that was mapped before a fork is shared by two processes, so neither writes to it again.
_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(before=_count_fork, after_in_parent=_count_fork, after_in_child=_count_fork)


def default_folder() -> str:
    """/tmp is often RAM, which is what spilling is meant to spare. /var/tmp is not."""
    if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK):
        return "/var/tmp"
    return tempfile.gettempdir()


def _mapped(descriptor: int, size: int, flags: int) -> NDArray[np.uint8]:
    address = _libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, descriptor, 0)
    if address == -1:
        raise MemoryError(f"could not map {size:,} bytes: {os.strerror(ctypes.get_errno())}")
    memory = (ctypes.c_uint8 * size).from_address(address)
    weakref.finalize(memory, _libc.munmap, address, size).atexit = False
    return np.ctypeslib.as_array(memory)


@contextlib.contextmanager
def _spill_file(size: int, folder: str) -> Iterator[int]:
    """A descriptor of a new file, which goes with its mappings however the process ends."""
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            # A write to a mapped hole on a full disk would kill the process with SIGBUS.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            else:
                while (left := size - file.tell()) > 0:
                    file.write(bytes(min(left, 1 << 20)))
            yield file.fileno()
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = "Free some space, or pass" if full else "Pass"
        raise OSError(
            error.errno,
            f"could not spill {size:,} more bytes to {folder}: {error.strerror}. "
            f"{advice} another folder as spill_dir or TMPDIR",
        ) from None


def _spilled(folder: str, size: int) -> NDArray[np.uint8]:
    with _spill_file(size, folder) as descriptor:
        return _mapped(descriptor, size, mmap.MAP_SHARED)


class Store:
    """Host tensors from a pool of their own, which keeps its memory for as long as it lives.

    With a folder they are files in it, whose pages the system writes out when RAM is short.
    Otherwise they are what ``pinned`` makes, if that is given.
    """

    def __init__(
        self, folder: str | None, pinned: Callable[[int], NDArray[np.uint8]] | None = None
    ) -> None:
        source = functools.partial(_spilled, folder) if folder else pinned or buffers.anonymous
        self.folder, self.pins = folder, source is pinned
        self._pool = buffers.Pool(source, 1 if self.pins else _SMALLEST, patience=sys.maxsize)
        self._forks, self._forked_at = _forks, 0

    @property
    def nbytes(self) -> int:
        return sum(block.size for block in self._pool.blocks)

    def empty(self, dtype: torch.dtype, *shape: int) -> Tensor:
        if self._forks != _forks:
            self._forks, self._forked_at = _forks, self._pool.requests
        self._pool.drop_idle(until=self._forked_at)
        return self._pool.allocate(dtype, shape)[0]

    def for_caller(self, fill: Callable[[Tensor], None], dtype: torch.dtype, *shape: int) -> Tensor:
        """A tensor that ``fill`` has written, and of which a forked child gets its own copy."""
        size, kind = math.prod(shape) * dtype.itemsize, str(dtype).removeprefix("torch.")
        if self.folder is None or size < _SMALLEST:
            fill(tensor := self.empty(dtype, *shape))
            return tensor
        with _spill_file(size, self.folder) as file:
            fill(torch.from_numpy(np.ndarray(shape, kind, _mapped(file, size, mmap.MAP_SHARED))))
            return torch.from_numpy(np.ndarray(shape, kind, _mapped(file, size, _COPY_ON_WRITE)))

    def copy(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        return self.empty(dtype, *tensor.shape).copy_(tensor)

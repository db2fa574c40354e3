"""Reuses the memory of large tensors, as first touching fresh pages costs more than filling them.

Each tensor's storage keeps its own NumPy view of a block alive. A block is handed out again only
once that view has died, so never while a tensor, a view or a saved activation refers to it.
"""

import bisect
import contextlib
import math
import mmap
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from . import heap

_HUGE_PAGE = 1 << 21
_GLIBC_LARGEST = 30 << 20
_LARGE = 16 << 20
_DTYPES: dict[torch.dtype, np.dtype[Any]] = {
    getattr(torch, name): np.dtype(name) for name in ("float32", "float64", "int32", "int64")
}
_CPU = torch.device("cpu")
# It stands for a tensor that a call into Go does without, as its address is 0.
NOTHING = torch.empty(0, device=_CPU)
_lock = threading.RLock()


def anonymous(size: int) -> NDArray[np.uint8]:
    """Bytes of RAM that go back to the system when they are freed, as malloc's may not."""
    try:
        memory = mmap.mmap(-1, size + _HUGE_PAGE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"could not allocate {size:,} bytes of RAM") from error
    whole = np.frombuffer(memory, np.uint8)
    start = -whole.ctypes.data % _HUGE_PAGE
    with contextlib.suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE, start, size)
    return whole[start : start + size]


class _Block:
    def __init__(self, memory: NDArray[np.uint8]) -> None:
        self.bytes, self.size, self.address = memory, len(memory), memory.ctypes.data
        self.last_used = 0
        self.user: Callable[[], object] = lambda: None


class Pool:
    """Hands out tensors of at least ``smallest`` bytes from blocks that ``source`` makes.

    An idle block is freed after ``patience`` requests that did not take it. A block that is still
    in use after eight times as many leaves the pool, and is freed with its tensor. Otherwise the
    results that a program keeps would lengthen every search.
    """

    def __init__(
        self, source: Callable[[int], NDArray[np.uint8]], smallest: int, patience: int
    ) -> None:
        self.source, self.smallest, self.patience, self.requests = source, smallest, patience, 0
        # It is sorted by size. Dropping makes a new list, as a finalizer may drop during a search.
        self.blocks: list[_Block] = []

    def allocate(self, dtype: torch.dtype, *shapes: tuple[int, ...] | None) -> list[torch.Tensor]:
        """An uninitialised CPU tensor for each shape, and ``NOTHING`` for each None."""
        kind, tensors = _DTYPES.get(dtype), []
        for shape in shapes:
            if shape is None:
                tensors.append(NOTHING)
                continue
            if kind is None or (size := math.prod(shape) * kind.itemsize) < self.smallest:
                tensors.append(torch.empty(shape, dtype=dtype, device=_CPU))
                continue
            with _lock:
                # Of the idle blocks that fit best, the latest is most likely to be in the cache.
                best = None
                for block in self.blocks:
                    if block.size > (2 * size if best is None else best.size):
                        break
                    is_free = block.size >= size and block.user() is None
                    if is_free and (best is None or block.last_used > best.last_used):
                        best = block
                if best is None:
                    self._make_room(size)
                    best = _Block(self.source(size))
                    bisect.insort(self.blocks, best, key=lambda block: block.size)
                view: Any = np.ndarray(shape, kind, best.bytes)
                self.requests += 1
                best.user, best.last_used = weakref.ref(view), self.requests
                if self.requests % self.patience == 0:
                    self._make_room(0)
            tensors.append(torch.from_numpy(view))
        return tensors

    def _make_room(self, size: int) -> None:
        """Drops the stale blocks, and the idle ones that a new block could serve in place of."""
        self.blocks = [
            block
            for block in self.blocks
            if (
                self.requests - block.last_used < self.patience
                and not size / 2 <= block.size < size
                if block.user() is None
                else self.requests - block.last_used < 8 * self.patience
            )
        ]

    def owns(self, address: int, since: int) -> bool:
        """Whether a storage that starts here was handed out after so many requests."""
        return any(block.address == address and block.last_used > since for block in self.blocks)

    def drop_idle(self, until: float = math.inf) -> None:
        """Drops the idle blocks, or those that were last handed out by that many requests."""
        with _lock:
            self.blocks = [b for b in self.blocks if b.last_used > until or b.user() is not None]

    def drop_from(self, size: int) -> None:
        """Drops every block of at least this size. One in use lasts as long as its tensor."""
        with _lock:
            self.blocks = [block for block in self.blocks if block.size < size]


def _shared_memory(size: int) -> NDArray[np.uint8]:
    if not POOL.blocks:
        # glibc returns freed memory to the system above a threshold, which it raises whenever a
        # larger allocation is freed. Our blocks bypass glibc, so the threshold would stay low, and
        # the optimiser's temporaries would be unmapped after every step. Freeing one large tensor
        # raises it.
        with contextlib.suppress(RuntimeError):  # a tight limit on memory may refuse it
            torch.empty(_GLIBC_LARGEST, dtype=torch.uint8, device=_CPU)
    return anonymous(size)


# The pool of the kernels' results and workspaces.
POOL = Pool(_shared_memory, smallest=1 << 18, patience=128)


def empty(like: torch.Tensor, *shape: int) -> torch.Tensor:
    """An uninitialised tensor of ``like``'s dtype and device. On the CPU it is the pool's."""
    return POOL.allocate(like.dtype, shape)[0] if like.is_cpu else like.new_empty(shape)


def release_beside(x: torch.Tensor) -> None:
    """Gives back what the allocators keep for reuse, if x is large enough for that to matter.

    glibc cannot reuse the hole of an aligned block for another of its size, so its heap would
    hold several dead copies of each of torch's temporaries.
    """
    if x.is_cpu and x.nbytes > _LARGE:
        heap.trim()
        POOL.drop_idle()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

"""Reuses the memory of large tensors, as first touching fresh pages costs more than filling them.

Each tensor's storage keeps its own NumPy view of a block alive. A block is handed out again only
once that view has died, so never while a tensor, a view or a saved activation refers to it.
"""

import contextlib
import math
import mmap
import os
import threading
import weakref
from collections.abc import Callable

import numpy as np
import torch

_SMALLEST = 1 << 18
_HUGE_PAGE = 1 << 21
# A block that this many requests have passed over goes back to the system.
_PATIENCE = 128


class _Block:
    def __init__(self, size: int) -> None:
        self.size, self.last_used = size, 0
        self.user: Callable[[], object] = lambda: None
        try:
            memory = mmap.mmap(-1, size + _HUGE_PAGE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        except (OSError, OverflowError) as error:
            raise MemoryError(f"could not allocate {size:,} bytes") from error
        whole = np.frombuffer(memory, np.uint8)
        start = -whole.ctypes.data % _HUGE_PAGE
        self.bytes = whole[start : start + size]
        with contextlib.suppress(AttributeError, OSError):
            memory.madvise(mmap.MADV_HUGEPAGE, start, size)


_blocks: list[_Block] = []
_requests = 0
_lock = threading.RLock()


def empty(like: torch.Tensor, *shape: int) -> torch.Tensor:
    """An uninitialised CPU tensor of ``like``'s dtype."""
    size = math.prod(shape) * like.element_size()
    if size < _SMALLEST:
        return torch.empty(shape, dtype=like.dtype, device="cpu")
    with _lock:
        block = _take(size)
        view = block.bytes[:size].view(np.float64 if like.element_size() == 8 else np.float32)
        block.user = weakref.ref(view := view.reshape(shape))
    return torch.from_numpy(view)


def _take(size: int) -> _Block:
    global _requests
    _requests += 1
    best = None
    for block in _blocks:
        fits = size <= block.size <= 2 * size and block.user() is None
        if fits and (best is None or (block.size, -block.last_used) < (best.size, -best.last_used)):
            best = block
    if best is None:
        _make_room(size)
        _blocks.append(best := _Block(size))
    elif _requests % _PATIENCE == 0:
        _blocks[:] = [
            block
            for block in _blocks
            if block is best or block.user() is not None or _requests - block.last_used < _PATIENCE
        ]
    best.last_used = _requests
    return best


def _make_room(size: int) -> None:
    """Drops the idle blocks that a new block could serve in place of, or that are stale."""
    _blocks[:] = [
        block
        for block in _blocks
        if block.user() is not None
        or not (size / 2 <= block.size < size or _requests - block.last_used >= _PATIENCE)
    ]


def empty_cache() -> None:
    """Returns to the system the memory that rhgnn keeps for reuse."""
    with _lock:
        _blocks[:] = [block for block in _blocks if block.user() is not None]


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

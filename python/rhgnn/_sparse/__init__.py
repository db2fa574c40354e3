"""Incidences as flat arrays, the linear maps over them, and the cache of what has been read."""

from .._native import buffers, heap
from . import cache
from .incidences import Incidences
from .pairs import from_index

__all__ = ["Incidences", "empty_cache", "from_index"]


def empty_cache() -> None:
    """Returns to the system the memory that rhgnn keeps for reuse."""
    cache.clear()
    buffers.POOL.drop_from(0)
    heap.trim()

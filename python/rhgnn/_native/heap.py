"""Has glibc keep the memory of large tensors for the next step.

It maps each block of over 32 MiB anew, and returns the end of its heap whenever that is free. A
step then spends longer on the first touch of its pages than on its arithmetic.
"""

import ctypes
import os

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# The largest block that comes from the heap, and the most that stays free at the heap's end. The
# usual pair is where glibc's own adjustment ends.
_KEEPING, _USUAL = (256 << 20, 1 << 30), (32 << 20, 64 << 20)
_is_keeping = False


def keep_freed_memory(keeps: bool) -> None:
    """It leaves alone another C library, and a heap that the user has tuned."""
    global _is_keeping
    libc = ctypes.CDLL(None)
    is_tuned = any(name.startswith(("MALLOC_M", "MALLOC_T", "GLIBC_TUN")) for name in os.environ)
    if keeps == _is_keeping or is_tuned or not hasattr(libc, "gnu_get_libc_version"):
        return
    largest, spare = _KEEPING if keeps else _USUAL
    # Before 2.35, glibc refuses more than the usual size.
    if libc.mallopt(_M_MMAP_THRESHOLD, largest) or libc.mallopt(_M_MMAP_THRESHOLD, _USUAL[0]):
        libc.mallopt(_M_TRIM_THRESHOLD, spare)
    if not keeps:
        trim()
    _is_keeping = keeps


def trim() -> None:
    """Gives the heap's free pages back to the system, if the C library is one that keeps them."""
    if hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)

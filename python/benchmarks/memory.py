"""This process's resident memory, in bytes. Linux only."""

import ctypes
import gc
import resource
from pathlib import Path


def resident() -> int:
    return _status("VmRSS")


def peak() -> int:
    return _status("VmHWM")


def reset_peak() -> int:
    """Start a new high-water mark, and return the level that it starts from."""
    gc.collect()
    # Freed memory that glibc keeps would be reused unseen, and hide part of the peak.
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if trim is not None:
        trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return resident()


def limit(extra: int) -> None:
    """Make allocations fail once the process has grown by `extra`."""
    # Not RLIMIT_AS, which also counts the address space that Go reserves and never touches.
    ceiling = _status("VmData") + extra
    resource.setrlimit(resource.RLIMIT_DATA, (ceiling, ceiling))


def _status(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))

"""Lets Ctrl-C stop a long call into Go."""

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

# Below this many incidences a search ends before anyone would interrupt it.
_LONG = 100_000


def interruptible(incidences: int, call: Callable[[Any], T]) -> T:
    """Runs ``call(cancel_flag)``.

    Python handles signals only on the main thread, and only between calls into C, so a long call
    runs on another thread while this one waits.
    """
    if incidences < _LONG or threading.current_thread() is not threading.main_thread():
        return call(None)
    flag = ctypes.c_int32()
    with ThreadPoolExecutor(1) as pool:
        try:
            try:
                future = pool.submit(call, ctypes.byref(flag))
            except RuntimeError:  # no thread can start, as in an atexit handler
                return call(None)
            return future.result()
        finally:
            flag.value = 1

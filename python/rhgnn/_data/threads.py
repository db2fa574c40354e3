"""Long steps of a read, run side by side, and so that Ctrl-C need not wait for them."""

import ctypes
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from .._native.interrupt import interruptible

T = TypeVar("T")

# Below this many incidences, a step ends before anyone would interrupt it.
_LONG = 500_000
# On a thread of `run`, `stop` is set once nobody waits for it.
_local = threading.local()


def run(size: int, *calls: Callable[[], T]) -> list[T]:
    """Each call's result. After Ctrl-C a call goes on until it polls, so it must not warn."""
    if size < _LONG:
        return [call() for call in calls]
    outcomes: list[Any] = [None] * len(calls)

    stop = ctypes.c_int32()

    def work(place: int) -> None:
        _local.stop = stop
        try:
            outcomes[place] = calls[place]()
        except Exception as error:
            outcomes[place] = error

    threads = [threading.Thread(target=work, args=[k], daemon=True) for k in range(len(calls))]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    except RuntimeError:  # no thread can start, as in an atexit handler
        return [call() for call in calls]
    finally:
        stop.value = 1
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes


def poll() -> None:
    """Ends a call of `run` that nobody waits for."""
    if getattr(_local, "stop", None):
        raise RuntimeError("cancelled")


def cancellable(size: int, call: Callable[[Any], T]) -> T:
    """Runs ``call(cancel_flag)``, on whichever thread this is."""
    stop = getattr(_local, "stop", None)
    return interruptible(size, call) if stop is None else call(ctypes.byref(stop))

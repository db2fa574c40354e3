"""Long steps of a read, run side by side, and so that Ctrl-C need not wait for them."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

# Below this many incidences, a step ends before anyone would interrupt it.
_LONG = 500_000


def run(size: int, *calls: Callable[[], T]) -> list[T]:
    """Each call's result. After Ctrl-C the calls end unobserved, so they must not warn."""
    if size < _LONG:
        return [call() for call in calls]
    outcomes: list[Any] = [None] * len(calls)

    def work(place: int) -> None:
        try:
            outcomes[place] = calls[place]()
        except Exception as error:
            outcomes[place] = error

    threads = [threading.Thread(target=work, args=[k], daemon=True) for k in range(len(calls))]
    try:
        for thread in threads:
            thread.start()
    except RuntimeError:  # no thread can start, as in an atexit handler
        return [call() for call in calls]
    for thread in threads:
        thread.join()
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes

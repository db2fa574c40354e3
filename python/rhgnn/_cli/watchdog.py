"""Ends the process soon after Ctrl-C, even inside a call that Python cannot interrupt."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator

_GRACE_SECONDS = 1.2


@contextlib.contextmanager
def bounded_interrupts(report: Callable[[], int]) -> Iterator[None]:
    """``report`` gives the exit status. Files are replaced atomically, so none is left partial."""
    if (
        signal.getsignal(signal.SIGINT) is not signal.default_int_handler
        or threading.current_thread() is not threading.main_thread()
    ):
        yield
        return
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    noticed = threading.Event()

    def interrupt(*_: object) -> None:
        noticed.set()
        raise KeyboardInterrupt

    def watch() -> None:
        with open(reader, "rb", buffering=0) as signals:
            while number := signals.read(1):
                # Once Python has noticed, it cleans up and exits by itself.
                if number[0] == signal.SIGINT and not noticed.wait(_GRACE_SECONDS):
                    os._exit(report())

    earlier = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    signal.signal(signal.SIGINT, interrupt)
    threading.Thread(target=watch, name="rhgnn-watchdog", daemon=True).start()
    try:
        yield
    finally:
        # The process may go on, as a notebook does after `%run -m rhgnn`.
        noticed.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.set_wakeup_fd(earlier)
        os.close(writer)

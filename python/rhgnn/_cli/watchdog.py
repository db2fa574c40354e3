"""Ends the process soon after Ctrl-C, even inside a call that Python cannot interrupt."""

import os
import signal
import threading
from collections.abc import Callable

_GRACE_SECONDS = 1.2


def bound_interrupts(report: Callable[[], int]) -> None:
    """``report`` gives the exit status. Files are replaced atomically, so none is left partial."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    noticed = threading.Event()

    def interrupt(*_: object) -> None:
        noticed.set()
        raise KeyboardInterrupt

    def watch() -> None:
        while os.read(reader, 1)[0] != signal.SIGINT:
            pass
        # Once Python has noticed, it cleans up and exits by itself.
        if not noticed.wait(_GRACE_SECONDS):
            os._exit(report())

    signal.signal(signal.SIGINT, interrupt)
    threading.Thread(target=watch, name="rhgnn-watchdog", daemon=True).start()

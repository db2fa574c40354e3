"""What ``install`` takes off the host's work in a step, outside the models."""

import threading
from collections.abc import Callable
from typing import Any

import torch

from .._native import torch_internals
from . import optimisers

is_on = False
_threads: set[int] = set()  # the first two that have started a backward pass


def turn(on: bool) -> None:
    global is_on
    is_on = on
    optimisers.turn(on)


def run_backward(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Runs a GPU's backward pass on this thread, as the CPU's is, with no hand-over."""
    if not _needs_no_device_thread():
        return call(*args, **kwargs)
    with torch.autograd.set_multithreading_enabled(False):
        return call(*args, **kwargs)


def _needs_no_device_thread() -> bool:
    """Those threads let several devices work at once, and give several callers their turns."""
    if torch_internals.in_backward() or torch_internals.count_gpus_in_use() != 1:
        return False
    if len(_threads) < 2:
        _threads.add(threading.get_ident())
    is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return len(_threads) == 1 and not is_distributed

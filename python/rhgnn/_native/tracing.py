"""What rhgnn's own code tells a trace, which otherwise sees only its torch calls.

A trace becomes the program that replays a step. So code that hands a tensor's address to Go must
either be one of these whole steps, or read only tensors that never change.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch

from .torch_internals import without_torch_function

P = ParamSpec("P")
T = TypeVar("T")


class _Local(threading.local):
    tracer: Any = None  # the one that sees this thread's calls now
    running: Any = None  # the step of a trace that this thread is inside


local = _Local()


def whole(function: Callable[P, T]) -> Callable[P, T]:
    """Makes a function one step of a trace. It may wait for a device, but edits no argument.

    A replay calls it again, and goes on only if the results that are not tensors are the same.
    """

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        if local.tracer is not None:
            return local.tracer.whole(wrapper, args, kwargs)
        if local.running is not None:
            local.running.waits = True
        return function(*args, **kwargs)

    return wrapper


def untraced(function: Callable[P, T]) -> Callable[P, T]:
    """Hides a function from a trace. No result of the step may depend on what it computes."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        if (tracer := local.tracer) is None:
            return function(*args, **kwargs)
        local.tracer = None
        try:
            with without_torch_function():
                return function(*args, **kwargs)
        finally:
            local.tracer = tracer

    return wrapper


def rename(old: torch.Tensor, new: torch.Tensor) -> None:
    """Says that another Python object now stands for the same tensor."""
    if local.tracer is not None:
        local.tracer.rename(old, new)


def unsteady(*read: torch.Tensor) -> bool:
    """Says that later steps will not do this work, such as keeping what these tensors hold.

    A trace of this step is then not kept. The result is whether one is being made.
    """
    if (tracer := local.tracer) is not None:
        tracer.is_steady = False
        for value in filter(None, map(tracer.known, read)):
            tracer.note_read(value)
    return tracer is not None


def refuse(problem: str) -> bool:
    """Says why this step cannot be replayed. The result is whether a trace is being made."""
    if local.tracer is not None:
        local.tracer.refuse(problem)
    return local.tracer is not None


def varies(tensor: torch.Tensor) -> bool:
    """Whether a trace knows that it is another in every step."""
    value = local.tracer and local.tracer.known(tensor)
    return bool(value and value.varies())


def has_made(tensor: torch.Tensor) -> bool:
    """Whether its memory comes from a trace's own steps, and so is shared alike in each replay."""
    value = local.tracer and local.tracer.known(tensor)
    return bool(value) and not any(memory.is_external for memory in value.memories)


class Function(torch.autograd.Function):
    """A Function that is one step of a trace. No mode is shown a Function's ``apply``."""

    @classmethod
    def apply(cls, *args: Any) -> Any:
        if local.tracer is not None:
            return local.tracer.whole(cls.apply, args, {})
        return super(torch.autograd.Function, cls).apply(*args)  # type: ignore[misc]

"""The state outside a call's arguments that decides its result: torch's modes and generators."""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any

import torch

from ..._native import torch_internals
from ..dropout import scope, scoped

Modes = tuple[Any, ...]
# The places in `Modes`. A recorded step can be run under the modes before FOREIGN. Calls under the
# FOREIGN ones stay off the tape, and a forward pass that changes a SETTING is not recorded.
GRAD, DROPOUT, AUTOCAST, INFERENCE = range(4)
FOREIGN = slice(INFERENCE, INFERENCE + 1 + len(torch_internals.TRANSFORM_PROBES))
SETTINGS = slice(FOREIGN.stop, FOREIGN.stop + len(torch_internals.SETTING_PROBES) + 1)
STREAM = SETTINGS.stop - 1
_AUTOCAST_DEVICES = "cpu", "cuda"
ASK = operator.methodcaller("__call__")


@functools.cache
def probes(has_cuda: bool) -> tuple[Callable[[], Any], ...]:
    """What ``modes`` asks. None is written in Python, as a replay asks them at every call."""
    return (
        torch.is_grad_enabled, functools.partial(getattr, scope, "is_ours"),
        torch_internals.is_any_autocast_enabled, torch.is_inference_mode_enabled,
        *torch_internals.TRANSFORM_PROBES, *torch_internals.SETTING_PROBES,
        torch_internals.current_cuda_stream() if has_cuda else int,
    )  # fmt: skip


def modes(asked: tuple[Callable[[], Any], ...]) -> Modes:
    found = tuple(map(ASK, asked))
    return found + autocast_dtypes() if found[AUTOCAST] else found


def autocast_dtypes() -> tuple[torch.dtype | None, ...]:
    on = map(torch.is_autocast_enabled, _AUTOCAST_DEVICES)
    dtypes = map(torch.get_autocast_dtype, _AUTOCAST_DEVICES)
    return tuple(dtype if is_on else None for is_on, dtype in zip(on, dtypes, strict=True))


def under(wanted: Modes) -> contextlib.ExitStack:
    """Enters the modes of an earlier call. Autocast keeps no casts, which a graph would bake."""
    stack = contextlib.ExitStack()
    if torch_internals.is_transformed():
        stack.enter_context(torch_internals.without_transforms())
    if torch.is_inference_mode_enabled() != wanted[INFERENCE]:
        stack.enter_context(torch.inference_mode(wanted[INFERENCE]))
    stack.enter_context(torch.set_grad_enabled(wanted[GRAD]))
    stack.enter_context(scoped(wanted[DROPOUT]))
    dtypes = wanted[SETTINGS.stop :] or (None,) * len(_AUTOCAST_DEVICES)
    for device, dtype in zip(_AUTOCAST_DEVICES, dtypes, strict=True):
        if dtype or torch.is_autocast_enabled(device):
            stack.enter_context(torch.autocast(device, dtype, dtype is not None, False))
    return stack

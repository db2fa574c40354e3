"""Decides from a model's earlier calls whether the next is replayed, watched or left to torch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .._native import cuda_graphs
from .._native.torch_internals import is_traced
from . import profile
from .replay.prospects import Prospect, Replays
from .session import Habits, Session
from .timing import timed

# An index is captured from its second use, so so many calls show whether anything will be.
_TRIALS = 3


class History:
    """The calls of one model, or of one of its methods."""

    def __init__(self) -> None:
        self.habits, self.replays = Habits(), Replays()
        # Whether a replay could gain: something has been captured, or the model is on a GPU.
        self.is_promising = False
        # For each kind of call, how many have gone by since watching last paid.
        self.idle: dict[Any, int] = {}
        self.losses: dict[Any, dict[int, int]] = {}  # and its sessions' `losses`
        # Whether the method holds whole steps, as `fit` does. Then what it calls is outermost.
        self.is_loop = False


class Turn:
    """One outermost call. Making this counts it."""

    def __init__(
        self, history: History, module: nn.Module, may_replay: bool, args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:  # fmt: skip
        self.history, self.module, self.may_replay, size = history, module, may_replay, 0
        if is_traced():  # then sizes may be tensors or symbols, and no session watches the call
            args, kwargs = (), {}
        for arg in (*args, *kwargs.values()):
            if isinstance(arg, Tensor) and not arg.is_nested:
                size = max(size, arg.numel())
                history.is_promising |= not arg.is_cpu and cuda_graphs.is_available(arg.device)
        # Sizes within a factor of four gain alike.
        self.kind = kind = module.training, torch.is_grad_enabled(), size.bit_length() // 2
        idle = history.idle[kind] = history.idle.get(kind, 0) + 1
        # After the trials: at calls 16, 32, 64 and so on, in case the model has changed.
        self.is_watched = idle <= _TRIALS or (idle >= 16 and not idle & (idle - 1))
        self.prospect: Prospect | None = None
        if may_replay and (history.is_promising or idle == 1):
            self.prospect = history.replays.prospect(module.training, args, kwargs)
        self.is_replayed = history.is_promising and bool(self.prospect and self.prospect.is_due)
        # Once it has run: whether the model has anything to gain, or None if that is still open.
        self.gains: bool | None = True

    def run(self, forward: Callable[[], Any]) -> Any:
        history, prospect = self.history, self.prospect
        if prospect and self.is_replayed:
            result = prospect.run(history.habits, forward, self._watch)
        else:
            result = self._watch(forward)
        if profile.active:
            reason = prospect.problem if prospect else history.replays.problem
            reason = reason if history.is_promising else "nothing in it is captured"
            profile.record_replay(self.module, reason if self.may_replay else "it is turned off")
        return result

    def _watch(self, forward: Callable[[], Any]) -> Any:
        history = self.history
        session = timed(Session)(history.habits, history.losses.setdefault(self.kind, {}))
        result = session.run(forward)
        first = next(self.module.parameters(), None)
        is_on_gpu = first is not None and cuda_graphs.is_available(first.device)
        history.is_promising |= session.has_captured or session.is_on_device or is_on_gpu
        if not (history.is_promising or session.has_run_ours):
            self.gains = (
                None if session.is_undecided and history.idle[self.kind] < _TRIALS else False
            )
        if session.has_paid():
            history.idle[self.kind] = 0
        return result

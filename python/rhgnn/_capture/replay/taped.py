"""What the session that records a tape and the one that plays it have in common."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ..._native import torch_internals
from ..calls import leaves
from ..session import WHOLE, Habits, Session
from . import state


class Taped(Session):
    """Off the tape it is an ordinary session, which it stays for the rest of the forward pass."""

    def __init__(self, habits: Habits) -> None:
        super().__init__(habits, {})
        self.probes = state.probes(torch.cuda.is_initialized())
        self.modes = state.modes(self.probes)  # those of the model's call
        self.is_on_tape = True
        # Whether its own work is under way, which it neither compares nor records.
        self.is_busy = False
        self.problem: str | None = None
        self._settling = threading.RLock()  # the program's other threads may ask for values

    def has_cost_more(self, calls: int = 0, elements: int = 0) -> bool:
        return False

    def whole(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with self.suspended():
            if not self.is_on_tape:
                return work(self, *args, **kwargs)
            return self.__torch_function__(work, (), args, kwargs)

    def perform(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Makes a call as an ordinary session does."""
        if func in WHOLE:
            return func(self, *args, **kwargs)
        types = {type(item) for item in leaves((args, kwargs)) if isinstance(item, Tensor)}
        return Session.__torch_function__(self, func, tuple(types), args, kwargs)

    def perform_now(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Makes a call between two stretches, where nothing may be lazy."""
        self.is_busy = True
        try:
            result = self.perform(func, args, kwargs)
            Session.settle(self)
            return result
        finally:
            self.is_busy = False

    def settle(self) -> None:
        with self._settling:
            if self.is_busy or not self.is_on_tape:
                return super().settle()
            with self.working():
                self.end_stretch()

    def end_stretch(self) -> None:
        raise NotImplementedError

    def retire(self, reason: str) -> None:
        self.settle()
        self.is_on_tape, self.problem = False, self.problem or reason
        super().retire(reason)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        is_top = torch_internals.top_mode() is self
        outer, self.is_busy = self.is_busy, True
        try:
            with torch_internals.without_top_mode() if is_top else contextlib.nullcontext():
                yield
        finally:
            self.is_busy = outer

    def off_tape(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if self.is_busy:
            return func(*args, **kwargs)
        return Session.__torch_function__(self, func, types, args, kwargs)

"""Decides which of a model's calls to record, and for how long to keep playing a tape."""

import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._native import torch_internals
from ..._native.torch_internals import is_intercepted
from ..._native.usage import settings
from ..._sparse import cache
from ..session import Session
from ..timing import timed
from . import state
from .player import Player
from .recorder import Recorder
from .tape import LITERALS, Tape

# The first call runs the plain plans, the second makes the searched ones, and the third is steady.
_FIRST_RECORDED = 3
_MOST_PROSPECTS, _MOST_UNSTEADY = 64, 12
# One kind of call is worth a tape if it is one in so many of those in its mode.
_RAREST = 16
# A tape starts with this much credit. Each replay earns one, and each divergence costs several.
_CREDIT, _MOST_CREDIT, _DIVERGENCE = 4, 12, 4
_WARMING_UP = "it has not been called the same way three times"


class Replays:
    """The kinds of call that one model or method has had, and their tapes."""

    def __init__(self) -> None:
        self.prospects: dict[Any, Prospect] = {}
        self.calls: dict[bool, int] = {}  # in training and in evaluation
        # Tapes lie in the cache, which bounds their memory. They go when this tensor does.
        with torch.inference_mode(False):
            self.anchor = torch.empty(1, device="cpu")
        # A recording costs several steps, so each that was in vain doubles the wait for the next.
        self.wait, self.next_attempt = {True: 2, False: 2}, {True: 0, False: 0}

    def prospect(self, training: bool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "Prospect":
        """Counts a call. Calls with the very same constants get a tape of their own."""
        calls = self.calls[training] = self.calls.get(training, 0) + 1
        key, constants = [training, torch.is_grad_enabled(), *kwargs], list[Any]()
        for item in (*args, *kwargs.values()):
            if isinstance(item, Tensor) and not item.is_nested:
                key += item.shape, item.dtype, item.device, item.requires_grad
                constants += () if item.requires_grad else (item,)
            elif type(item) in (bool, str, type(None)):
                key.append(item)
            elif not isinstance(item, LITERALS) and hasattr(item, "__weakref__"):
                constants.append(item)
        exact = self.prospects.get(whole_key := (*key, *map(id, constants)))
        if exact is None or [*map(id, map(state.ASK, exact.constants))] != [*map(id, constants)]:
            exact = self._add(whole_key, Prospect(self, training, calls, constants))
            if constants:
                exact.calls += 1
                exact = self.prospects.get(tuple(key)) or self._add(
                    tuple(key), Prospect(self, training, calls)
                )
        exact.calls += 1
        exact.is_frequent = exact.calls * _RAREST > calls - exact.first
        return exact

    def _add(self, key: Any, prospect: "Prospect") -> "Prospect":
        if len(self.prospects) >= _MOST_PROSPECTS:
            ranked = sorted(self.prospects.items(), key=lambda item: item[1].calls, reverse=True)
            self.prospects = dict(ranked[: _MOST_PROSPECTS // 2])
        self.prospects[key] = prospect
        return prospect


class Prospect:
    """One kind of call."""

    def __init__(self, replays: Replays, training: bool, first: int, constants: Any = ()) -> None:
        self.replays, self.training, self.first = weakref.proxy(replays), training, first
        self.constants = [*map(weakref.ref, constants)]
        self.calls, self.is_frequent = 0, True
        self.problem: str | None = _WARMING_UP  # why the latest call was not replayed
        self.entry: Callable[[], cache.CacheEntry | None] = type(None)  # which holds the tape
        self._lock = threading.Lock()
        self._setting: Any = None
        self._varying: set[tuple[int, int]] = set()
        self._is_scanned = False
        self._credit = self._replays = self._unsteady = 0

    def is_due(self) -> bool:
        """Whether the call is to be scanned, recorded or replayed."""
        if self.entry() is not None:
            return True
        is_time = self.replays.calls[self.training] >= self.replays.next_attempt[self.training]
        return is_time and self.is_frequent and self.calls >= _FIRST_RECORDED - 1

    def run(self, session: Session, forward: Callable[[], Any]) -> tuple[Session, Any]:
        """Makes the call in this ordinary session or in another, and returns that one too."""
        devices = torch_internals.default_devices()
        is_plain = not (is_intercepted() or torch.is_anomaly_enabled() or devices is None)
        if not is_plain or torch_internals.may_be_repeated() or not self._lock.acquire(False):
            self.problem = "it runs in a checkpoint, under a mode of torch's, or on two threads"
            return session, session.run(forward)
        try:
            setting = (
                os.getpid(),
                torch.get_num_threads(),
                devices,
                settings.strategy,
                settings.fuse,
            )
            if (entry := self.entry()) is not None and setting == self._setting:
                cache.touch(entry)
                player = timed(Player)(session.habits, entry.value)
                try:
                    return player, player.run(forward)
                finally:
                    self._after_playing(player, entry)
            if torch_internals.is_profiled():
                self.problem = "torch's profiler was on before it had been recorded"
                return session, session.run(forward)
            self._setting = setting
            if not self._is_scanned:
                return session, self._scan(session, forward)
            recorder = timed(Recorder)(session.habits, self._varying)
            try:
                result = recorder.run(forward)
            except BaseException:
                self._give_up("it has raised an error")
                raise
            self._after_recording(recorder)
            return recorder, result
        finally:
            self._lock.release()

    def _scan(self, session: Session, forward: Callable[[], Any]) -> Any:
        """Looks for calls of C++ that no mode sees, as a placeholder has no memory to give them."""
        found: list[str] = []

        def watch(_: Any, event: str, function: Any) -> None:
            if event == "c_call" and _reads_tensors_unseen(function):
                found.append(function.__name__)

        if sys.getprofile() is not None:
            self._give_up("another profiler of Python is running")
            return session.run(forward)
        sys.setprofile(watch)
        try:
            result = session.run(forward)
        finally:
            sys.setprofile(None)
        self._is_scanned = not found
        if found:
            self._give_up(f"it hands a tensor straight to C++, in {found[0]}")
        return result

    def _after_recording(self, recorder: Recorder) -> None:
        tape = recorder.tape
        tape.has_captured, tape.has_paid = recorder.has_captured, recorder.has_paid()
        if not recorder.is_steady and self._unsteady < _MOST_UNSTEADY:
            self._unsteady += 1
            self.problem = "its plans are still being made"
        elif (
            problem := recorder.problem
            or _why_not(tape)
            or (not recorder.is_steady and "its plans are still being made")
        ):
            self._give_up(problem)
        else:
            entry = cache.add(("tape", id(self)), (), tape, tape.nbytes, self.replays.anchor)
            self.entry, self._credit, self._replays = weakref.ref(entry), _CREDIT, 0
            self.problem = "it has just been recorded"

    def _after_playing(self, player: Player, entry: cache.CacheEntry) -> None:
        self.problem, self._replays = player.problem, self._replays + 1
        if player.problem is None:
            self._credit = min(self._credit + 1, _MOST_CREDIT)
            if self._replays & (self._replays - 1) or not (problem := _why_not(player.tape)):
                if self._replays == _MOST_PROSPECTS:
                    self.replays.wait[self.training] = 2
                return
        elif player.changed is not None and self._replays <= 2 and self._unsteady < _MOST_UNSTEADY:
            self._varying.add(player.changed)  # it is an input, and the next tape takes it for one
            self._unsteady += 1
            return cache.drop([entry])
        else:
            self._credit -= _DIVERGENCE
            if self._credit >= 0 and player.changed is None and not player.is_wrong:
                return
            problem = player.problem
        cache.drop([entry])
        self._give_up(problem)

    def _give_up(self, problem: str) -> None:
        replays, training = self.replays, self.training
        self.problem, self._is_scanned = problem, False
        self._unsteady = max(self._unsteady - 2, 0)
        self._varying.clear()
        replays.next_attempt[training] = replays.calls[training] + replays.wait[training]
        replays.wait[training] *= 4


def _reads_tensors_unseen(function: Any) -> bool:
    """Pybind writes each function's signature into its docstring."""
    if "to_dlpack" in function.__name__:
        return True
    module = getattr(function, "__module__", None)
    is_foreign = isinstance(module, str) and module.partition(".")[0] != "torch"
    return is_foreign and "Tensor" in (function.__doc__ or "").partition("\n")[0]


def _why_not(tape: Tape) -> str | None:
    """Why playing it would cost more than it saves, if it would."""
    programs = [stretch.program for stretch in tape.stretches]
    segments = [segment for program in programs for segment in program.segments]
    if not segments:
        return None if programs and tape.has_captured else "nothing in it would gain"
    graphed = sum(segment.launches for segment in segments if segment.problem is None)
    calls = sum(len(stretch.before) + len(stretch.entries) - 1 for stretch in tape.stretches)
    # What the host still does one by one. A graph with its copies counts as one.
    rest = sum(len(stretch.before) + stretch.program.eager_steps for stretch in tape.stretches)
    rest += sum(segment.launches if segment.problem else 1 for segment in segments)
    if tape.has_paid or (graphed and 3 * rest <= calls + graphed):
        return None
    problems = (segment.problem for segment in segments if segment.problem)
    return next(problems, "too few of its calls can be in a CUDA graph")

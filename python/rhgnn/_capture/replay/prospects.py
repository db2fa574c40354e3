"""Decides which of a model's calls to record, and for how long to keep playing a tape."""

import os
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
from ..session import Habits
from ..timing import timed
from . import state
from .player import Player
from .recorder import Recorder
from .scan import scan
from .tape import LITERALS

Forward = Callable[[], Any]
_MOST_PROSPECTS, _MOST_RETRIES = 48, 8
# One kind of call is worth a tape if it is one in so many of those in its mode. A kind that first
# comes late must come a few more times, as batches of the same size do by chance.
_RAREST, _EARLY, _LATE_CALLS = 16, 4, 4
# A tape starts with this much credit. Each replay earns one, and each divergence costs several.
_CREDIT, _MOST_CREDIT, _DIVERGENCE = 4, 12, 4
# After so many replays, earlier failures are forgotten.
_SETTLED = 64
_IRREGULAR = "its sizes or its indices change from step to step"
_UNSTEADY = "its plans are still being made"


class _Mode:
    """The calls in training, or those in evaluation."""

    def __init__(self) -> None:
        self.calls = self.tapes = 0
        # A recording costs several steps, so each that was in vain makes the next wait longer.
        self.wait, self.next_attempt = 2, 0

    def back_off(self) -> None:
        self.next_attempt, self.wait = self.calls + self.wait, 4 * self.wait


class Replays:
    """The kinds of call that one model or method has had, and their tapes."""

    def __init__(self) -> None:
        self.prospects: dict[Any, Prospect] = {}
        self.modes, self.problem = (_Mode(), _Mode()), _IRREGULAR
        # Tapes lie in the cache, which bounds their memory. They go when this tensor does.
        with torch.inference_mode(False):
            self.anchor = torch.empty(1, device="cpu")

    def prospect(
        self, training: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> "Prospect | None":
        """Counts a call. Calls with the very same constants get a tape of their own."""
        mode = self.modes[bool(training)]
        mode.calls += 1
        if not mode.tapes and mode.calls + _RAREST < mode.next_attempt:
            return None
        key, constants = [training, torch.is_grad_enabled(), *kwargs], list[Any]()
        for item in (*args, *kwargs.values()):
            if isinstance(item, Tensor) and not item.is_nested:
                key += item.shape, item.dtype, item.device, item.requires_grad
                constants += () if item.requires_grad else (item,)
            elif type(item) in (bool, str, type(None)):
                key.append(item)
            elif not isinstance(item, LITERALS) and hasattr(item, "__weakref__"):
                constants.append(item)
        ids = [*map(id, constants)]
        found = self.prospects.get(exact := (*key, *ids))
        if found is None or [*map(id, map(state.ASK, found.constants))] != ids:
            found = self._add(exact, mode, constants)
            if constants:
                found.calls += 1
                found = self.prospects.get(tuple(key)) or self._add(tuple(key), mode, [])
        found.calls += 1
        found.is_due = found.entry() is not None or (
            mode.calls >= mode.next_attempt and found.calls * _RAREST > mode.calls - found.first
            and found.calls >= (2 if found.first <= _EARLY else _LATE_CALLS)
        )  # fmt: skip
        return found

    def _add(self, key: Any, mode: _Mode, constants: list[Any]) -> "Prospect":
        if len(self.prospects) >= _MOST_PROSPECTS:
            ranked = sorted(self.prospects.items(), key=lambda item: item[1].rank(), reverse=True)
            self.prospects = dict(ranked[: _MOST_PROSPECTS // 4])
            if not mode.tapes:
                mode.wait = max(mode.wait, _MOST_PROSPECTS)
                mode.back_off()
        self.prospects[key] = Prospect(self, mode, constants)
        return self.prospects[key]


class Prospect:
    """One kind of call."""

    def __init__(self, replays: Replays, mode: _Mode, constants: list[Any]) -> None:
        self.replays, self.mode, self.first = weakref.proxy(replays), mode, mode.calls
        self.constants = [*map(weakref.ref, constants)]
        # Whether this call is to be scanned, recorded or replayed, and why the last was not played.
        self.calls, self.is_due = 0, False
        self.problem: str | None = "it is not yet known to repeat"
        self.entry: Callable[[], cache.CacheEntry | None] = type(None)  # which holds the tape
        self._lock, self._setting = threading.Lock(), tuple[Any, ...]()
        self._varying: set[tuple[int, int]] = set()
        self._is_scanned, self._captures = False, True
        self._credit = self._replays = self._retries = 0

    def rank(self) -> tuple[bool, float]:
        return self.entry() is not None, (self.calls - 1) / (self.mode.calls - self.first + 1)

    def run(self, habits: Habits, forward: Forward, watch: Callable[[Forward], Any]) -> Any:
        """Makes the call. ``watch`` makes it in an ordinary session."""
        devices = torch_internals.default_devices()
        is_plain = not (is_intercepted() or torch.is_anomaly_enabled() or devices is None)
        if not is_plain or torch_internals.may_be_repeated() or not self._lock.acquire(False):
            self.problem = "it runs in a checkpoint, under a mode of torch's, or on two threads"
            return watch(forward)
        try:
            threads = torch.get_num_threads()
            setting: Any = os.getpid(), threads, devices, settings.strategy, settings.fuse
            setting += torch_internals.kernel_choices()
            if (entry := self.entry()) is not None and setting == self._setting:
                player = timed(Player)(habits, entry.value)
                try:
                    return player.run(forward)
                finally:
                    self._after_playing(player, entry)
            if entry is not None:
                self._give_up("the threads or the settings have changed")
            elif torch_internals.is_profiled():
                self.problem = "torch's profiler was on before it had been recorded"
            elif self._is_scanned:
                self._setting = setting
                return self._record(timed(Recorder)(habits, self._varying, self._captures), forward)
            else:
                result, problem = scan(lambda: watch(forward))
                self._is_scanned = True
                if problem:
                    self._give_up(problem)
                return result
            return watch(forward)
        finally:
            self._lock.release()

    def _record(self, recorder: Recorder, forward: Forward) -> Any:
        try:
            result = recorder.run(forward)
        except BaseException:
            self._give_up("it has raised an error")
            raise
        tape, problem = recorder.finished_tape(), recorder.problem
        if problem and self._captures and recorder.is_on_device and not tape.has_paid:
            # A graph of torch's own calls still saves their launches.
            self._captures, self.problem = False, problem
        elif not (problem or recorder.is_steady) or recorder.has_learned:
            self._retry(problem or _UNSTEADY)
        elif problem := problem or tape.why_not():
            self._give_up(problem)
        else:
            entry = cache.add(("tape", id(self)), (), tape, tape.nbytes, self.replays.anchor)
            self.entry, self._credit, self._replays = weakref.ref(entry), _CREDIT, 0
            self.problem = "it has just been recorded"
            self.mode.tapes += 1
            weakref.finalize(entry, _forget_tape, self.mode).atexit = False
        return result

    def _after_playing(self, player: Player, entry: cache.CacheEntry) -> None:
        self.problem, self._replays = player.problem, self._replays + 1
        if player.problem is None:
            cache.touch(entry)
            self._credit = min(self._credit + 1, _MOST_CREDIT)
            if self._replays == _SETTLED:
                self.mode.wait, self._retries = 2, 0
            # A graph may have failed to be captured since it was last asked.
            if not self._replays & (self._replays - 1) and (problem := player.tape.why_not()):
                self._give_up(problem)
        elif player.changed is not None and self._replays <= 2:
            self._varying.add(player.changed)  # it is an input, and the next tape takes it for one
            self._retry(player.problem)
        else:
            self._credit -= _DIVERGENCE
            if self._credit < 0 or player.changed is not None or player.is_wrong:
                self._give_up(player.problem)

    def _retry(self, problem: str) -> None:
        """The next call is recorded again."""
        self._retries += 1
        self._drop_tape(problem)
        if self._retries > _MOST_RETRIES:
            self._give_up(problem)

    def _give_up(self, problem: str) -> None:
        self._drop_tape(problem)
        self._is_scanned, self._captures, self._retries = False, True, 0
        self._varying.clear()
        self.mode.back_off()

    def _drop_tape(self, problem: str) -> None:
        self.problem = self.replays.problem = problem
        if (entry := self.entry()) is not None:
            cache.drop([entry])
        self.entry = type(None)


def _forget_tape(mode: _Mode) -> None:
    mode.tapes -= 1

"""Says where the time went, and what was captured, replayed or left to torch, and why."""

import bisect
import collections
import contextlib
import html
import os
import sys
import threading
from collections.abc import Iterator
from time import perf_counter
from typing import Any, NamedTuple

from torch import nn

from .._native import streams, torch_internals
from .methods import is_wrapper_frame

# A line in one of these only passes the user's call on.
_LIBRARIES = ("torch", "rhgnn", "torch_geometric", "torch_scatter", "torch_sparse", "contextlib")
_COLUMNS = "module", "line", "time", "operation", "calls", "outcome"
# A line where capture had nothing to say is shown if it takes this share of the models' time.
_LEAST_SHARE = 0.01
_MOST_MARKS = 1 << 16

Line = tuple[str, str, int]  # a module's name, a file and a line of it


class Entry(NamedTuple):
    """What happened at one source line of one module. ``reason`` is None if it was captured."""

    module: str
    file: str
    line: int
    operation: str
    reason: str | None
    calls: int


class Profile:
    """What :func:`rhgnn.profile` gives. Print it, show it in a notebook, or read its attributes.

    Attributes:
        forward: The seconds that each ``(module, file, line)`` took in forward passes. The line
            that calls a model gets what the model ran as a whole, such as a replay.
        backward: The same for backward passes.
        seconds: How long the ``with`` block took.
        setup: How much of that went by before a model was first called.
        replays: For each ``(model, reason)``, how many calls were not replayed for that reason.
            Those that were have the reason None.
    """

    def __init__(self) -> None:
        self._counts: collections.Counter[Any] = collections.Counter()
        self.replays: collections.Counter[tuple[str, str | None]] = collections.Counter()
        self.forward: dict[Line, float] = collections.defaultdict(float)
        self.backward: dict[Line, float] = collections.defaultdict(float)
        self.seconds = self.setup = self._start = 0.0
        self._callers: set[Line] = set()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(Profile()) | state)  # earlier releases stored no times

    def __enter__(self) -> "Profile":
        self._start = _now() - self.seconds
        active.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        active.remove(self)
        self.seconds = _now() - self._start

    @property
    def entries(self) -> list[Entry]:
        """One for each module, source line, operation and outcome, in the order first met."""
        with _lock:
            return [Entry._make((*key, calls)) for key, calls in self._counts.items()]

    @property
    def outside(self) -> float:
        """The seconds spent in no model, as in loading data, the loss and the optimiser."""
        return max(self.seconds - sum(self._times().values()), 0.0)

    def _times(self) -> dict[Line, float]:
        with _lock:
            lines = {**self.forward, **self.backward}
            return {line: self.forward.get(line, 0) + self.backward.get(line, 0) for line in lines}

    def _rows(self) -> list[tuple[str, ...]]:
        times = self._times()
        inside = sum(times.values())
        notes: dict[Line, list[tuple[str, ...]]] = {line: [] for line in times}
        for e in self.entries:
            outcome = "captured" if e.reason is None else f"in torch: {e.reason}"
            notes.setdefault(e[:3], []).append((e.operation, f"{e.calls:,}", outcome))
        rows = []
        for line, found in notes.items():
            seconds, where = times.get(line, 0.0), f"{os.path.basename(line[1])}:{line[2]}"
            if not found and seconds >= _LEAST_SHARE * inside:
                found = [("the call as a whole" if line in self._callers else "", "", "")]
            share = f"{seconds / max(self.seconds, inside):.1%}" if seconds else ""
            for i, note in enumerate(found):
                rows.append((line[0], where, "" if i else share, *note))
        return rows

    def _remarks(self) -> list[str]:
        remarks = [] if self.entries else [
            "rhgnn found nothing to capture in any accelerated model that ran."
        ]  # fmt: skip
        if self.forward and self.seconds:
            remarks.append(
                f"Outside the models: {self.outside / self.seconds:.1%} of {self.seconds:.3g} s, "
                f"with {self.setup / self.seconds:.1%} before the first call."
            )
        for (model, reason), calls in list(self.replays.items()):
            how = f"in {calls:,} call{'s' * (calls > 1)}"
            remarks.append(
                f"{model} was replayed {how}." if reason is None
                else f"{model} was not replayed {how}: {reason}."
            )  # fmt: skip
        return remarks

    def __repr__(self) -> str:
        table = [_COLUMNS, *rows] if (rows := self._rows()) else []
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        return "\n".join(lines + self._remarks())

    def _repr_html_(self) -> str:
        def line(tag: str, cells: tuple[str, ...]) -> str:
            parts = (f'<{tag} style="text-align:left">{html.escape(c)}</{tag}>' for c in cells)
            return f"<tr>{''.join(parts)}</tr>"

        body = "".join(line("td", row) for row in self._rows())
        table = f"<table>{line('th', _COLUMNS)}{body}</table>" if body else ""
        return table + "".join(f"<p>{html.escape(remark)}</p>" for remark in self._remarks())


active: list[Profile] = []
_lock = threading.Lock()


def profile() -> Profile:
    """Records what accelerated models do inside a ``with`` block, by module and source line.

    Each line's time includes its backward pass. On a GPU the profile waits for the device after
    each line, so the block runs slower than it otherwise would.

    Example:
        >>> with rhgnn.profile() as report:
        ...     model(x, vertex, edge)
        >>> print(report)
    """
    return Profile()


def _now() -> float:
    streams.finish()
    return perf_counter()


class Clock:
    """Charges a thread's time to one line after another. None stands for the outside."""

    def __init__(self) -> None:
        self.line: Line | None = None
        self._is_backward, self._since = False, 0.0
        self.paths: dict[int, str] = {}  # by id, the names of the running model's parts
        # From which of autograd's sequence numbers on each line made the nodes.
        self._marks: list[tuple[int, Line | None]] = []

    def switch(self, line: Line | None, is_backward: bool = False) -> None:
        if (line, is_backward) == (self.line, self._is_backward):
            return
        now = _now()
        with _lock:
            for each in active if self.line else ():
                times: Any = each.backward if self._is_backward else each.forward
                times[self.line] += now - max(self._since, each._start)
        if not is_backward:
            self._marks.append((torch_internals.next_sequence_number(), line))
            if len(self._marks) > 2 * _MOST_MARKS:
                del self._marks[:_MOST_MARKS]
        self.line, self._is_backward, self._since = line, is_backward, now

    @contextlib.contextmanager
    def charging(self, line: Line | None) -> Iterator[None]:
        outer = self.line, self._is_backward
        self.switch(line, self._is_backward)
        try:
            yield
        finally:
            self.switch(*outer)

    def line_of(self, sequence_number: int) -> Line | None:
        """The line that made this node of the autograd graph."""
        place = bisect.bisect_right(self._marks, sequence_number, key=lambda mark: mark[0])
        return self._marks[place - 1][1] if place else None


class _Clocks(threading.local):
    def __init__(self) -> None:
        self.own = Clock()


clocks = _Clocks()


def calling(model: nn.Module) -> contextlib.AbstractContextManager[None]:
    """Times an outermost call."""
    clocks.own.paths = {id(module): name for name, module in model.named_modules()}
    line = locate([model])
    with _lock:
        for each in active:
            each.setup = each.setup or perf_counter() - each._start
            each._callers.add(line)
    return clocks.own.charging(line)


def locate(modules: list[nn.Module]) -> Line:
    """The user's line that is running, in the last of these nested modules."""
    frame, paths, path = sys._getframe(1), clocks.own.paths, ""
    for module in modules:  # one in a plain list has no path, and goes by its class
        path = paths.get(id(module), f"{path}.{type(module).__name__}".lstrip("."))
    while frame.f_back and (
        frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES
        or is_wrapper_frame(frame)
    ):
        frame = frame.f_back
    name = f"{type(modules[0]).__name__}.{path}".rstrip(".")
    return name, frame.f_code.co_filename, frame.f_lineno


def record(modules: list[nn.Module], operation: str, reason: str | None) -> None:
    clocks.own.switch(line := locate(modules))
    with _lock:
        for each in active:
            each._counts[(*line, operation, reason)] += 1


def record_replay(module: nn.Module, reason: str | None) -> None:
    """Notes that an outermost call was replayed or, with a reason, that it was not."""
    with _lock:
        for each in active:
            each.replays[type(module).__name__, reason] += 1

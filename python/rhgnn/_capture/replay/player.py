"""Compares a forward pass with its tape, and has the recorded program do the work.

At the first call that differs, the stretch's effects are undone, and its calls are made for real.
"""

import contextlib
import operator
import weakref
from collections.abc import Container
from itertools import repeat
from typing import Any

import torch
from torch import Tensor

from ..._native import cuda_graphs, torch_internals
from ..._native.agreement import agree
from ..._sparse import cache
from .. import profile
from ..calls import leaves, mapped
from ..lazy import Lazy, fill
from ..rules import DESCRIBING
from ..session import Habits
from . import state
from .bound import DivergedError
from .shared import is_volatile
from .tape import Entry, Group, Numbers, Results, Slot, Tape
from .taped import Taped
from .trace import Value
from .undo import EDITED, Undo, remake

_ASK, _AUTOCAST, _PASSED = state.ASK, state.AUTOCAST, torch_internals.MODE_CALLS
_NUMBER = operator.attrgetter("number")
_CHANGED_CALLS = "its calls change from step to step"


class Player(Taped):
    def __init__(self, habits: Habits, tape: Tape) -> None:
        super().__init__(habits)
        self.tape, self.index = tape, -1
        self.changed: tuple[int, int] | None = None  # the constant that has, by stretch and place
        self.is_wrong = False  # whether a first replay has failed its check
        self._next_stretch()

    def report(self, operation: str, reason: str | None) -> None:
        """Calls that are made again have been reported from the tape."""
        if not self.is_busy or not self._position:
            super().report(operation, reason)

    def _next_stretch(self) -> None:
        self.index += 1
        self._position = self._made = 0  # among its entries, and the calls before them
        if self.index == len(self.tape.stretches):
            self.is_on_tape, self._tensors, self._table = False, list[Any](), list[Any]()
            return
        self._stretch = stretch = self.tape.stretches[self.index]
        self._entries, stretch.owner.session = stretch.entries, self
        self._tensors, self._table = stretch.tensors.copy(), stretch.program.table.copy()
        self._undo: Undo = []
        self._unchecked: list[Slot] = []
        self._checked: dict[Slot, Tensor] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._is_retired or self.is_busy or not self.is_on_tape:
            return self.off_tape(func, types, args, kwargs or {})
        if func in _PASSED or (Lazy not in types and func in DESCRIBING):
            return func(*args, **(kwargs or {}))
        entry, tensors = self._entries[self._position], self._tensors
        modes = tuple(map(_ASK, self.probes))
        if modes[_AUTOCAST]:
            modes += state.autocast_dtypes()
        if func != entry.func or modes != entry.modes or self._made < len(self._stretch.before):
            return self._unexpected(func, types, args, kwargs or {})
        self.is_busy = True
        try:
            items = [*args, *kwargs, *kwargs.values()] if kwargs else [*args]
            for item, wanted in zip(items, entry.pattern, strict=False):
                if item is wanted:
                    continue
                if (kind := type(wanted)) is Slot:
                    if tensors[wanted.place] is not item or wanted.is_layer:
                        self._bind(wanted, item)
                elif kind is Group and type(item) is wanted.kind:
                    parts = (item.start, item.stop, item.step) if wanted.kind is slice else item
                    if len(parts) != wanted.size:
                        break
                    items += parts
                elif kind is Numbers:
                    if not wanted.matches(item):
                        break
                elif (
                    type(item) is not kind
                    or item != wanted
                    or (kind is float and not item and repr(item) != repr(wanted))
                ):
                    break
            else:
                if len(items) == len(entry.pattern) and len(args) == len(entry.call.args):
                    moment = entry.moment
                    if entry.shared or moment.generators or moment.edited or (
                        self._unchecked and (entry.is_read or moment.needs_constants)
                    ):  # fmt: skip
                        self._prepare(entry)
                    for action in moment.actions:
                        action(self._table, modes)
                    self._position += 1
                    for note in entry.notes if profile.active else ():
                        super().report(*note)
                    answer = entry.answer
                    if (kind := type(answer)) is Slot:
                        return tensors[answer.place]
                    return self._answer(answer) if kind in (Results, list) else answer
            raise DivergedError(_CHANGED_CALLS)
        except Exception as error:  # torch raises its own once the call is made for real
            problem = str(error)
        finally:
            self.is_busy = False
        del tensors, items
        with self.working():
            self._diverge(problem)
        return self.perform(func, args, kwargs or {})

    def _answer(self, answer: Any) -> Any:
        if type(answer) is Results:
            return answer.kind([slot and self._tensors[slot.place] for slot in answer.slots])
        return mapped(lambda item: item, answer)

    def _unexpected(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """The stretch ends here, or else the replay does."""
        if self._position:
            with self.working():
                self.end_stretch()
            if self.is_on_tape:
                return self.__torch_function__(func, types, args, kwargs)
        elif self._stretch.before[self._made : self._made + 1] == [func]:
            self._made += 1
            return self.perform_now(func, args, kwargs)
        else:
            self._stop(_CHANGED_CALLS)
        return self.perform(func, args, kwargs)

    def _bind(self, slot: Slot, item: Any) -> None:
        """Takes an external where it is first used."""
        known = self._tensors[slot.place]
        if slot.describe is None or (known is not None and known is not item):
            raise DivergedError(_CHANGED_CALLS)
        if slot.is_layer:
            facts, parts, holders = slot.describe(item) or (None, (), ())
            if facts != slot.description:
                raise DivergedError("a layer or a hypergraph changes from step to step")
            self._undo += zip(repeat(self._position), holders, map(dict.copy, holders))
            for part, tensor in zip(slot.parts, parts, strict=True):
                if self._tensors[part.place] is not tensor:
                    self._bind(part, tensor)
        elif (
            not isinstance(item, Tensor)
            or type(item) is Lazy
            or slot.describe(item) != slot.description
        ):
            raise DivergedError("its sizes change from step to step")
        else:
            self._table[slot.number] = item
        self._tensors[slot.place] = item
        if slot.copies is None or slot.description[-1] or self._checked.get(slot) is item:
            return
        if item.is_cpu:
            self._compare(slot, item)
        else:
            self._unchecked.append(slot)

    def _compare(self, slot: Slot, tensor: Tensor) -> None:
        is_usual = tensor.layout is torch.strided and tensor.itemsize >= 4
        if not cache.same((tensor,) if is_usual else slot.compared(tensor), slot.copies or ()):
            self.changed = self.index, slot.place
            raise DivergedError("a constant has changed")

    def _compare_on_device(self) -> None:
        """One wait serves those too that the program is likely to use later in the stretch."""
        likely: dict[Slot, Tensor] = {}
        for slot in self._stretch.on_device:
            tensor = self._tensors[slot.place]
            if tensor is not None:
                likely |= {slot: tensor} if slot in self._unchecked else {}
            elif (tensor := slot.latest()) is not None and slot not in self._checked:
                likely |= {slot: tensor} if slot.describe(tensor) == slot.description else {}
        given = [array for slot, tensor in likely.items() for array in slot.compared(tensor)]
        if cache.same(given, [copy for slot in likely for copy in slot.copies or ()]):
            self._checked |= likely
        else:
            for slot in self._unchecked:
                self._compare(slot, self._tensors[slot.place])
        for slot in self._unchecked:
            slot.latest = weakref.ref(self._tensors[slot.place])
        self._unchecked = []

    def _prepare(self, entry: Entry, is_final: bool = False) -> None:
        """Checks what the entry relies on, and notes what it is about to change."""
        moment, position = entry.moment, self._position
        if self._unchecked and (entry.is_read or moment.needs_constants or entry.func is None):
            self._compare_on_device()
        for slot in entry.shared:
            tensor = self._tensors[slot.place]
            if slot.copies is not None:
                self._compare(slot, tensor)
            if slot.copies is not None or is_volatile(self, tensor):
                old = slot.copies or entry.guarded.get(slot) or slot.snapshot_of(tensor)
                self._undo.append((position, tensor, old))
        for generator in moment.generators:
            self._undo.append((position, generator, cuda_graphs.state_of(generator)))
        for number in () if is_final else moment.edited:
            tensor = self._table[number].data
            self._undo.append((EDITED, tensor, tensor.clone()))

    def end_stretch(self) -> None:
        if not self._position:
            return
        modes = state.modes(self.probes)
        if modes[: state.SETTINGS.start] == self.modes[: state.SETTINGS.start]:
            return self._finish(modes)
        with state.under(self.modes):
            self._finish(state.modes(self.probes))

    def _finish(self, modes: state.Modes) -> None:
        stretch, entry = self._stretch, self._entries[self._position]
        held = stretch.held(self._tensors)
        try:
            if entry.func is not None or modes[state.SETTINGS] != self.modes[state.SETTINGS]:
                raise DivergedError(_CHANGED_CALLS)
            if None in map(_NUMBER, held):
                raise DivergedError("it keeps other tensors from step to step")
            if stretch.edited and stretch.shares(self._tensors) != stretch.sharing:
                raise DivergedError("its inputs share memory in other ways from step to step")
            self._prepare(entry, stretch.is_checked and not entry.moment.has_guards)
            for action in entry.moment.actions:
                action(self._table, modes)
        except Exception as error:
            problem = str(error)
        else:
            values = [*map(self._table.__getitem__, map(_NUMBER, held))]
            if stretch.is_checked:
                self._hand_out(held, values, stretch.program.unused)
            else:
                self._hand_out(held, self._check(held, values))
            if self.is_on_tape:
                self._next_stretch()
            return
        self._diverge(problem)

    def _check(self, held: list[Slot], values: list[Tensor]) -> list[Tensor]:
        """The eager results, with which those of a first replay are compared."""
        edited = [self._tensors[slot.place].data for slot in self._stretch.edited]
        left = [tensor.clone() for tensor in edited]
        expected = self._make_for_real(held)
        with contextlib.suppress(torch.OutOfMemoryError):
            self._stretch.is_checked = agree([*values, *left], [*expected, *edited])
        if not self._stretch.is_checked:
            self.is_wrong = True
            self._stop("its first replay differed from the eager pass")
        return expected

    def _hand_out(
        self, held: list[Slot], values: list[Tensor], unused: Container[Any] = ()
    ) -> None:
        for slot, value in zip(held, values, strict=True):
            fill(self._tensors[slot.place], value, slot.number in unused)
            self._stretch.renew(slot)
        self._stretch.owner.session = None

    def _stop(self, problem: str) -> None:
        self.is_on_tape, self.problem, self._stretch.owner.session = False, problem, None

    def _diverge(self, problem: str) -> None:
        held = self._stretch.held(self._tensors)
        self.is_on_tape, self.problem = False, problem
        try:
            self._hand_out(held, self._make_for_real(held))
        except BaseException:
            for slot in held:
                self._stretch.renew(slot)
            raise
        finally:
            self._stretch.owner.session, self._tensors = None, []
        if state.modes(self.probes)[state.STREAM] != self.modes[state.STREAM]:
            torch.cuda.synchronize()  # the program's other stream has not waited for this work

    def _make_for_real(self, held: list[Slot]) -> list[Tensor]:
        externals: dict[Any, Any] = {
            s: self._tensors[s.place] for s in self._stretch.slots if s.describe
        }
        entries = self._entries[: self._position]
        # The rest of the table goes first, as the calls need its memory.
        kept = (item for entry in entries for item in leaves(entry.shortcut or ()))
        externals |= {item: self._table[item.number] for item in kept if type(item) is Value}
        self._table = []
        return remake(self, entries, externals, self._undo, held)

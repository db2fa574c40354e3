"""The program's calls as they were recorded, and the patterns that later ones must match."""

import dataclasses
import operator
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._native import torch_internals
from ..._sparse import cache
from ..._sparse.entries import packed_copy
from ..calls import Call
from ..lazy import Lazy, real
from . import state
from .program import Moment, Program

LITERALS = (
    type(None), bool, int, float, complex, str, type(...), range, np.generic,
    torch.Size, torch.dtype, torch.device, torch.layout, torch.memory_format,
)  # fmt: skip


@dataclasses.dataclass(eq=False)
class Slot:
    """A tensor or a layer in the program's calls. ``place`` is in a replay's list of them."""

    place: int
    number: Any = None  # in the program's table, if it is there
    # Of an external, which the program did not get from this stretch: all but its contents.
    describe: Any = None
    description: Any = None
    # Of a layer or a hypergraph: the slots of the tensors that it holds.
    is_layer: bool = False
    parts: list["Slot"] = dataclasses.field(default_factory=list)
    # Of a tensor that must stay as it is: a private copy, and the latest one that equalled it.
    copies: list[Tensor] | None = None
    is_packed: bool = False
    latest: Callable[[], Tensor | None] = lambda: None
    # Of any other whose memory NumPy shares: a copy of what a call has last read.
    snapshot: list[Tensor] = dataclasses.field(default_factory=list)
    # Of a result: its shape, dtype and device.
    like: tuple[Any, ...] = ()

    def keep_copy(self, tensor: Tensor) -> int:
        packed, self.latest = packed_copy(tensor), weakref.ref(tensor)
        self.copies = [*map(cache.private_copy, words(tensor))] if packed is None else [packed]
        self.is_packed = packed is not None
        return sum(copy.nbytes for copy in self.copies)

    def compared(self, tensor: Tensor) -> list[Tensor]:
        """What is compared with the copies."""
        return [tensor] if self.is_packed else words(tensor)

    def snapshot_of(self, tensor: Tensor) -> list[Tensor]:
        """All the calls that read the same contents share one copy."""
        given = words(tensor)
        if not (self.snapshot and cache.same(given, self.snapshot)):
            self.snapshot = [a.detach().clone(memory_format=torch.contiguous_format) for a in given]
        return self.snapshot


def words(tensor: Tensor) -> list[Tensor]:
    """Its contents in elements of four or eight bytes, which is what the comparisons take."""
    found = [*torch_internals.arrays(tensor)]
    for place, array in enumerate(found):
        if array.element_size() < 4:
            found[place] = array.float() if array.is_floating_point() else array.int()
    return found


@dataclasses.dataclass
class Group:
    """A tuple, a list or a slice, whose items come later in the pattern."""

    kind: type
    size: int


@dataclasses.dataclass
class Results:
    """A sequence of tensors, some of which may be None."""

    kind: type
    slots: tuple[Slot | None, ...]


class Numbers:
    """An array, or a long list of numbers."""

    def __init__(self, items: Any) -> None:
        self.items = items.copy()

    def matches(self, other: Any) -> bool:
        mine = self.items
        if type(other) is not type(mine):
            return False
        if type(mine) is np.ndarray:
            return bool(other.dtype == mine.dtype and np.array_equal(other, mine))
        return len(other) == len(mine) and (
            all(map(operator.is_, other, mine))
            or ([*map(type, other)] == [*map(type, mine)] and other == mine)
        )


@dataclasses.dataclass(eq=False)
class Entry:
    """One of the program's calls."""

    func: Any
    modes: state.Modes
    # Its arguments, then its keywords and their values, then what each Group holds.
    pattern: list[Any]
    call: Call  # the same with their nesting, to make it again
    # What it gave: a Slot, a sequence of them, or a plain value.
    answer: Any = None
    moment: Moment = dataclasses.field(default_factory=Moment)
    notes: list[tuple[str, str | None]] = dataclasses.field(default_factory=list)  # for profiles
    is_read: bool = False  # whether the answer comes from the contents of constants
    # The externals that it uses, which NumPy may have edited since the call before.
    shared: list[Slot] = dataclasses.field(default_factory=list)
    # Those of them that a guard compares with the entries of a matrix, which serve as their copy.
    guarded: dict[Slot, cache.CacheEntry] = dataclasses.field(default_factory=dict)
    # What gives its result again without reading them, with Values in the place of tensors.
    shortcut: Call | None = None


class Placeholder:
    """What a lazy tensor that stands for a result of the tape has in the place of a node."""

    def __init__(self, slot: Slot, owner: Any) -> None:
        self.slot, self.owner = slot, owner
        self.hidden: Any = None  # while recording: what the session has given for the call
        self.value: Tensor | None = None

    def force(self) -> Tensor:
        if self.value is None and (session := self.owner()) is not None:
            session.settle()
        if self.value is None:
            raise RuntimeError("this tensor has no value, as the call that made it has failed")
        return self.value

    def store(self) -> None:
        """A module is about to keep it. A replay finds that out when the stretch ends."""
        if self.hidden is not None:
            self.owner().make_real(self.hidden)

    def tensor(self) -> Tensor:
        tensor: Any = torch_internals.hollow(Lazy, *self.slot.like, resolve=real)  # type: ignore[misc]
        tensor._rhgnn_node = self
        return tensor


class Stretch:
    """Calls between two points at which every tensor that the program holds is real."""

    def __init__(
        self, before: list[Any], entries: list[Entry], slots: list[Slot], program: Program
    ) -> None:
        self.before = before  # the functions that are called for real since the last stretch
        self.entries = [
            *entries,
            Entry(None, (), [], Call(list, (), {}), None, program.moments[-1]),
        ]
        self.slots, self.program = slots, program
        self.on_device = [s for s in slots if s.copies and not s.copies[0].is_cpu]
        self.edited = [s for s in slots if s.number in {v.number for v in program.edited}]
        self.sharing: list[bool] = []  # of each edited external with each external
        self.is_checked = False
        # A placeholder that the program has let go of serves again in the next replay.
        self.owner = Owner()
        self.results = [slot for slot in slots if slot.like]
        self.tensors: list[Any] = [None] * len(slots)
        for slot in self.results:
            self.renew(slot)
        self.places = [slot.place for slot in self.results]

    def renew(self, slot: Slot) -> None:
        self.tensors[slot.place] = Placeholder(slot, self.owner).tensor()

    def held(self, tensors: list[Any]) -> list[Slot]:
        """The results that anything refers to but this stretch and the replay's list."""
        mine = [object(), *map(tensors.__getitem__, self.places)]
        idle, *counts = map(sys.getrefcount, mine)
        weak, sizes = map(weakref.getweakrefcount, mine[1:]), map(len, map(vars, mine[1:]))
        found = []
        for slot, count, watchers, size in zip(self.results, counts, weak, sizes, strict=True):
            if count > idle + 2:
                found.append(slot)
            elif watchers or size > 1:
                self.renew(slot)
        return found

    def shares(self, tensors: list[Any]) -> list[bool]:
        """The order of reads and edits was chosen for externals that overlap as these do."""
        externals = [tensors[s.place] for s in self.slots if s.describe and s.number is not None]
        storages = [torch_internals.storages(tensor)[-1] for tensor in externals]
        mine = [tensors[slot.place].untyped_storage() for slot in self.edited]
        return [storage is other for storage in mine for other in storages]


class Owner:
    """Calling it gives the session that is using a stretch."""

    session: Any = None

    def __call__(self) -> Any:
        return self.session


@dataclasses.dataclass
class Tape:
    stretches: list[Stretch]
    nbytes: int
    # What the session that recorded it found.
    has_captured: bool = False
    has_paid: bool = False

    def why_not(self) -> str | None:
        """Why playing it would cost more than it saves, if it would."""
        segments = [segment for each in self.stretches for segment in each.program.segments]
        if not segments:
            return None if self.stretches and self.has_captured else "nothing in it would gain"
        graphed = sum(segment.launches for segment in segments if segment.problem is None)
        calls = sum(len(each.before) + len(each.entries) - 1 for each in self.stretches)
        # What the host still does one by one. A graph with its copies counts as one.
        rest = sum(len(each.before) + each.program.eager_steps for each in self.stretches)
        rest += sum(segment.launches if segment.problem else 1 for segment in segments)
        if self.has_paid or (graphed and 3 * rest <= calls + graphed):
            return None
        problems = (segment.problem for segment in segments if segment.problem)
        return next(problems, "too few of its calls can be in a CUDA graph")

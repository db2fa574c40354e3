"""Undoes what a stretch has changed, and makes its calls for real."""

from typing import Any

import torch
from torch import Tensor

from ..._sparse import cache
from ..calls import mapped
from ..lazy import real
from ..session import Session
from . import state
from .layers import as_described
from .tape import Entry, Numbers, Results, Slot, words
from .taped import Taped

# The place of an entry, then a generator, a layer's dict or a tensor, and its state at that entry.
# The place is EDITED for a tensor that the stretch itself writes to.
Undo = list[tuple[int, Any, Any]]
EDITED = -1


def remake(
    session: Taped, entries: list[Entry], externals: dict[Slot, Any], undo: Undo, held: list[Slot]
) -> list[Tensor]:
    """The values of the held results. Each call is made in the state that it was first made in."""
    last_use = {
        slot: place
        for place, entry in enumerate(entries)
        for slot in (*_slots(entry.answer), *entry.pattern)
        if type(slot) is Slot
    }
    # What the program has since done to its generators, arrays and layers holds afterwards.
    now = {id(owner): (owner, _state_of(owner)) for place, owner, _ in undo if place != EDITED}
    now |= {id(owner): (owner, old) for place, owner, old in undo if place == len(entries)}
    made = externals.copy()
    _restore_at(EDITED, undo)
    try:
        for place, entry in enumerate(entries):
            _restore_at(place, undo)
            _make(session, entry, made)
            for slot in [s for s in made if last_use.get(s) == place and s not in held]:
                del made[slot]  # or else capture would have to compute it
        Session.settle(session)
    finally:
        for owner, old in now.values():
            _restore(owner, old)
    # Each placeholder takes its value's Python object over, so nothing else may have that.
    taken, values = {*map(id, externals.values())}, [real(made[slot]) for slot in held]
    for place, value in enumerate(values):
        if id(value) in taken:
            with torch.set_grad_enabled(value.requires_grad):
                values[place] = value.clone() if value.is_sparse else value[...]
        taken.add(id(value))
    return values


def _make(session: Taped, entry: Entry, made: dict[Slot, Any]) -> None:
    def argument(item: Any) -> Any:
        if type(item) is not Slot:
            return item.items if type(item) is Numbers else item
        return as_described(made[item], item.description) if item.is_layer else made[item]

    if (slots := _slots(entry.answer)) or entry.answer is None:
        with state.under(entry.modes):
            result = session.perform(entry.func, *mapped(argument, entry.call[1:]))
        if slots:
            made.update(zip(slots, [result] if isinstance(result, Tensor) else result, strict=True))


def _slots(answer: Any) -> Any:
    return [answer] if type(answer) is Slot else answer.slots if type(answer) is Results else ()


def _state_of(owner: Any) -> Any:
    if isinstance(owner, dict):
        return owner.copy()
    return owner.clone() if isinstance(owner, Tensor) else state.state_of(owner)


def _restore_at(place: int, undo: Undo) -> None:
    for at, owner, old in reversed(undo):
        if at == place:
            _restore(owner, old)


def _restore(owner: Any, old: Any) -> None:
    """An array that is as it was is left alone, as its memory may be read-only."""
    if isinstance(owner, dict):
        for name in owner.keys() - old.keys():
            del owner[name]
        owner.update(old)
    elif not isinstance(owner, Tensor):
        state.restore(owner, old)
    elif not owner.is_cpu or not cache.same(words(owner), [*map(Tensor.contiguous, words(old))]):
        owner.copy_(old)

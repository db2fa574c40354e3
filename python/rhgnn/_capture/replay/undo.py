"""Undoes what a stretch has changed, and makes its calls for real."""

import contextlib
from typing import Any

import torch
from torch import Tensor

from ..._native import cuda_graphs, torch_internals
from ..calls import Call, mapped
from ..lazy import real
from ..session import Session
from . import state
from .layers import as_described
from .shared import as_it_was
from .tape import Entry, Numbers, Results, Slot
from .taped import Taped
from .trace import Value

# The place of an entry, then a generator, a layer's dict or a tensor, and its state at that entry.
# The place is EDITED for a tensor that the stretch itself writes to. NumPy shares any other.
Undo = list[tuple[int, Any, Any]]
EDITED = -1


def remake(
    session: Taped, entries: list[Entry], externals: dict[Any, Any], undo: Undo, held: list[Slot]
) -> list[Tensor]:
    """The values of the held results. Each call is made in the state that it was first made in.

    ``externals`` has the tensors of their Slots, and those of the Values that shortcuts need.
    """
    last_use = {
        slot: place
        for place, entry in enumerate(entries)
        for slot in (*_slots(entry.answer), *entry.pattern)
        if type(slot) is Slot
    }
    # What the program has since done to its generators and layers holds afterwards.
    states = [each for each in undo if not isinstance(each[1], Tensor)]
    now = {id(owner): (owner, _state_of(owner)) for _, owner, _ in states}
    now |= {id(owner): (owner, old) for place, owner, old in states if place == len(entries)}
    made = externals.copy()
    for at, tensor, old in reversed(undo):
        if at == EDITED:
            torch_internals.overwrite(tensor, old)
    try:
        for place, entry in enumerate(entries):
            with contextlib.ExitStack() as stack:
                for _, owner, old in reversed([each for each in undo if each[0] == place]):
                    if isinstance(owner, Tensor):
                        stack.enter_context(as_it_was(owner, old))
                    else:
                        _restore(owner, old)
                _make(session, entry, made)
            for slot in [s for s in made if last_use.get(s) == place and s not in held]:
                del made[slot]  # or else capture would have to compute it
        Session.settle(session)
    finally:
        for owner, old in now.values():
            _restore(owner, old)
    # Each placeholder takes its value's Python object over, so nothing else may have that.
    taken = {id(tensor) for slot, tensor in externals.items() if type(slot) is Slot}
    values = [real(made[slot]) for slot in held]
    for place, value in enumerate(values):
        if id(value) in taken:
            with torch.set_grad_enabled(value.requires_grad):
                values[place] = value.clone() if value.is_sparse else value[...]
        taken.add(id(value))
    return values


def _make(session: Taped, entry: Entry, made: dict[Any, Any]) -> None:
    def argument(item: Any) -> Any:
        if type(item) is Value:
            return made[item]
        if type(item) is not Slot:
            return item.items if type(item) is Numbers else item
        return as_described(made[item], item.description) if item.is_layer else made[item]

    def perform(func: Any, args: Any, kwargs: Any) -> Any:
        args = tuple(perform(*arg) if type(arg) is Call else arg for arg in args)
        return session.perform(func, args, kwargs)

    if (slots := _slots(entry.answer)) or entry.answer is None:
        # A shortcut's operands have had autocast's casts.
        casts = torch_internals.without_any_autocast if entry.shortcut else contextlib.nullcontext
        with state.under(entry.modes), casts():
            result = perform(*mapped(argument, entry.shortcut or entry.call))
        if slots:
            made.update(zip(slots, [result] if isinstance(result, Tensor) else result, strict=True))


def _slots(answer: Any) -> Any:
    return [answer] if type(answer) is Slot else answer.slots if type(answer) is Results else ()


def _state_of(owner: Any) -> Any:
    return owner.copy() if isinstance(owner, dict) else cuda_graphs.state_of(owner)


def _restore(owner: Any, old: Any) -> None:
    if isinstance(owner, dict):
        for name in owner.keys() - old.keys():
            del owner[name]
        owner.update(old)
    else:
        cuda_graphs.restore(owner, old)

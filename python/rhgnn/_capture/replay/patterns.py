"""Writes a call's arguments down as the pattern that a later call must match."""

from typing import Any

import numpy as np
from torch import Tensor

from ..._native import torch_internals
from ..calls import Call
from ..lazy import Lazy
from ..rules import spellings
from ..session import WHOLE, is_plain
from . import layers, state
from .tape import LITERALS, Entry, Group, Numbers, Placeholder, Slot
from .trace import Tracer, Value

# They copy an array. Others may return its very memory.
_TAKING_ARRAYS = frozenset(spellings("__getitem__", "__setitem__", "tensor", "new_tensor"))
_LONG_LIST = 16


class _UnrecordableError(Exception):
    pass


class Patterns:
    """The slots of one stretch. ``varying`` has the places of externals that are no constants."""

    def __init__(self, trace: Tracer, varying: set[int]) -> None:
        self._trace, self._varying = trace, varying
        self.slots: list[Slot] = []
        self.externals: dict[Slot, Any] = {}
        self.values: dict[Slot, Value] = {}  # of those that are tensors
        self.by_id: dict[int, Slot] = {}

    def entry(self, func: Any, modes: state.Modes, args: Any, kwargs: Any) -> Entry | None:
        """None if an argument cannot be compared."""
        count, pattern, flat = len(self.slots), list[Any](), [*args, *kwargs, *kwargs.values()]
        try:
            for item in flat:
                pattern.append(wanted := self._wanted(func, item))
                if type(wanted) is Group:
                    flat += (item.start, item.stop, item.step) if type(item) is slice else item
        except _UnrecordableError:
            self.forget(count)
            return None
        by_id = dict(zip(map(id, flat), pattern, strict=True))
        return Entry(func, modes, pattern, Call(func, *_template((args, kwargs), by_id)))

    def _wanted(self, func: Any, item: Any) -> Any:
        kind, is_method = type(item), func in WHOLE and callable(item)
        if isinstance(item, LITERALS) or (is_method and not layers.is_describable(item)):
            return item
        if kind is np.ndarray and func in _TAKING_ARRAYS and item.dtype != object:
            return Numbers(item)
        if kind is list and len(item) > _LONG_LIST and {*map(type, item)} <= {int, bool}:
            return Numbers(item)
        if kind in (tuple, list):
            return Group(kind, len(item))
        if kind is slice:
            if all(isinstance(part, LITERALS) for part in (item.start, item.stop, item.step)):
                return Group(slice, 3)
        elif (placeholder := placeholder_of(item)) and placeholder.slot in self.slots:
            return placeholder.slot
        return self._external(func, item)

    def _external(self, func: Any, item: Any) -> Slot:
        if (slot := self.by_id.get(id(item))) is not None:
            if slot.is_layer and not self.is_unchanged(slot):
                raise _UnrecordableError
            return slot
        slot, parts = Slot(len(self.slots)), list[Tensor]()
        if type(item) is not Lazy and is_plain(item) and not item.is_complex():
            slot.describe = torch_internals.describe_tensor
            slot.description = slot.describe(item)
            value = self.values[slot] = self._trace.external(item, slot.place in self._varying)
            slot.number, value.is_shared = value.number, slot.description[-1]
        elif func in WHOLE and (description := layers.describe(item)) is not None:
            slot.is_layer, slot.describe = True, layers.describe
            slot.description, parts, _ = description
        else:
            raise _UnrecordableError
        self.slots.append(slot)
        self.externals[slot], self.by_id[id(item)] = item, slot
        slot.parts = [self._external(func, part) for part in parts]
        return slot

    def result(self, like: Any) -> Slot:
        self.slots.append(Slot(len(self.slots), like=(like.shape, like.dtype, like.device)))
        return self.slots[-1]

    def forget(self, count: int) -> None:
        """Drops the latest externals, which only a call that stays off the tape has named."""
        for slot in self.slots[count:]:
            del self.by_id[id(self.externals.pop(slot))]
            if value := self.values.pop(slot, None):
                value.is_varying = True
        del self.slots[count:]

    def is_unchanged(self, slot: Slot) -> bool:
        """Whether a layer or a hypergraph is as it was at its first use."""
        facts, parts, _ = layers.describe(self.externals[slot]) or (None, (), ())
        return facts == slot.description and [*map(self.by_id.get, map(id, parts))] == slot.parts


def placeholder_of(item: Any) -> Placeholder | None:
    node = vars(item).get("_rhgnn_node") if type(item) is Lazy else None
    return node if type(node) is Placeholder else None


def _template(tree: Any, by_id: dict[int, Any]) -> Any:
    """The arguments with Slots, and with no list that the program can edit."""
    wanted = by_id.get(id(tree))
    if type(wanted) is Numbers or type(wanted) is Slot:
        return wanted
    if type(tree) is dict:
        return {name: _template(item, by_id) for name, item in tree.items()}
    return type(tree)(_template(i, by_id) for i in tree) if type(tree) in (tuple, list) else tree

"""The one cache of what has been derived from users' tensors.

An entry is used only after the tensors have been compared with its private copies, on every device.
Torch's count of edits misses those made through ``.data``, NumPy, an alias or a fused optimiser.

An entry is noted on its tensors' storages, and so goes when they do. The latest few stay longer,
for code that makes an equal tensor anew for every call. Nothing here is changed during a
search, so threads and forks need no lock: at worst, something is built twice.
"""

import bisect
import itertools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._native import streams, tracing
from .._native.library import library
from .._native.torch_internals import assert_on_device, unwrapped
from .._native.usage import Usage


class Bound(NamedTuple):
    """There is always room for so many of the largest entry, as one step may need them all."""

    entries: int
    nbytes: int
    largest: int

    def fitting(self, latest: list["CacheEntry"]) -> list["CacheEntry"]:
        sizes = [entry.nbytes for entry in latest[: self.entries]]
        room = max(self.nbytes, self.largest * max(sizes))
        return latest[: bisect.bisect(list(itertools.accumulate(sizes)), room)]


# The bound on all entries, and within it on those that may outlive their tensors.
ALL, RECENT = Bound(1 << 16, 4 << 30, 16), Bound(32, 256 << 20, 6)
# Entries with one key are compared in turn, so few of them are kept without their tensors.
RECENT_PER_KEY, _PER_STORAGE = 6, 16
# Off the CPU, each entry that is tried costs a launch for each tensor.
_DEVICE_CANDIDATES = 8
# An index that comes again only after so many others counts as new, as in an epoch's mini-batches.
_MOST_USAGES = 256

Tensors = Sequence[Tensor]


class CacheEntry:
    """A value, and private copies of the tensors that it was derived from."""

    def __init__(self, key: Any, value: Any, nbytes: int, copies: Tensors) -> None:
        self.key, self.value, self.nbytes, self.copies = key, value, nbytes, copies
        self.used = next(_clock)
        self.on_device = [streams.Kept(copy) for copy in copies if not copy.is_cpu]
        # What a back end has prepared from it, which must go with it.
        self.prepared: Any = None
        # The notes that hold it, so that it can be taken out of them.
        self.holders: set[weakref.ref[_Notes]] = set()

    def ready_copies(self) -> Tensors:
        """The copies, for the current stream to read."""
        return [kept.ready() for kept in self.on_device] or self.copies


class _Notes:
    """The entries that one storage keeps alive."""

    def __init__(self) -> None:
        # The latest entry of each view under each key, and the entries that it is the anchor of.
        self.by_view: dict[Any, CacheEntry] = {}
        self.anchored: list[CacheEntry] = []


_clock, _last_use, _nbytes = itertools.count(), *map(operator.attrgetter, ("used", "nbytes"))
_entries: set[weakref.ref[CacheEntry]] = set()
_additions = itertools.count()
_recent: list[CacheEntry] = []
_NO_NOTES = _Notes()
_usages: dict[Any, Usage] = {}
# Which of some lists of copies first equals the tensors, on a device. `_ops` has the kernel.
first_equal_on_device: Any = None


def same(given: Tensors, kept: Tensors) -> bool:
    """Whether tensors hold the ids, or the very bits, of their private copies."""
    if given and not given[0].is_cpu:
        return first_equal_on_device(given, [kept]) is not None
    go, threads = library(), torch.get_num_threads()
    for tensor, copy in zip(given, kept, strict=True):
        is_vector = tensor.dim() == 1
        tensor = tensor if is_vector else tensor.contiguous()
        if not go.ask(
            "same", threads, copy.numel(), tensor.data_ptr(), tensor.element_size(),
            tensor.stride(0) if is_vector else 1, copy.data_ptr(), copy.element_size(),
        ):  # fmt: skip
            return False
    return True


def private_copy(tensor: Tensor) -> Tensor:
    """Ids become int32. A copy in which one has overflowed never equals its tensor."""
    dtype = tensor.dtype if tensor.is_floating_point() else torch.int32
    with torch.inference_mode(False):
        return torch.empty(tensor.shape, dtype=dtype, device=tensor.device).copy_(tensor.detach())


def _described(key: Any, tensors: Tensors) -> tuple[list[Tensor], tuple[Any, ...] | None]:
    """The plain tensors and their whole key, which is None inside a CUDA graph."""
    plain, parts = [], [key]
    for tensor in tensors:
        plain.append(tensor if type(tensor) is Tensor else unwrapped(tensor))
        parts += tensor.shape, tensor.device, tensor.is_floating_point() and tensor.dtype
        if not tensor.is_cpu and streams.is_capturing(tensor.device):
            return [*tensors], None
    return plain, tuple(parts)


@tracing.whole
def find(
    key: Any, tensors: Tensors, anchor: Tensor | None = None,
    matches: Callable[..., bool] | None = None,
) -> CacheEntry | None:  # fmt: skip
    """The entry with this key whose tensors held what these do.

    With an ``anchor``, only the entries that were added with it are searched. Where the private
    copy is compressed, ``matches(value, *tensors)`` takes the place of ``same``.
    """
    tensors, key = _described(key, tensors)
    holder = tensors[-1] if anchor is None else anchor
    notes = getattr(holder.untyped_storage(), "_rhgnn_notes", _NO_NOTES)
    if anchor is None:
        likely = notes.by_view.get((key, holder.storage_offset(), holder.stride()))
        if likely and _first_match([likely], tensors, matches):
            return likely
        nearby = {*_recent, *notes.by_view.values()}
        others = [entry for entry in nearby if entry.key == key and entry is not likely]
    else:
        others = [entry for entry in notes.anchored if entry.key == key]
    others.sort(key=_last_use, reverse=True)
    entry = _first_match(others, tensors, matches) if others else None
    if entry and anchor is None:
        _note(entry, tensors)
    return entry


def assumed(key: Any, tensors: Tensors, anchor: Tensor) -> CacheEntry | None:
    """``find`` for a CUDA graph: the latest entry, which each replay checks on the device."""
    anchored = getattr(anchor.untyped_storage(), "_rhgnn_notes", _NO_NOTES).anchored
    shapes = [tensor.shape for tensor in tensors]
    for entry in sorted(anchored, key=_last_use, reverse=True):
        if entry.key[0] == key and [copy.shape for copy in entry.copies] == shapes:
            for tensor, copy in zip(tensors, entry.ready_copies(), strict=True):
                assert_on_device((tensor == copy).all(), "a tensor was edited after its capture")
            return entry
    return None


def _first_match(entries: list[CacheEntry], tensors: Tensors, matches: Any) -> CacheEntry | None:
    if matches is None and entries[0].on_device:
        copies = [entry.ready_copies() for entry in entries[:_DEVICE_CANDIDATES]]
        if (place := first_equal_on_device(tensors, copies)) is None:
            return None
        entries[place].used = next(_clock)
        return entries[place]
    for entry in entries:
        if matches(entry.value, *tensors) if matches else same(tensors, entry.copies):
            entry.used = next(_clock)
            return entry
    return None


def add(
    key: Any, tensors: Tensors, value: Any, nbytes: int, anchor: Tensor | None = None,
    copies: Tensors | None = None,
) -> CacheEntry:  # fmt: skip
    """Keeps a value of roughly so many bytes, which may not refer to the tensors or the anchor.

    It lives as long as the anchor, if there is one. ``copies`` are private ones that exist already.
    """
    tracing.unsteady(*tensors)
    tensors, key = _described(key, tensors)
    if key is None:
        return CacheEntry(key, value, nbytes, ())
    copies = [*map(private_copy, tensors)] if copies is None else copies
    new = CacheEntry(key, value, nbytes, copies)
    if anchor is None:
        _note(new, tensors)
    else:
        notes = _notes_holding(anchor, new)
        notes.anchored = _latest(new, notes.anchored)[:_PER_STORAGE]
    _entries.add(weakref.ref(new, _entries.discard))
    # Among many entries, a small one changes the total too little to add it up every time.
    if next(_additions) % (len(_entries) // 256 + 1) == 0 or nbytes > ALL.nbytes // 256:
        live = _live()
        if len(live) > ALL.entries or sum(map(_nbytes, live)) > ALL.nbytes:
            live.sort(key=_last_use, reverse=True)
            drop(live[len(ALL.fitting(live)) :])
    return new


def get_or_build(
    key: Any, tensors: Tensors, build: Callable[..., Any], nbytes: int, anchor: Tensor | None = None
) -> CacheEntry:
    """``find``, or else ``add`` of what ``build`` makes from private copies of the tensors."""
    if (entry := find(key, tensors, anchor)) is None:
        copies = [*map(private_copy, tensors)]
        with torch.inference_mode(False):
            entry = add(key, tensors, build(*copies), nbytes, anchor, copies)
    return entry


def _notes_holding(tensor: Tensor, entry: CacheEntry) -> _Notes:
    noted = vars(tensor.untyped_storage())
    notes = noted.get("_rhgnn_notes") or noted.setdefault("_rhgnn_notes", _Notes())
    entry.holders.add(weakref.ref(notes, entry.holders.discard))
    return notes


def _note(entry: CacheEntry, tensors: Tensors) -> None:
    """A view's entry replaces the one for what it held before."""
    global _recent
    for tensor in tensors:
        notes = _notes_holding(tensor, entry)
        by_view = {**notes.by_view, (entry.key, tensor.storage_offset(), tensor.stride()): entry}
        if len(by_view) > _PER_STORAGE:
            del by_view[min(by_view, key=lambda view: by_view[view].used)]
        notes.by_view = by_view
    if entry not in _recent:
        _recent = RECENT.fitting(_latest(entry, _recent))


def _latest(entry: CacheEntry, others: list[CacheEntry]) -> list[CacheEntry]:
    """A new entry and then the others by their last use, with only the latest few of its key."""
    others = sorted(others, key=_last_use, reverse=True)
    surplus = [other for other in others if other.key == entry.key][RECENT_PER_KEY - 1 :]
    return [entry, *[other for other in others if other not in surplus]]


def drop(dropped: list[CacheEntry]) -> None:
    """A call that is using one of these entries keeps it whole."""
    global _recent
    gone = set(dropped)
    _entries.difference_update([*map(weakref.ref, gone)])
    _recent = [entry for entry in _recent if entry not in gone]
    for notes in {held for entry in gone for ref in [*entry.holders] if (held := ref())}:
        notes.by_view = {view: e for view, e in notes.by_view.items() if e not in gone}
        notes.anchored = [entry for entry in notes.anchored if entry not in gone]


@tracing.untraced
def sample_of(index: Tensor) -> tuple[int, ...]:
    """A key that tells most indices apart. It may steer only the speed."""
    return (count := index.shape[0]), *unwrapped(index[:: count // 16 + 1].cpu()).tolist()


def usage_of(*indices: Tensor) -> Usage:
    """How indices with these samples have been used of late."""
    key = tuple(map(sample_of, indices))
    usage = _usages[key] = _usages.pop(key, Usage())
    if len(_usages) > _MOST_USAGES:
        for oldest in [*_usages][: _MOST_USAGES // 4]:
            _usages.pop(oldest, usage)
    return usage


def touch(entry: CacheEntry) -> None:
    entry.used = next(_clock)


def _live() -> list[CacheEntry]:
    return [entry for ref in [*_entries] if (entry := ref())]


def clear() -> None:
    drop(_live())
    _usages.clear()

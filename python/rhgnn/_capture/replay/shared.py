"""Memory that NumPy shares, which may be edited between any two of the program's calls.

A call that is made again after a divergence must give what it gave at first. So a replay either
keeps what the call has computed from such memory, or has a private copy of what it has read.
"""

import collections
import contextlib
import ctypes
import functools
import socket
import zlib
from collections.abc import Iterator
from inspect import isroutine
from typing import Any

import torch
from torch import Tensor

from ..._native.torch_internals import arrays, overwrite, share_memory
from ..._sparse import cache
from ..calls import Call, leaves, mapped
from ..lazy import Lazy, Node, node_of
from ..session import Session
from .folding import is_view
from .patterns import Patterns
from .tape import LITERALS, Entry, Slot, words
from .trace import Step, Tracer, Value

# Replaying a call saves about as long as comparing so many bytes takes.
_BYTES_PER_CALL = 1 << 19
# A weight comes through so few calls, as in `(w * mask).t()`. Activations are too large to keep.
_MOST_ANCESTORS = 4


class SharedReads:
    """What the calls of a stretch that is being recorded read of such memory."""

    def __init__(self, trace: Tracer, patterns: Patterns) -> None:
        self._trace, self._patterns = trace, patterns
        self._reads: dict[Entry, list[Slot]] = {}
        self._digests = collections.defaultdict[Slot, set[Any]](set)
        # The earlier results that each call's gradient passes through, if all of them can be kept.
        self._ancestors: dict[Entry, dict[Entry, Value]] = {}
        self._makers: dict[Any, Entry] = {}

    def note(self, entry: Entry, call: Call, steps: list[Step], result: Any) -> None:
        """The program's call has just been made, in these steps."""
        name = getattr(call.func, "__name__", "")
        entry.shared = read = self._slots_of(call[1:])
        if type(result) is not Lazy and not entry.is_read and all(map(is_view, steps)):
            read = []
        elif name.startswith("new_") or name.endswith("_like"):
            read = self._slots_of((call.args[1:], call.kwargs))
        elif name in ("to", "type_as"):
            read = self._slots_of(call.args[:1])
        self._reads[entry] = read
        for slot in read:
            value, tensor = self._patterns.values[slot], self._patterns.externals[slot]
            if not value.varies():
                self._digests[slot].add(_digest(tensor))
            for step in steps:
                if _guards(step, value, tensor.dtype):
                    entry.guarded[slot] = step.results[0]
        if not isinstance(result, Tensor) or any(step.written for step in steps):
            return
        if (ancestors := self._ancestors_of(call)) is not None:
            self._ancestors[entry] = ancestors
            entry.shortcut = self._shortcut(call, steps, result) if read else None
            if type(result) is not Lazy and result.is_cpu:
                self._makers.setdefault(self._trace.known(result), entry)

    def _ancestors_of(self, call: Call) -> dict[Entry, Value] | None:
        """A kept result's gradient would go round any of them that was made again."""
        found: dict[Entry, Value] = {}
        for item in call.operands():
            if id(item) in self._patterns.by_id or not (type(item) is Lazy or item.requires_grad):
                continue
            if (value := self._trace.known(item)) is None or value not in self._makers:
                return None
            found |= self._ancestors[self._makers[value]] | {self._makers[value]: value}
        return found if len(found) <= _MOST_ANCESTORS else None

    def _slots_of(self, operands: Any) -> list[Slot]:
        values = (self._trace.known(item) for item in leaves(operands) if isinstance(item, Tensor))
        used = {memory for value in values if value for memory in value.memories}
        return [
            slot for slot, value in self._patterns.values.items()
            if slot.description[-1] and not used.isdisjoint(value.memories)
        ]  # fmt: skip

    def _shortcut(self, call: Call, steps: list[Step], result: Any) -> Call | None:
        """A call on the table's values that gives the same result, whatever NumPy has done."""
        is_lazy = type(result) is Lazy
        if not is_lazy and any(share_memory(result, item) for item in call.operands()):
            return None
        if is_lazy:  # what it has yet to read, its rule has made private
            call = _unfolded(node_of(result).call)
        else:  # A node of autograd must stay that very node. Any other may be the tape's constant.
            call = Call(_itself if result.requires_grad else Tensor.clone, (result,), {})
        named = mapped(lambda item: self._trace.known(item) or item, call)
        # A GPU's other steps are deferred, and so may not have run when the call diverges.
        uploads = {value for step in steps if step.waits for value in step.made}
        for item in leaves(named):
            is_ready = type(item) is Value and (item.device.type == "cpu" or item in uploads)
            if not (is_ready or isinstance(item, LITERALS) or isroutine(item)):
                return None
        return named

    def choose(self, session: Session, compared: set[Value]) -> tuple[list[Value], int]:
        """Leaves each call its shortcut or its copies, whichever take less memory.

        The result is the values that the shortcuts need, and the bytes of the copies.
        """
        values, given = self._patterns.values, self._patterns.externals
        kept, copied = list[Value](), list[Slot]()
        unsafe = {s for s in values if s.description[-1] and is_volatile(session, given[s])}
        for entry, read in self._reads.items():
            volatile = [s for s in unsafe.intersection(read) if values[s] not in compared]
            volatile = [s for s in volatile if s not in entry.guarded]
            needed = [item for item in leaves(entry.shortcut or ()) if type(item) is Value]
            needed += self._ancestors[entry].values() if needed else ()
            size = sum(v.nbytes for v in needed if not all(m.is_external for m in v.memories))
            is_smaller = size <= sum(values[slot].nbytes for slot in volatile)
            is_edited = any(memory.last_write >= 0 for v in needed for memory in v.memories)
            if needed and volatile and is_smaller and not is_edited:
                kept += needed
                for ancestor, value in self._ancestors[entry].items():
                    ancestor.shortcut = Call(_itself, (value,), {})
            else:
                entry.shortcut, copied = None, copied + volatile
        if sum(values[slot].nbytes for slot in copied) > _BYTES_PER_CALL * len(self._reads):
            self._trace.refuse("it would have to copy a large array that NumPy shares")
        return kept, sum(values[slot].nbytes for slot in set(copied))

    def finish(self, compared: set[Value]) -> list[Slot]:
        """Leaves each call what it must compare, and returns the constants that were edited."""
        given = self._patterns.externals
        constants = {slot for slot, value in self._patterns.values.items() if value in compared}
        for entry, read in self._reads.items():
            wanted = constants.union(() if entry.shortcut else read)
            entry.shared = [slot for slot in entry.shared if slot in wanted]
        digested = constants & self._digests.keys()
        return [slot for slot in digested if self._digests[slot] != {_digest(given[slot])}]


def _unfolded(call: Call) -> Call:
    """It shows all of its operands, with a call in the place of each that is still lazy."""
    func, args, kwargs = call
    if isinstance(bound := func, functools.partial):
        func, args, kwargs = bound.func, (*bound.args, *args), bound.keywords | kwargs
    return Call(func, tuple(_unfolded(a.call) if type(a) is Node else a for a in args), kwargs)


def _itself(tensor: Tensor) -> Tensor:
    return tensor


def _guards(step: Step, matrix: Value, dtype: torch.dtype) -> bool:
    """Whether it has compared all of a dense matrix, or of its transpose, with known entries."""
    match step.inputs, step.results:
        case [given], [cache.CacheEntry(key=("dense", *facts))] if dtype in facts:
            is_whole = (given.memories, given.nbytes) == (matrix.memories, matrix.nbytes)
            return is_whole and step.roots == {matrix}
    return False


def is_volatile(session: Session, tensor: Tensor) -> bool:
    return any(map(session.is_volatile, arrays(tensor)))


def _digest(tensor: Tensor) -> tuple[int, ...]:
    """Handing any other array to NumPy would mark it as shared."""
    shared = (array.detach() for array in arrays(tensor) if not array.untyped_storage().resizable())
    # A view as bytes needs a last stride of 1, which a contiguous array of one element may lack.
    flat = (array.contiguous().view(-1).unsqueeze(1).view(torch.uint8) for array in shared)
    return tuple(zlib.crc32(array.numpy()) for array in flat)  # type: ignore[arg-type]


@contextlib.contextmanager
def as_it_was(tensor: Tensor, copies: list[Tensor] | cache.CacheEntry) -> Iterator[None]:
    """Memory that has not been edited is left alone, as it may be read-only."""
    if isinstance(copies, cache.CacheEntry):
        known, shape = copies.value[0], copies.key[1]
        tensor = tensor.as_strided(shape, (shape[1], 1))  # which may be its transpose
        copies = [tensor if known.holds(tensor) else known.as_coo(tensor).to_dense()]
    with contextlib.ExitStack() as stack:
        for array, contents, old in zip(arrays(tensor), words(tensor), copies, strict=True):
            if not cache.same([contents], [old]):
                if array.is_cpu and not _is_writable(array.data_ptr()):
                    raise RuntimeError(
                        "a read-only array changed while the model was running, as when a mapped "
                        "file is rewritten. Pass a copy of it, or accelerate with replay=False."
                    )
                stack.callback(overwrite, array.data, array.data.clone())
                overwrite(array.data, old)
        yield


def _is_writable(address: int) -> bool:
    """Torch does not know. The kernel, asked to put a byte back there, fails without a crash."""
    byte, (sender, receiver) = (ctypes.c_char * 1).from_address(address), socket.socketpair()
    with sender, receiver, contextlib.suppress(OSError):
        return sender.send(byte) == receiver.recv_into(byte)
    return False

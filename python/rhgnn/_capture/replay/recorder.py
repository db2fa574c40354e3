"""Records one forward pass: the program's calls on a tape, and what they lead to in a program.

The program gets placeholders here as it will in a replay, so it makes the same calls in both.
"""

import weakref
from typing import Any

import torch
from torch import Tensor

from ..._native import torch_internals
from .. import writes
from ..calls import Call, leaves, mapped
from ..lazy import Lazy, fill, node_of, real
from ..rules import DESCRIBING, RULES, spellings
from ..session import WHOLE, Habits, Session, is_plain
from . import state
from .folding import fold
from .patterns import Patterns, placeholder_of
from .program import Program
from .shared import SharedReads
from .tape import Entry, Placeholder, Results, Slot, Stretch, Tape
from .taped import Taped
from .trace import CHANGING_STRUCTURE, Step, Tracer, Value

_FACTS = DESCRIBING | {
    *spellings("stride", "is_contiguous", "dense_dim", "sparse_dim", "get_device", "type"),
    *(getattr(Tensor, name).__get__ for name in ("requires_grad", "is_quantized", "is_mkldnn")),
}  # fmt: skip
_READS = frozenset(spellings(
    "item", "tolist", "equal", "allclose", "is_nonzero", "_nnz", "is_coalesced",
    "__int__", "__float__", "__bool__", "__index__",
))  # fmt: skip
_VIEWING = frozenset(getattr(Tensor, name).__get__ for name in ("T", "mT", "H", "mH", "data"))
_HANDING_OUT = writes.EXPOSING | {
    "backward", "grad", "register_hook", "retain_grad", "__set__", "requires_grad_", "detach_",
}  # fmt: skip
_MOST_CALLS = 1 << 13


class Recorder(Taped):
    """``varying`` has the externals that have proved not to be constant, by stretch and place.

    Without ``captures``, it records torch's own calls.
    """

    def __init__(self, habits: Habits, varying: set[tuple[int, int]], captures: bool) -> None:
        super().__init__(habits)
        self.varying, self.tape = varying, Tape([], 0)
        # Whether no plan or cache entry has been made, and whether `varying` has grown.
        self.is_steady, self.has_learned, self._captures = True, False, captures
        self._before: list[Any] = []
        self._kernel_choices = torch_internals.kernel_choices()
        self._notes: list[tuple[str, str | None]] = []
        self._begin()

    def finished_tape(self) -> Tape:
        self.tape.has_captured, self.tape.has_paid = self.has_captured, self.has_paid()
        self.tape.has_captured &= self.saved >= 0
        return self.tape

    def captured(self, func: Any, args: Any, kwargs: dict[str, Any], has_lazy: bool) -> Any:
        return super().captured(func, args, kwargs, has_lazy) if self._captures else None

    def report(self, operation: str, reason: str | None) -> None:
        self._notes.append((operation, reason))
        super().report(operation, reason)

    def _begin(self) -> None:
        self._trace, self._entries = Tracer(self.probes), list[Entry]()
        varying = {place for index, place in self.varying if index == len(self.tape.stretches)}
        self._patterns = Patterns(self._trace, varying)
        self._shared = SharedReads(self._trace, self._patterns)
        self._placeholders: dict[int, weakref.ref[Tensor]] = {}  # by the ids of what they hide
        self._notes = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._is_retired or self.is_busy or not self.is_on_tape:
            return self.off_tape(func, types, args, kwargs)
        if func in torch_internals.MODE_CALLS or (func in DESCRIBING and Lazy not in types):
            return func(*args, **kwargs)
        self.is_busy = True
        try:
            modes = state.modes(self.probes)
            settings = modes[state.SETTINGS], torch_internals.kernel_choices()
            if settings != (self.modes[state.SETTINGS], self._kernel_choices):
                self._trace.refuse("it changes the stream, or one of torch's settings")
            elif (entry := self._entry_for(func, modes, args, kwargs)) is not None:
                return self._record(entry, args, kwargs)
            self.end_stretch(is_needless=func not in WHOLE)
            self._before.append(func)
        finally:
            self.is_busy = False
        return self.perform_now(func, args, kwargs)

    def _entry_for(self, func: Any, modes: Any, args: Any, kwargs: dict[str, Any]) -> Entry | None:
        """None for a call that has to be made for real."""
        name, items = getattr(func, "__name__", ""), leaves((args, kwargs))
        if modes[state.FOREIGN] != self.modes[state.FOREIGN]:
            return None
        if name in _HANDING_OUT or (name == "__get__" and func not in _FACTS | _VIEWING):
            return None
        if func in WHOLE:
            # On the CPU a bound layer is as quick as a replay, and keeps more work.
            if not WHOLE[func] and all(device.type == "cpu" for device in _devices(items)):
                return None
        elif writes.is_custom(func) and func not in RULES:
            return None
        return self._patterns.entry(func, modes, args, kwargs)

    def _record(self, entry: Entry, args: Any, kwargs: dict[str, Any]) -> Any:
        trace, func = self._trace, entry.func
        trace.entry, first = len(self._entries), len(trace.steps)
        hidden = mapped(_hidden, (args, kwargs))
        tensors = [t for t in leaves(hidden) if isinstance(t, Tensor) and type(t) is not Lazy]
        before = [*map(torch_internals.describe_tensor, tensors)]
        self._notes = entry.notes
        try:
            result = trace.run(self.perform, func, *hidden)
        except BaseException:
            trace.refuse("one of its calls raises an error")
            raise
        own = [step for step in trace.steps[first:] if step.call.func == func][-1:]
        for step in own:
            step.is_own = True
        # A size that comes from contents is answered from the tape too.
        entry.is_read = any(s.is_dynamic or (s.is_own and s.sizes) for s in trace.steps[first:])
        after = [*map(torch_internals.describe_tensor, tensors)]
        # A call such as `t_` changes what a tensor is. An edit may only make it need a gradient.
        is_reshaped = before != after and trace.steps[first:] == own
        if is_reshaped and own and own[0].written:
            is_reshaped = [facts[1:] for facts in before] != [facts[1:] for facts in after]
        if is_reshaped or not self._can_answer(entry, result, own[0] if own else None):
            return self._leave_off_tape(entry, result, own)
        if any(_edits_history(step) for step in trace.steps[first:]):
            trace.refuse("it edits an input that has a gradient")
        for slot in (slot for slot in entry.pattern if type(slot) is Slot):
            if slot.is_layer and not self._patterns.is_unchanged(slot):
                trace.is_steady = False  # a layer has filled a cache of its own
        self._shared.note(entry, Call(func, *hidden), trace.steps[first:], result)
        self._entries.append(entry)
        if len(self._entries) > _MOST_CALLS:
            trace.refuse("it makes too many calls")
        if isinstance(result, Tensor):
            entry.answer, result = self._handed_out(result)
        elif isinstance(result, tuple | list) and any(isinstance(item, Tensor) for item in result):
            slots, items = zip(*map(self._handed_out, result), strict=True)
            entry.answer, result = Results(type(result), slots), type(result)(items)
        else:
            entry.answer = mapped(lambda item: item, result)
        return result

    def _can_answer(self, entry: Entry, result: Any, own: Step | None) -> bool:
        """Whether a replay could give this result without making the call."""
        is_sequence = type(result) in (tuple, list) or torch_internals.is_struct(result)
        items = result if is_sequence else [result]
        if own is not None and (own.is_custom or _edits_history(own)):
            return False
        if any(isinstance(item, Tensor) for item in items):
            is_dynamic = own is not None and own.varies and own.is_dynamic
            return not is_dynamic and all(i is None or _is_usual(i) for i in items)
        if entry.func in _READS:
            entry.is_read = True
            if own is not None and not own.varies:
                self._trace.read |= own.roots
            return own is not None and not own.varies
        is_edit = own is not None and bool(own.written)
        return entry.func in _FACTS or (result is None and (is_edit or entry.func in WHOLE))

    def _leave_off_tape(self, entry: Entry, result: Any, own: list[Step]) -> Any:
        """The call has been made, but a replay will end the stretch before it, and make it anew."""
        trace = self._trace
        if own and trace.steps[-1] is own[0]:
            trace.steps.pop()  # a replay is not to run it
        elif own:
            trace.refuse("one of its calls cannot be replayed")
        if any(
            step.entry == trace.entry and (step.advance or step.draws_on_host)
            for step in trace.steps
        ):
            trace.refuse("it draws in a call that cannot be replayed")
        mine = {slot for entry in self._entries for slot in entry.pattern if type(slot) is Slot}
        mine |= {part for slot in mine for part in slot.parts}
        used = {value for step in trace.steps for value in step.inputs}
        new = [s for s in self._patterns.slots if s.describe and s not in mine]
        if any(self._patterns.values.get(slot) in used for slot in new):
            trace.refuse("one of its calls cannot be replayed")
        self._patterns.forget(min((slot.place for slot in new), default=len(self._patterns.slots)))
        by_id = {id(p.hidden): t for t, p in self._alive()}
        result = mapped(lambda item: by_id.get(id(item), item), result)
        self.end_stretch(is_needless=True)
        self._before.append(entry.func)
        return result

    def _handed_out(self, tensor: Tensor | None) -> tuple[Slot | None, Tensor | None]:
        if tensor is None:
            return None, None
        if (slot := self._patterns.by_id.get(id(tensor))) is not None:
            return slot, tensor
        known: Any = self._placeholders.get(id(tensor), lambda: None)()
        if known is None or known._rhgnn_node.hidden is not tensor:
            slot = self._patterns.result(node_of(tensor) if type(tensor) is Lazy else tensor)
            placeholder = Placeholder(slot, weakref.ref(self))
            known, placeholder.hidden = placeholder.tensor(), tensor
            self._placeholders[id(tensor)] = weakref.ref(known)
        return known._rhgnn_node.slot, known

    def make_real(self, hidden: Tensor) -> None:
        with self.working():
            self._trace.run(real, hidden)

    def _alive(self) -> list[tuple[Tensor, Any]]:
        return [(t, node_of(t)) for ref in self._placeholders.values() if (t := ref()) is not None]

    def end_stretch(self, is_needless: bool = False) -> None:
        """``is_needless`` says that an ordinary session would leave its tensors lazy."""
        trace, alive = self._trace, self._alive()
        if is_needless and any(node.is_per_incidence for node in self.held()):
            trace.refuse("it reads a result while it holds gathered rows")
        trace.entry = len(self._entries)
        trace.run(Session.settle, self)
        outputs = [trace.value_of(real(placeholder.hidden)) for _, placeholder in alive]
        for (_, placeholder), value in zip(alive, outputs, strict=True):
            placeholder.slot.number = value.number
        if self._entries and trace.problem is None:
            self._keep(outputs)
        for (tensor, placeholder), value in zip(alive, outputs, strict=True):
            own, placeholder.hidden = real(placeholder.hidden), None
            # The very object may be one that rhgnn keeps.
            is_kept = not own.requires_grad and any(m.is_foreign for m in value.memories)
            fill(tensor, own.detach() if is_kept else own)
        self.is_steady &= trace.is_steady
        self.is_on_device |= trace.device is not None
        if trace.problem is not None:
            self.is_on_tape, self.problem = False, trace.problem
        self._begin()

    def _keep(self, outputs: list[Value]) -> None:
        trace, patterns, index = self._trace, self._patterns, len(self.tape.stretches)
        values = patterns.values
        folded = fold(trace, outputs)
        kept, copied = self._shared.choose(self, folded.compared)
        folded = fold(trace, outputs, kept) if kept else folded
        # An external that the stretch or NumPy edits is no constant, as the next attempt will know.
        unsure = {(index, s.place) for s, v in values.items() if v in trace.read and v.varies()}
        if trace.problem is CHANGING_STRUCTURE and not unsure <= self.varying:
            self.varying |= unsure
            self.has_learned = True
        if trace.problem is not None:
            return
        program = Program(trace, folded, outputs + kept, len(self._entries))
        if edited := self._shared.finish(program.compared):
            self.varying |= {(index, slot.place) for slot in edited}
            self.has_learned = True
        for entry, moment in zip(self._entries, program.moments, strict=False):
            entry.moment = moment
        for slot, value in values.items():
            if value in program.compared:
                self.tape.nbytes += slot.keep_copy(patterns.externals[slot])
        stretch = Stretch(self._before, self._entries, patterns.slots, program)
        if any(slot.description[-1] or not values[slot].is_dense for slot in stretch.edited):
            return trace.refuse("it edits a sparse tensor, or memory that NumPy shares")
        stretch.sharing = stretch.shares([*map(patterns.externals.get, patterns.slots)])
        self.tape.stretches.append(stretch)
        self.tape.nbytes += copied + program.nbytes
        self.tape.nbytes += sum(part.nbytes for part in program.segments if not part.problem)
        self._before = []


def _devices(items: list[Any]) -> list[torch.device]:
    """Asking a lazy tensor itself would make it real."""
    tensors = ((item, placeholder_of(item)) for item in items if isinstance(item, Tensor))
    return [tensor.device if other is None else other.slot.like[2] for tensor, other in tensors]


def _hidden(item: Any) -> Any:
    placeholder = placeholder_of(item)
    return item if placeholder is None else placeholder.hidden


def _is_usual(item: Any) -> bool:
    return type(item) is Lazy or (isinstance(item, Tensor) and is_plain(item))


def _edits_history(step: Step) -> bool:
    """Whether it gives one of the program's own tensors another history, which cannot be undone."""
    return step.modes[state.GRAD] and any(
        value.history[0] and any(memory.is_external for memory in value.memories)
        for value in step.written
    )

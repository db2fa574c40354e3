"""Notes what is really executed for a stretch of the program's calls, and what depends on what.

A value *varies* unless it is computed only from tensors that are expected to stay as they are.
Those are its *roots*, which a replay compares before it relies on the value.
"""

import dataclasses
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..._native import cuda_graphs, torch_internals, tracing
from ..._sparse import Incidences
from ..calls import Call, leaves, mapped
from ..lazy import Lazy, make_real, real
from . import state
from .effects import Effects

# After these, Go or NumPy may read a tensor's memory, or fill it.
_EXPOSING = {"data_ptr", "numpy", "__array__", "__dlpack__"}
# They tell of a tensor's contents, though no op is dispatched.
_READING = {"tolist", "_nnz", "is_coalesced", "is_set_to"}
CHANGING_STRUCTURE = "an index, a matrix or a scale is new at every step"


@dataclasses.dataclass(eq=False)
class Memory:
    """One storage, with what has been written to it so far."""

    varies: bool = False
    roots: frozenset["Value"] = frozenset()
    is_external: bool = False  # whether it is the program's
    is_foreign: bool = False  # whether it is a constant that rhgnn had before
    is_exposed: bool = False
    last_write: int = -1


@dataclasses.dataclass(eq=False)
class Value:
    """One tensor. ``number`` is its place in a replay's table."""

    number: int
    memories: list[Memory]
    device: torch.device
    nbytes: int
    history: tuple[bool, str]
    is_dense: bool
    own_roots: frozenset["Value"] = frozenset()
    is_varying: bool = False
    is_shared: bool = False  # whether it is one of the program's tensors that NumPy may share
    constant: Tensor | None = None

    def varies(self) -> bool:
        return self.is_varying or any(memory.varies for memory in self.memories)

    def roots(self) -> frozenset["Value"]:
        return self.own_roots.union(*(memory.roots for memory in self.memories))


@dataclasses.dataclass(eq=False)
class Step:
    """One executed call, with a Value in the place of each tensor."""

    call: Call
    modes: state.Modes
    entry: int  # the place on the tape of the program's call during which it ran
    inputs: list[Value]
    # What it gave, flattened. A tensor that existed before is not among the `made`.
    results: list[Any] = dataclasses.field(default_factory=list)
    made: list[Value] = dataclasses.field(default_factory=list)
    written: list[Value] = dataclasses.field(default_factory=list)
    # The sizes of its results, if its inputs' sizes do not fix them.
    sizes: list[Any] | None = None
    is_guard: bool = False  # whether a decision was taken on a result that is not a tensor
    waits: bool = False
    is_dynamic: bool = False
    is_own: bool = False  # whether it is the program's very call
    is_custom: bool = False  # whether another library's op is among those that it ran
    draws_on_host: bool = False
    advance: int = 0  # of the device generator's offset
    varies: bool = False
    roots: frozenset[Value] = frozenset()


def _history(tensor: Tensor) -> tuple[bool, str]:
    """A view's node is made again when its base is edited, so only another tensor's is named."""
    node = None if torch_internals.is_view(tensor) else tensor.grad_fn
    return tensor.requires_grad, type(node).__name__


class Tracer(TorchFunctionMode):
    def __init__(self, probes: tuple[Callable[[], Any], ...]) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.values: list[Value] = []
        self.externals: list[Value] = []
        # The roots of what Python or Go has read, and so what a replay must compare.
        self.read: set[Value] = set()
        self.problem: str | None = None
        self.is_steady, self.entry = True, 0
        self.device: torch.device | None = None  # the GPU, if any is used
        self._probes = probes
        self._known: dict[int, tuple[weakref.ref[Tensor], Value]] = {}
        self._memories = weakref.WeakKeyDictionary[Any, Memory]()

    def run(self, work: Callable[..., Any], *args: Any) -> Any:
        outer, tracing.local.tracer = tracing.local.tracer, self
        try:
            with self:
                return work(*args)
        finally:
            tracing.local.tracer = outer

    def refuse(self, problem: str) -> None:
        self.problem = self.problem or problem

    def external(self, tensor: Tensor, varies: bool) -> Value:
        """Enters one of the program's tensors."""
        value = self._new(tensor)
        value.is_varying = varies or torch_internals.is_learned(tensor)
        value.own_roots = frozenset([value])
        for memory in value.memories:
            memory.is_external = True
        self.externals.append(value)
        return value

    @tracing.untraced
    def rename(self, old: Tensor, new: Tensor) -> None:
        """Another Python object now stands for the same value."""
        if (value := self.known(old)) is not None:
            del self._known[id(old)]
            self._known[id(new)], value.history = (weakref.ref(new), value), _history(new)

    def known(self, tensor: Tensor) -> Value | None:
        ref, value = self._known.get(id(tensor), (None, None))
        return value if ref is not None and ref() is tensor else None

    def value_of(self, tensor: Tensor) -> Value:
        """A tensor that the trace has not met is one of rhgnn's constants."""
        if (value := self.known(tensor)) is not None:
            if value.history != _history(tensor) and not torch_internals.is_view(tensor):
                self.refuse("a gradient passes through rows that capture had skipped")
            return value
        is_new = all(s not in self._memories for s in torch_internals.storages(tensor))
        value = self._new(tensor)
        if tensor.requires_grad or not (is_new or all(m.is_foreign for m in value.memories)):
            self.refuse("a tensor was made where rhgnn could not see it")
        for memory in value.memories:
            memory.is_foreign = True
        value.constant = tensor.detach()
        return value

    def note_read(self, value: Value) -> None:
        if value.varies():
            self.refuse(CHANGING_STRUCTURE)
        self.read |= value.roots()

    def _new(self, tensor: Tensor) -> Value:
        storages, device = torch_internals.storages(tensor), tensor.device
        memories = [self._memories.setdefault(storage, Memory()) for storage in storages]
        is_dense = tensor.layout == torch.strided
        nbytes = tensor.nbytes if is_dense else sum(storage.nbytes() for storage in storages)
        value = Value(len(self.values), memories, device, nbytes, _history(tensor), is_dense)
        self.values.append(value)
        self._known[id(tensor)] = weakref.ref(tensor), value
        if device.type != "cpu" and device != self.device:
            if self.device is not None or not cuda_graphs.is_available(device):
                self.refuse("it runs on another device than the CPU and one GPU")
            else:
                self.device = device
        return value

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if tracing.local.tracer is not self or func in torch_internals.MODE_CALLS:
            return func(*args, **kwargs)
        if Lazy in types:
            self.run(make_real, args, kwargs)
            args, kwargs = mapped(real, args), mapped(real, kwargs)
        return self._step(Call(func, args, kwargs), Effects())

    def whole(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """One of rhgnn's ops, Functions or lookups."""
        if any(type(item) is Lazy for item in leaves((args, kwargs))):
            args, kwargs = mapped(real, (args, kwargs))
        with torch_internals.without_torch_function():
            return self._step(Call(func, args, kwargs), None)

    def _step(self, call: Call, effects: Effects | None) -> Any:
        func, name = call.func, getattr(call.func, "__name__", "")
        step = Step(call, state.modes(self._probes), self.entry, [])
        tensors = [item for item in leaves((call.args, call.kwargs)) if isinstance(item, Tensor)]
        tracing.local.tracer, tracing.local.running = None, step
        try:
            if name == "__get__" and not isinstance(result := func(*call.args), Tensor):
                return result
            histories = [(t, self.known(t), _history(t)) for t in tensors]
            result = self._observed(step, effects)
            flat = leaves([result])
            has_tensors = any(isinstance(item, Tensor) for item in flat)
            if effects is not None and not has_tensors and not effects.count:
                if name in _EXPOSING and type(tensors[0]) is not Lazy:
                    self._expose(self.value_of(tensors[0]))
                elif name in ("__set__", "register_hook"):
                    self.refuse("a gradient passes through rows that capture had skipped")
                if name not in _READING:
                    return result
            for tensor, value, before in histories:
                if value is not None and value.history == before:
                    value.history = _history(tensor)  # this call may have edited it
            self._enter(step, flat, effects)
            if func is Tensor.tolist:
                self.note_read(step.inputs[0])
            return result
        finally:
            tracing.local.tracer, tracing.local.running = self, None

    def _observed(self, step: Step, effects: Effects | None) -> Any:
        """Runs the step, and notes what it draws."""
        device = self.device or cuda_graphs.current_device()
        generator = None if device is None else cuda_graphs.generator(device)
        on_host = torch.default_generator.get_state()
        offset = 0 if generator is None else generator.get_offset()
        func, args, kwargs = step.call
        result = func(*args, **kwargs) if effects is None else effects.watch(step.call)
        step.draws_on_host = not on_host.equal(torch.default_generator.get_state())
        step.advance = 0 if generator is None else generator.get_offset() - offset
        if effects is not None and effects.draws and not (step.draws_on_host or step.advance):
            step.varies = True  # a rate of 0 draws nothing, and nor does an empty tensor
            if device != effects.device != torch.device("cpu"):
                self.refuse("it draws on another GPU than the current one")
        return result

    def _expose(self, value: Value) -> None:
        self.note_read(value)
        for memory in value.memories:
            memory.is_exposed = True

    def _enter(self, step: Step, results: list[Any], effects: Effects | None) -> None:
        def named(item: Any) -> Any:
            if isinstance(item, Tensor):
                step.inputs.append(self.value_of(item))
                return step.inputs[-1]
            if isinstance(item, Incidences):
                for part in item.parts:
                    if isinstance(part, Tensor) and (value := self.known(part)) is not None:
                        self._expose(value)
            return item

        func, args, kwargs = step.call
        step.call = Call(func, *mapped(named, (args, kwargs)))
        step.roots = frozenset().union(*(value.roots() for value in step.inputs))
        step.varies |= step.draws_on_host or bool(step.advance)
        step.varies |= any(value.varies() for value in step.inputs)
        step.varies |= any(isinstance(item, Tensor) and item.requires_grad for item in results)
        if effects is not None:
            step.waits |= effects.waits
            step.is_dynamic, step.is_custom = effects.is_dynamic, effects.is_custom
            edited = {self._memories.get(storage) for storage in effects.written}
            step.written = [v for v in step.inputs if not edited.isdisjoint(v.memories)]
        for memory in (memory for value in step.written for memory in value.memories):
            memory.varies |= step.varies or memory.is_external
            memory.roots, memory.last_write = memory.roots | step.roots, len(self.steps)
        for item in results:
            if not isinstance(item, Tensor):
                step.is_guard |= item is not None or effects is None or not step.written
            elif (value := self.known(item)) is None:
                value = self._new(item)
                value.is_varying, value.own_roots = step.varies, step.roots
                value.constant = None if step.varies else item.detach()
                step.made.append(value)
            elif value not in step.inputs:  # a cache has kept it from an earlier step
                step.inputs.append(value)
            step.results.append(value if isinstance(item, Tensor) else item)
        step.is_guard &= effects is None or not step.made
        if effects is not None and effects.checks:
            step.is_guard, step.waits = True, step.waits or bool(step.made)
        if effects is not None and effects.problem:
            self.refuse(effects.problem)
        has_sparse = not all(value.is_dense for value in (*step.inputs, *step.made))
        if effects is not None and (effects.is_dynamic or has_sparse):
            step.sizes = [getattr(item, "shape", None) for item in results]
        self.steps.append(step)

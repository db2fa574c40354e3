"""Tensors that are computed only when something needs their values.

A lazy tensor never has a history of its own: whatever would link to it makes it real first.

A form's value may skip gathered rows that the program still holds, which is what makes it fast. If
the program then returns those rows or hooks them, the gradient has to pass through them after all.
So such a value gets a detour: a twin node with torch's own calls, which the skipped tensors own. It
is computed as soon as one of them is made real or one of its inputs is about to be edited, and it
then takes the value's gradient. If the program lets go of them, it goes unused.
"""

import contextlib
import itertools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._native import torch_internals, tracing
from .anchors import Subgraph, WithDetour
from .calls import NO_CALL, Call, Context, Deferred, leaves
from .recordings import Recording


class Form:
    """What a lazy tensor is known to be."""

    is_per_incidence = False
    # Whether torch's gradient reads the call's result. A second derivative then passes through
    # that very tensor, so one that the program holds must come from torch's call.
    saves_result = False
    # Whether later forms do without its value, even while the program holds it. They always do
    # without one that has a row for each incidence.
    is_skippable = False

    def compute(self, node: "Node") -> Tensor | None:
        """The contiguous value, or None to have torch's own call make it."""
        return None


def real(operand: Any) -> Any:
    """The value of a Node or a lazy tensor. Anything else stands for itself."""
    kind = type(operand)
    if kind is Lazy:  # though another thread may be making it real
        return node.force() if (node := vars(operand).get(_NODE)) else operand
    return operand.force() if kind is Node else operand


def make_real(*trees: Any) -> None:
    for item in leaves(trees):
        real(item)


def node_of(lazy: Any) -> "Node":
    return lazy._rhgnn_node


def form_of(operand: Any, kind: Any) -> Any:
    """The operand's form if it is still lazy and of this kind, or else None."""
    if type(operand) is not Node or not isinstance(operand.form, kind):
        return None
    # A form says nothing of where no_grad has cut the gradient off.
    return (
        operand.form if operand.grad_mode == torch.is_grad_enabled() and operand.is_open() else None
    )


def is_row_major(operand: "Operand") -> bool:
    """Whether its dimensions are known to lie in their order, as those of torch's result would."""
    if isinstance(operand, Node):
        return operand.is_row_major
    if operand.layout != torch.strided or operand.is_contiguous():
        return True
    pairs = zip(operand.shape, operand.stride(), strict=True)
    steps = [step for size, step in pairs if step and size > 1]
    return steps == sorted(steps, reverse=True)


class _Forcing(threading.local):
    def __init__(self) -> None:
        self.is_on, self.detours = False, list["Node"]()


_forcing = _Forcing()


class Node(Deferred):
    """A deferred call, with what capture knows of its result."""

    def __init__(self, call: Call, form: Form | None, shape: Any, like: "Operand") -> None:
        self.call, self.form, self.shape = call, form, torch.Size(shape)
        self.dtype: torch.dtype = like.dtype
        self.device: torch.device = like.device
        self.value: Tensor | None = None
        self.edits: int | None = None  # torch's count of the value's edits, when it was made
        self.tensor: Callable[[], Tensor | None] = lambda: None  # the program's, while it is lazy
        self.grad_mode = torch.is_grad_enabled()
        self.context = Context(self.grad_mode, torch.is_inference_mode_enabled())
        self.operands = call.operands()
        self.tracked = [self.grad_mode and operand.requires_grad for operand in self.operands]
        self.requires_grad = any(self.tracked)
        # Most of torch's results are laid out as their operands are. Rules correct the others.
        self.is_row_major = all(map(is_row_major, self.operands))
        self.saves_result = form is not None and form.saves_result
        self.is_per_incidence = form is not None and form.is_per_incidence
        self.is_skippable = self.is_per_incidence or (form is not None and form.is_skippable)
        self.recording: Recording | None = None
        # It is aliased if it is a view, or has one.
        self.children, self.is_view, self.is_aliased = 0, False, False
        self.parents: list[Node] = []
        self.reads: list[tuple[Tensor, int | None]] = []  # with torch's count of their edits
        self.roots: list[Tensor] = []  # the real tensors that its gradient would reach
        self.skipped: list[Node] = []  # the ancestors that its form does without
        self._lock = threading.RLock()
        self.calls = 1  # that it stands for
        for operand, is_tracked in zip(self.operands, self.tracked, strict=True):
            if type(operand) is Node:
                self._descend_from(operand, is_tracked)
            else:
                self.reads.append((operand, torch_internals.edit_count(operand)))
                self.roots += [operand] if is_tracked else []

    def _descend_from(self, parent: "Node", is_tracked: bool) -> None:
        parent.children += 1
        self.parents.append(parent)
        self.calls += parent.calls
        self.roots += parent.roots if is_tracked else []
        if parent.is_skippable:
            self.skipped += [parent, *parent.skipped]

    @staticmethod
    def of_form(form: Form, shape: Any, like: "Operand") -> "Node":
        """A step inside another node's form. No call of the program's gives it."""
        node = Node(NO_CALL, form, shape, like)
        node.requires_grad = node.grad_mode and like.requires_grad
        return node

    def dim(self) -> int:
        return len(self.shape)

    def numel(self) -> int:
        return self.shape.numel()

    def stand_in(self) -> Tensor:
        """A tensor of this shape, dtype and device, that takes no memory."""
        strides = (0,) * len(self.shape)
        return torch.empty_strided(self.shape, strides, dtype=self.dtype, device=self.device)

    def is_open(self) -> bool:
        """Whether its form may still be used. An ancestor that is real may have a hook on it."""
        if self.value is not None:
            return False
        return not self.requires_grad or all(node.value is None for node in self.skipped)

    def is_held(self) -> bool:
        """Whether it is still lazy, and the program can reach its tensor."""
        return self.tensor() is not None

    def is_private(self) -> bool:
        """Whether only one other node can ever need its value."""
        return self.children <= 1 and not self.is_held()

    def detours(self) -> list["Node"]:
        """Those that lead through its lazy tensor, which keeps them alive."""
        tensor = self.tensor()
        return [] if tensor is None else vars(tensor).get(_DETOURS, [])

    def sources(self) -> list[tuple[Tensor, int | None]]:
        """The tensors that its call or its form has yet to read, with any count of their edits."""
        found = list(self.reads)
        for parent in self.parents:
            if parent.value is not None:
                found.append((parent.value, parent.edits))
            if parent.value is None or parent in self.skipped:
                found += parent.sources()
        return found

    def depends_on(self, tensor: Tensor) -> bool:
        """Whether writing to this tensor could change the result."""
        return any(torch_internals.share_memory(tensor, source) for source, _ in self.sources())

    def check_unedited(self) -> None:
        for source, count in self.sources():
            if count is not None and torch_internals.edit_count(source) != count:
                raise RuntimeError(
                    "a tensor was edited in place where rhgnn cannot see it, by another thread or "
                    "a C++ extension, while a captured operation had yet to read it. Edit a clone."
                )

    def force(self) -> Tensor:
        if self.value is None:
            self.check_unedited()
            is_outermost, _forcing.is_on = not _forcing.is_on, True
            try:
                with self._lock, self.context():
                    if self.value is None:  # unless another thread has been quicker
                        self._become(self._computed())
                # A detour makes other nodes real, so it waits until none is half computed.
                while is_outermost and _forcing.detours:
                    _forcing.detours.pop().force()
            finally:
                _forcing.is_on = not is_outermost
        assert self.value is not None
        return self.value

    def store(self) -> None:
        """A module is about to keep its tensor, which is real from then on."""
        self.force()

    def _computed(self) -> Tensor:
        if self.recording is not None:
            return self.recording.record()
        if (value := self._by_form()) is not None:
            return value
        value = self.call.run()
        # Some calls return their argument, which must stay the object that it is.
        return value.view(self.shape) if any(value is p.value for p in self.parents) else value

    def _by_form(self) -> Tensor | None:
        if self.form is None or not self.is_row_major:
            return None
        if not self.requires_grad or self.call is NO_CALL:
            return self.form.compute(self)
        if self.saves_result and self.is_held():
            return None
        for node in self._lazy_ancestors():
            if node.is_held() and not node._can_be_anchored():
                node.force()
        if not self.is_open() or (value := self.form.compute(self)) is None:
            return None
        # The ancestors that are still lazy now are exactly those that the value has gone round.
        bypassed = self._lazy_ancestors()
        if not all(node.is_open() for node in (self, *bypassed)):
            return None
        owners = [tensor for node in bypassed if (tensor := node.tensor()) is not None]
        if not owners:
            return value
        twin = Node(self.call, None, self.shape, self)
        for tensor in owners:
            vars(tensor).setdefault(_DETOURS, []).append(twin)
        recording = twin.anchored()
        detoured = tracing.untraced(WithDetour.apply)(recording.subgraph, value, recording.anchor)
        tracing.rename(value, detoured)  # a trace is refused if the detour is ever taken
        return detoured

    def _lazy_ancestors(self) -> list["Node"]:
        """Those that its gradient would pass through before it reaches a real tensor."""
        found = [self]
        for node in found:
            for each in itertools.compress(node.operands, node.tracked):
                if type(each) is Node and each.value is None and each not in found:
                    found.append(each)
        return found[1:]

    def _can_be_anchored(self) -> bool:
        """An anchor is no view of another tensor, and is not the result that torch saves."""
        return self.is_skippable and not (self.saves_result or self.is_view)

    @tracing.untraced
    def anchored(self) -> Recording:
        """Gives it a place in the graph now, and its value will have that place."""
        if self.recording is None:
            self.reads = self.sources()  # the recording repeats calls that may be made meanwhile
            self.recording = Recording(self)
        return self.recording

    def _become(self, value: Tensor) -> None:
        """The program's tensor turns into the value, and so is a plain one from then on."""
        if (tensor := self.tensor()) is not None:
            _forcing.detours += vars(tensor).pop(_DETOURS, [])
            value = _turned_into(tensor, value)
        self.edits = torch_internals.edit_count(value)
        self.value, self.tensor, self.recording = value, lambda: None, None


def _turned_into(lazy: Tensor, value: Tensor, is_unused: bool = True) -> Tensor:
    """Swaps the value into the lazy tensor. If torch refuses, the lazy tensor forwards to it."""
    # Torch's profiler pins the tensors whose shapes it has recorded, but not a new view of one.
    # No gradient of what has used the value already would pass through that view.
    for as_view in (False, True)[: 1 + is_unused]:
        with contextlib.suppress(RuntimeError):
            wrapper = value.view(value.shape) if as_view else value
            torch_internals.swap_tensors(lazy, wrapper)
            tracing.rename(wrapper, lazy)
            vars(lazy).update(vars(wrapper))
            wrapper.__dict__ = {_NODE: vars(lazy).pop(_NODE)}  # C++ may still refer to it
            return lazy
    return value


def fill(lazy: Tensor, value: Tensor, is_unused: bool = False) -> None:
    """Gives a value to a lazy tensor that has something else in the place of a node."""
    other = lazy._rhgnn_node  # type: ignore[attr-defined]
    other.value = _turned_into(lazy, value, is_unused)
    if type(lazy) is Lazy:
        lazy._rhgnn_node = node = Node(NO_CALL, None, value.shape, value)
        node.value = value


def exchange(tensor: Tensor, result: Tensor) -> None:
    """Gives the program's lazy tensor the node of another, as an edit in place does."""
    old, new = node_of(tensor), node_of(result)
    torch_internals.swap_tensors(tensor, result)
    vars(tensor).pop(_DETOURS, None)  # they lead through the value that it had
    vars(tensor)[_NODE], vars(result)[_NODE] = new, old
    old.tensor, new.tensor = new.tensor, old.tensor


Operand = Tensor | Node
# A lazy tensor's attributes, under names that no program would set.
_NODE, _DETOURS = "_rhgnn_node", "_rhgnn_detours"


class Lazy(Tensor):
    """The tensor that the program holds. These methods serve code that no session sees."""

    _rhgnn_node: Node

    def as_subclass(self, cls: Any) -> Any:
        return real(self).as_subclass(cls)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        make_real(args, kwargs)
        return Call(func, args, kwargs or {}).run(real)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """Only an extension's own op, called from C++, gets this far. Autograd has seen it."""
        raise RuntimeError(
            f"a C++ extension called {func} on a tensor that rhgnn has yet to compute. "
            "Pass it `tensor.clone()`, or call it through torch.ops or an autograd.Function."
        )


torch_internals.before_storing(Lazy, lambda tensor: node_of(tensor).store())


@tracing.untraced
def new_lazy(node: Node) -> Tensor:
    def hollow() -> Tensor:
        return torch_internals.hollow(Lazy, node.shape, node.dtype, node.device, real)

    # The subgraph stays empty, so a link that C++ makes unseen raises an error on the way back.
    tensor: Any = Subgraph().anchor(hollow, node.roots) if node.requires_grad else hollow()
    tensor._rhgnn_node, node.tensor = node, weakref.ref(tensor)
    return tensor

"""Watches the torch calls of one forward pass."""

import collections
import contextlib
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .._core.precision import FULL_PRECISION
from .._native import buffers, torch_internals, tracing
from .._ops.checks import DTYPES
from . import autocast, profile, writes
from .calls import NO_CALL, Call, mapped
from .lazy import Form, Lazy, Node, Operand, exchange, new_lazy, node_of, real
from .rules import DESCRIBING, OUT_OF_PLACE, RULES, Rule

_KNOWN_TYPES = frozenset({Tensor, nn.Parameter, Lazy})
# A node is often walked to its roots, so it may stand for only so many calls.
_MOST_CALLS = 48
# Each write is checked against every lazy tensor that the program holds.
_MOST_HELD = 64
_USUAL_WIDTH = 32
# Seeing a call costs about as much as is gained on so many elements. A few calls cost nothing much.
_ELEMENTS_PER_CALL, _FREE_CALLS = 1 << 14, 128
_ELEMENTS_PER_DEVICE_CALL = 1 << 22
# The functions that `Session.whole` is given, and whether each is worth replaying on the CPU.
WHOLE: dict[Any, bool] = {}
UNSEEN = "its index has not been seen before"


class Habits:
    """What a model has done in earlier calls. It only decides what is worth making lazy."""

    def __init__(self) -> None:
        self.aggregates = self.drops = False
        # The sizes, as sets, of the dense matrices that were found to be mostly zeros.
        self.mostly_zero: set[frozenset[int]] = set()
        # By the numbers of its last sessions, how often each used the index with a given sample.
        self.indices: dict[int, collections.Counter[Any]] = {}


class _Local(threading.local):
    session: "Session | None" = None


local, _numbers = _Local(), itertools.count()


def is_dense(operand: Any) -> bool:
    """Whether it is a Node, or a dense tensor of a floating-point type that our ops take."""
    return type(operand) is Node or (
        is_plain(operand) and operand.layout == torch.strided and operand.dtype in DTYPES
    )


def is_cpu_matrix(operand: Any) -> bool:
    """Whether Go's products take it."""
    is_matrix = is_dense(operand) and operand.dim() == 2
    return is_matrix and operand.device.type == "cpu" and operand.dtype in FULL_PRECISION


def may_read(tensor: Tensor) -> bool:
    """Whether a rule may look at its contents.

    On a GPU that is a wait. A replay leaves it out for a constant, and would be cut by any other.
    """
    return tensor.is_cpu or not (torch_internals.is_learned(tensor) or tracing.varies(tensor))


def is_constant(tensor: Tensor) -> bool:
    return may_read(tensor) and not (tensor.requires_grad and torch.is_grad_enabled())


def is_like(other: Any, like: Operand, shape: Any = None) -> bool:
    """Whether it is dense, has this dtype and device, and broadcasts to any given shape."""
    if not is_dense(other) or (other.dtype, other.device) != (like.dtype, like.device):
        return False
    return shape is None or broadcasts_to(other, shape)


def broadcasts_to(other: Operand, shape: Any) -> bool:
    sizes = zip(other.shape[::-1], shape[::-1], strict=False)
    return other.dim() <= len(shape) and all(size in (1, whole) for size, whole in sizes)


def as_factor(other: Any, like: Operand) -> Any:
    """What multiplying ``like`` by it amounts to: of like's dtype, and with no expanded columns."""
    if not is_plain(other) or other.layout != torch.strided or other.requires_grad:
        return other
    if other.dim() == like.dim() > 1 and 0 in other.stride()[1:]:
        sizes = zip(other.shape[1:], other.stride()[1:], like.shape[1:], strict=True)
        keys = (slice(1 if not step and size == whole else None) for size, step, whole in sizes)
        other = other[(slice(None), *keys)]
    is_promoted = not other.is_floating_point() and not other.is_complex()
    return other.to(like.dtype) if is_promoted else other


def is_plain(operand: Any) -> bool:
    return type(operand) in _KNOWN_TYPES and torch_internals.is_ordinary(operand)


def node_or_same(item: Any) -> Any:
    node = item._rhgnn_node if type(item) is Lazy else item
    return node.value if _has_become_real(node) else node


def _has_become_real(item: Any) -> bool:
    return type(item) is Node and item.value is not None


def _elements(operand: Operand) -> int:
    """Roughly how many elements torch moves for this operand of a call."""
    if isinstance(operand, Node) or operand.layout == torch.strided:
        return operand.numel()
    return _USUAL_WIDTH * torch_internals.stored_values(operand).numel()


def _is_replaceable(node: Node) -> bool:
    """Whether no other tensor would see an edit of this one."""
    return node.value is None and not node.is_aliased and node.grad_mode == torch.is_grad_enabled()


class Session(TorchFunctionMode):
    def __init__(self, habits: Habits, losses: dict[int, int]) -> None:
        super().__init__()
        # By a module's id, in how many calls in a row watching it has cost more than it gained.
        self.losses = losses
        self.habits, self.number = habits, next(_numbers)
        # Whether a call was captured, one of our own layers ran, or a call may be captured later.
        self.has_captured = self.has_run_ours = self.is_undecided = False
        self.modules: list[nn.Module] = []  # those that are running, for the profile
        # What rules have read of constant matrices. It is forgotten when anything is written.
        self.matrices: dict[Any, tuple[Tensor, Any]] = {}
        # The calls seen, and the elements of those that were captured or will be.
        self.calls = self.elements = 0
        self.saved, self.is_on_device = 0, False  # the elements of those that were
        self.call = NO_CALL  # the one that a rule is looking at
        self._held: list[weakref.ref[Node]] = []
        self.spared: list[Node] = []  # those that the running Function was not given
        self._is_retired = False
        self._exposed = weakref.WeakSet[Any]()  # the storages that the program has asked for
        self._start = buffers.POOL.requests

    def run(self, forward: Callable[[], Any]) -> Any:
        """Afterwards, however it ends, the mode is off and every tensor is real."""
        local.session = self
        try:
            with self:
                result = forward()
        except BaseException:
            with contextlib.suppress(Exception):
                self.settle()
            raise
        finally:
            local.session = None
            self.call = NO_CALL
        self.settle()
        return result

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """Inside, calls go straight to torch. Nothing there may write to a tensor from outside."""
        local.session = None
        try:
            with torch_internals.without_top_mode():
                yield
        finally:
            local.session = self

    def whole(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """``work(self, ...)``, for a call of the program's that no mode is shown."""
        with self.suspended():
            return work(self, *args, **kwargs)

    def is_watching(self) -> bool:
        return torch_internals.top_mode() is self and not self._is_retired

    def retire(self, reason: str) -> None:
        """Leaves the rest of the forward pass to torch."""
        if not self._is_retired:
            self._is_retired = self.has_run_ours = True
            self.note("all that follows", reason)
            self.settle()

    def has_cost_more(self, calls: int = 0, elements: int = 0) -> bool:
        """Whether the calls since those counts are more than the captures make up for."""
        return (self.calls - calls - _FREE_CALLS) * _ELEMENTS_PER_CALL > self.elements - elements

    def has_paid(self) -> bool:
        """Whether the captures of the whole call have saved more than watching it has cost."""
        cost = _ELEMENTS_PER_DEVICE_CALL if self.is_on_device else _ELEMENTS_PER_CALL
        return self.has_captured and self.saved >= self.calls * cost

    def held(self) -> list[Node]:
        """The nodes whose lazy tensors the program still holds, oldest first."""
        nodes = [node for ref in self._held if (node := ref()) and node.is_held()]
        self._held = [weakref.ref(node) for node in nodes]
        return nodes

    def settle(self) -> None:
        self.matrices.clear()
        for node in self.held():
            if node not in self.spared:
                node.force()

    def before_write(self, tensor: Any) -> None:
        """Computes whatever has yet to read this tensor."""
        if not isinstance(tensor, Tensor):
            return
        # A subclass may stand for any memory, and a sparse matrix counts its transposes' edits.
        if not is_plain(tensor := real(tensor)) or tensor.layout != torch.strided:
            return self.settle()
        for key, (matrix, _) in list(self.matrices.items()):
            if torch_internals.share_memory(tensor, matrix):
                del self.matrices[key]
        for node in self.held():
            if node.value is None and node.depends_on(tensor):
                node.force()
        # These come last, as those that were just computed may have added to them.
        for node in [detour for held in self.held() for detour in held.detours()]:
            if node.value is None and node.depends_on(tensor):
                node.force()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling() or self._is_retired:
            return func(*args, **kwargs)
        self.calls += 1
        if func in DESCRIBING and _KNOWN_TYPES.issuperset(types):
            with torch_internals.without_torch_function():
                return func(*args, **kwargs)
        if (func in RULES or func in OUT_OF_PLACE) and _KNOWN_TYPES.issuperset(types):
            result = self.captured(func, args, kwargs, Lazy in types)
            if result is not None:
                return result
        if self._held or self.matrices:
            for tensor in writes.written(func, args, kwargs):
                self.before_write(tensor)
        name = getattr(func, "__name__", "")
        if name in writes.EXPOSING and is_plain(args[0]) and args[0].layout == torch.strided:
            self._exposed.add(real(args[0]).untyped_storage())
        elif name == "__set__":  # torch does not ask the value's type, as in `t.data = lazy`
            args = mapped(real, args)
        if profile.active and Lazy in types:
            self._note_made_real(func, args)
        return func(*args, **kwargs)  # a lazy tensor's own handler makes it real

    def captured(self, func: Any, args: Any, kwargs: dict[str, Any], has_lazy: bool) -> Any:
        """What the rules make of a call, or None."""
        if has_lazy and args and type(args[0]) is Lazy and _is_replaceable(node_of(args[0])):
            if func in OUT_OF_PLACE:
                return self._in_place(OUT_OF_PLACE[func], args, kwargs)
            if kwargs.get("inplace"):
                return self._in_place(func, args, {**kwargs, "inplace": False})
        return self._apply(func, args, kwargs, has_lazy)

    def _apply(self, func: Any, args: Any, kwargs: dict[str, Any], has_lazy: bool) -> Any:
        rules: list[Rule] = RULES.get(func, [])
        if has_lazy:
            args, kwargs = mapped(node_or_same, args), mapped(node_or_same, kwargs)
        if torch_internals.is_any_autocast_enabled():
            return self._under_autocast(Call(func, args, kwargs), has_lazy)
        self.call = Call(func, args, kwargs)
        try:
            for each in rules:
                if (has_lazy or not each.needs_lazy) and each.takes(args, kwargs):
                    result = each.apply(self, *args, **kwargs)
                    if result is not None:
                        return result
        except _StaleForm:
            if any(map(_has_become_real, Call(func, args, kwargs).operands())):
                return self._apply(func, args, kwargs, True)
        except _SteppingAside:
            pass
        finally:
            self.call = NO_CALL
        return None

    def _under_autocast(self, call: Call, has_lazy: bool) -> Any:
        """Makes autocast's casts, so that the rules, and what they defer, can run with it off."""
        func, args, kwargs = call
        floats = [o for o in call.operands() if o.dtype in DTYPES and o.dtype != torch.float64]
        devices = {operand.device for operand in floats}
        if "out" in kwargs or not all(autocast.is_known(func, device) for device in devices):
            return None
        dtypes = {autocast.dtype_for(func, device) for device in devices}
        with torch_internals.without_any_autocast():
            if all(dtypes <= {None, operand.dtype} for operand in floats):
                return self._apply(func, args, kwargs, has_lazy)
            dtype = dtypes.pop()
            if dtypes or dtype is None or (dtype == torch.float32 and not has_lazy):
                return None
            cast = {id(operand): self.cast(operand, dtype) for operand in floats}
            args, kwargs = mapped(lambda item: cast.get(id(item), item), (args, kwargs))
            result = self._apply(func, args, kwargs, has_lazy)
            if result is None and func is torch.nn.functional.linear:
                return Call(func, args, kwargs).run(real)  # which saves making the casts twice
            return result

    def _in_place(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
        """The lazy tensor takes the place of the result of ``func``, which edits nothing."""
        tensor, old = args[0], node_of(args[0])
        result = self._apply(func, args, kwargs, True)
        if result is None or result is tensor:
            return result
        new = node_of(result) if type(result) is Lazy else result
        if (new.shape, new.dtype) != (old.shape, old.dtype):
            return None
        if old.value is not None and result.requires_grad:
            return None  # the rule may have saved the value that is about to be overwritten
        if new is result or old.value is not None:
            value = real(result)
            self.before_write(tensor)
            return tensor.copy_(value)
        if new.is_row_major != old.is_row_major:
            return None
        exchange(tensor, result)
        return tensor

    # For the rules

    def check(self, operation: str | None = None) -> None:
        """Leaves the call to torch wherever our result could differ, or else notes the operation.

        A rule asks before it acts.
        """
        if torch_internals.may_be_repeated():
            reason = "it is inside a checkpoint or an autograd.Function"
        elif torch_internals.is_transformed() or torch_internals.in_forward_ad():
            reason = "it is inside a torch.func transform"
        else:
            return self.note(operation) if operation else None
        self.step_aside(getattr(self.call.func, "__name__", "call").strip("_"), reason)

    def defer(
        self, form: Form | None, shape: Any, like: Operand, call: Call | None = None,
        contiguous: bool = False,
    ) -> Any:  # fmt: skip
        """A lazy tensor for the current call, or for another that gives the same.

        ``contiguous`` says that torch's result is so however its operands are laid out.
        """
        self.check()
        func, args, kwargs = call or self.call

        def current(item: Any) -> Any:
            if _has_become_real(item) and item.is_skippable and item.requires_grad:
                raise _StaleForm
            return self.stable(node_or_same(item))

        node = Node(Call(func, mapped(current, args), mapped(current, kwargs)), form, shape, like)
        node.is_row_major |= contiguous
        if node.calls > _MOST_CALLS:
            raise _SteppingAside
        if len(self._held) >= 2 * _MOST_HELD and len(self.held()) > _MOST_HELD:
            self.settle()
            raise _SteppingAside
        self._held.append(weakref.ref(node))
        return new_lazy(node)

    def view(self, form: Form, shape: Any, base: Node) -> Tensor:
        """``defer``, for a call that gives a view."""
        node = node_of(view := self.defer(form, shape, base))
        node.is_view = node.is_aliased = base.is_aliased = True
        return view

    def instead(self, func: Any, *args: Any, **kwargs: Any) -> Any:
        """What the rules make of another call, in the place of the current one, or None."""
        call = self.call
        try:
            return self._apply(func, args, kwargs, True)
        finally:
            self.call = call

    def cast(self, operand: Operand, dtype: torch.dtype) -> Any:
        """``operand.to(dtype)``, which is lazy if a rule takes it."""
        if operand.dtype == dtype:
            return operand
        lazy = self.instead(Tensor.to, operand, dtype) if type(operand) is Node else None
        return real(operand).to(dtype) if lazy is None else node_or_same(lazy)

    def attempt(self, work: Callable[..., Any], *args: Any) -> Any:
        """``work(*args)``, or None where it would leave the call to torch."""
        with contextlib.suppress(_SteppingAside):
            return work(*args)
        return None

    def is_volatile(self, tensor: Tensor) -> bool:
        """Whether NumPy may share its memory, and so write to it unseen."""
        storage = tensor.untyped_storage()
        return storage in self._exposed or not (
            storage.resizable() or buffers.POOL.owns(storage.data_ptr(), since=self._start)
        )

    def stable(self, operand: Any) -> Any:
        """The operand, or a copy if it could change unseen before it is read."""
        is_tensor = isinstance(operand, Tensor) and operand.layout == torch.strided
        return operand.clone() if is_tensor and self.is_volatile(operand) else operand

    def note(self, operation: str, reason: str | None = None) -> None:
        """Records that an operation was captured or, with a reason, that it stayed in torch."""
        self.has_captured |= reason is None
        self.is_undecided |= reason == UNSEEN
        if reason is None or reason == UNSEEN:
            elements = sum(map(_elements, operands := self.call.operands()))
            self.elements += elements
            self.saved += 0 if reason else elements
            self.is_on_device |= any(operand.device.type != "cpu" for operand in operands)
        self.report(operation, reason)

    def report(self, operation: str, reason: str | None) -> None:
        if profile.active:
            profile.record(self.modules, operation, reason)

    def decline(self, operation: str, reason: str) -> Any:
        """A rule's result for a call that it leaves to torch."""
        self.note(operation, reason)
        return None

    def step_aside(self, operation: str, reason: str) -> NoReturn:
        """Leaves the call to torch without asking any other rule."""
        self.note(operation, reason)
        raise _SteppingAside

    def note_ours(self, operation: str) -> None:
        """Records a layer or method of rhgnn's, which needs no session."""
        self.has_run_ours = True
        self.report(operation, None)

    def _note_made_real(self, func: Any, args: Any) -> None:
        name = getattr(func, "__name__", "a call").strip("_")
        for node in Call(func, mapped(node_or_same, args), {}).operands():
            if isinstance(node, Node) and node.is_per_incidence:
                self.note("gathered rows", f"{name} needs a row for each incidence")


torch_internals.never_compile(Session.__torch_function__)


class _SteppingAside(Exception):
    pass


class _StaleForm(_SteppingAside):
    """A rule has made an operand real, perhaps after reading its form. The rules start again."""

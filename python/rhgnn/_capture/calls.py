"""Torch calls that are kept to be made later."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._native import torch_internals, tracing


class Deferred:
    """A call whose result has not been computed yet, and then that result."""

    call: "Call"
    operands: list[Any]
    tracked: list[bool]  # for each of those, whether it needed a gradient at the time of the call
    stand_in: Callable[..., Tensor]
    force: Callable[..., Tensor]


OPERANDS, _CONTAINERS = (Tensor, Deferred), (tuple, list, dict)


class Call(NamedTuple):
    """A torch call, with a Deferred in the place of each lazy tensor."""

    func: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def operands(self) -> list[Any]:
        """Its tensors and deferred ones, in the order that ``run`` meets them."""
        items = leaves((*self.args, *self.kwargs.values()))
        return [item for item in items if isinstance(item, OPERANDS)]

    def run(self, change: Callable[[Any], Any] | None = None) -> Any:
        change = change or value_of
        return self.func(*mapped(change, self.args), **mapped(change, self.kwargs))


NO_CALL = Call(NotImplementedError, (), {})


def leaves(tree: Any) -> list[Any]:
    """What nested tuples, lists and dicts hold. Torch's pytree is too slow for every call."""
    found = []
    for item in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(item, _CONTAINERS):
            found += leaves(item)
        else:
            found.append(item)
    return found


def mapped(change: Callable[[Any], Any], tree: Any) -> Any:
    """A copy of nested tuples, named or not, lists and dicts, with each leaf changed."""
    kind = type(tree)
    if kind is dict:
        return dict(zip(tree, mapped(change, [*tree.values()]), strict=True)) if tree else tree
    if (make := kind if kind in _CONTAINERS else getattr(kind, "_make", None)) is None:
        return change(tree)
    return make([mapped(change, i) if isinstance(i, _CONTAINERS) else change(i) for i in tree])


def value_of(operand: Any) -> Any:
    return operand.force() if isinstance(operand, Deferred) else operand


class Context(NamedTuple):
    """The modes that a call was made in, to compute it in later."""

    grad: bool
    inference: bool

    def __call__(self) -> contextlib.ExitStack:
        stack = contextlib.ExitStack()
        is_traced = tracing.local.tracer is not None  # and then its mode is the only one to act
        hidden = (
            torch_internals.without_subclasses
            if is_traced
            else torch_internals.without_torch_function
        )
        stack.enter_context(hidden())
        if torch_internals.is_transformed():
            stack.enter_context(torch_internals.without_transforms())
        if torch.is_inference_mode_enabled() != self.inference:
            stack.enter_context(torch.inference_mode(self.inference))
        if torch.is_grad_enabled() != self.grad:
            stack.enter_context(torch.set_grad_enabled(self.grad))
        if torch_internals.is_any_autocast_enabled():
            stack.enter_context(torch_internals.without_any_autocast())
        return stack

"""What capture changes in torch, for the things that a ``TorchFunctionMode`` is not shown.

Outside an accelerated model each patch only passes its call on, except for dropout's and the
backward pass's under ``install``.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from .._native import torch_internals
from . import dropout, host, profile, timing
from .session import local


def install(before_backward: Callable[[], None]) -> None:
    # These would read a lazy tensor, link to it, or edit what it has yet to read.
    torch_internals.before_functions(_settle)
    for owner, name in torch_internals.unseen_calls():
        _wrap(owner, name, _settling)
    # A checkpoint, a Function or a hook may repeat a dropout in the backward pass.
    torch_internals.replace_dropout(dropout.replacement)
    torch_internals.with_each_context(_keep_scope_for_backward)
    _wrap(*torch_internals.PUSHING_SAVED_TENSOR_HOOKS, _keeping_scope)
    _wrap(torch.Tensor, "register_hook", _keeping_scope)
    _wrap(*torch_internals.RUNNING_BACKWARD, _running_backward(before_backward))
    _wrap(*torch_internals.RUNNING_BACKWARD, host.run_backward, lambda: host.is_on)
    _wrap(*torch_internals.RUNNING_BACKWARD, timing.run_backward, lambda: profile.active)


def _wrap(owner: Any, name: str, around: Callable[..., Any], when: Any = None) -> None:
    """The patch applies inside an accelerated model, or else whenever ``when()`` is true."""
    call = getattr(owner, name)

    @functools.wraps(call)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or (not when() if when else dropout.scope.is_ours is None):
            return call(*args, **kwargs)
        return around(call, *args, **kwargs)

    for function in (wrapper, around):
        torch_internals.never_compile(function)
    setattr(owner, name, wrapper)


def after(owner: type, name: str, action: Callable[[Any], None]) -> None:
    """Has ``action`` called with the object, after each call of one of its methods."""
    call = getattr(owner, name)

    @functools.wraps(call)
    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> None:
        call(self, *args, **kwargs)
        if not torch.compiler.is_dynamo_compiling():
            action(self)

    torch_internals.never_compile(wrapper, with_callees=True)
    setattr(owner, name, wrapper)


def _settle() -> None:
    if (session := local.session) is not None and torch_internals.sees_calls(session):
        session.settle()


def _settling(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    _settle()
    return call(*args, **kwargs)


def _running_backward(before: Callable[[], None]) -> Callable[..., Any]:
    """It writes to gradients, and runs code that belongs to the scope of its own forward pass."""

    def around(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        # `autograd.grad` ends no step. A loss may hold one, and recording a replay runs one.
        if kwargs.get("accumulate_grad"):
            before()
        if (session := local.session) is not None:
            session.settle()
        with dropout.scoped(None):
            return call(*args, **kwargs)

    return around


def _keep_scope_for_backward(context: Any) -> None:
    if (is_ours := dropout.scope.is_ours) is None:
        return
    if not torch_internals.function_of(context).__module__.startswith("rhgnn."):
        torch_internals.around_backward(context, functools.partial(dropout.scoped, is_ours))


def _keeping_scope(call: Callable[..., Any], first: Any, hook: Any) -> Any:
    return call(first, dropout.scoped(dropout.scope.is_ours)(hook))

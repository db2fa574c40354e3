"""Steps in when a module's method is called, as in ``model.loss()`` or ``model.forward(x)``.

Torch has no slot for that, so the functions of the module's class are wrapped. Nothing is stored on
the module, so copies and DataParallel's replicas have their own methods. The wrappers are plain
functions, because the compiler follows no other descriptor through ``super()``.
"""

import contextlib
import functools
import inspect
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from types import FrameType, FunctionType
from typing import Any

import torch
from torch import nn

from .._native import torch_internals

Route = Callable[[Any, FunctionType], Callable[..., Any] | None]

# The classes whose functions are wrapped, and whether each stays so after `uninstall`.
_reached: weakref.WeakKeyDictionary[type, bool] = weakref.WeakKeyDictionary()
_wrappers: weakref.WeakSet[FunctionType] = weakref.WeakSet()
_BOOKKEEPING = frozenset(dir(nn.Module)) - {"forward"}
# The code of these runs after their call has returned.
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def reach(kind: type, route: Route, for_good: bool) -> None:
    """Has the methods of a module's class ask ``route`` what to call in their place."""
    if issubclass(kind, torch.jit.ScriptModule):
        return
    for base in kind.__mro__:
        if (package := base.__module__.partition(".")[0]) in ("builtins", "rhgnn", "torch"):
            continue
        # A framework such as Lightning compares its functions' code, to find what is overridden.
        if base is not kind and _is_installed(package):
            continue
        _reached[base] = for_good or _reached.get(base, False)
        for name, function in list(vars(base).items()):
            if type(function) is FunctionType and _may_compute(name, function):
                setattr(base, name, _wrap(function, route))


def restore() -> None:
    """Unwraps the functions of the classes that were not reached for good."""
    for kind in [kind for kind, for_good in _reached.items() if not for_good]:
        del _reached[kind]
        for name, function in list(vars(kind).items()):
            if (original := unwrapped(function)) is not function:
                setattr(kind, name, original)


def unwrapped(function: Any) -> Any:
    is_wrapper = type(function) is FunctionType and function in _wrappers
    return function.__wrapped__ if is_wrapper else function


def is_wrapper_frame(frame: FrameType) -> bool:
    """Its globals are those of the user's module, and so do not tell."""
    return frame.f_code.co_filename == _wrap.__code__.co_filename


@functools.cache
def _is_installed(package: str) -> bool:
    """Whether it lies in a folder that an installer has filled, wherever that is."""
    folders = getattr(sys.modules.get(package), "__path__", ())
    return any(next(Path(folder).parent.glob("*.dist-info"), None) for folder in folders)


def _may_compute(name: str, function: FunctionType) -> bool:
    is_special = name.startswith("__") or name in _BOOKKEEPING
    return not (is_special or function in _wrappers or function.__code__.co_flags & _SUSPENDS)


def _wrap(function: FunctionType, route: Route) -> FunctionType:
    internals = torch_internals

    def method(*args: Any, **kwargs: Any) -> Any:
        if internals.is_compiler_on() or not args or (call := route(args[0], function)) is None:
            return function(*args, **kwargs)
        return call(*args[1:], **kwargs)

    internals.never_compile(method)
    # Tracers look for names in a method's globals, so it has the function's, and uses none itself.
    wrapper: Any = FunctionType(method.__code__, function.__globals__, closure=method.__closure__)
    functools.update_wrapper(wrapper, function)
    with contextlib.suppress(ValueError, NameError):  # `getfullargspec` follows no wrapper
        wrapper.__signature__ = inspect.signature(function)
    _wrappers.add(wrapper)
    return wrapper

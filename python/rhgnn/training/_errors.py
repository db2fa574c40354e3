"""How training refuses and warns."""

import contextlib
import inspect
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

_AS_FLAGS = ContextVar("as_flags", default=False)


class UsageError(ValueError):
    """The settings themselves are wrong, whatever the data. A command then exits with status 2."""


class TrainingWarning(UserWarning):
    """Every rank of a grid would give the same one."""


@contextlib.contextmanager
def naming_flags(as_flags: bool = True) -> Iterator[None]:
    """Makes messages name a command's flags, and not Python's keywords."""
    token = _AS_FLAGS.set(as_flags)
    try:
        yield
    finally:
        _AS_FLAGS.reset(token)


def names_flags() -> bool:
    return _AS_FLAGS.get()


def option(name: str, value: Any = None) -> str:
    """A setting, with any value, as the user would write it."""
    if not _AS_FLAGS.get():
        return f"{name}=" if value is None else f"{name}={value!r}"
    flag = f"--{'no-' * (value is False)}{name.replace('_', '-')}"
    return flag if value is None or isinstance(value, bool) else f"{flag} {value}"


def warn(message: str) -> None:
    """Warns at the line of the user's code that called us."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("rhgnn."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, TrainingWarning, stacklevel=level)

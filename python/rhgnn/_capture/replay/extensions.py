"""Looks for calls of C++ that no mode is shown, as a placeholder has no memory to give them."""

import sys
from collections.abc import Callable
from typing import Any


def scan(forward: Callable[[], Any]) -> tuple[Any, str | None]:
    """Makes the call. Beside its result is why it may not be replayed, if it may not."""
    found: list[str] = []

    def watch(_: Any, event: str, function: Any) -> None:
        if event == "c_call" and _takes_tensors(function):
            found.append(f"it hands a tensor straight to C++, in {function.__name__}")

    if sys.getprofile() is not None:
        return forward(), "a profiler of Python was on before it had been recorded"
    sys.setprofile(watch)
    try:
        return forward(), found[0] if found else None
    finally:
        sys.setprofile(None)


def _takes_tensors(function: Any) -> bool:
    """Pybind writes each function's signature into its docstring."""
    if "to_dlpack" in function.__name__:
        return True
    module = getattr(function, "__module__", None)
    is_foreign = isinstance(module, str) and module.partition(".")[0] != "torch"
    return is_foreign and "Tensor" in (function.__doc__ or "").partition("\n")[0]

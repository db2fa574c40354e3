"""Looks in one call of a model for code that could tell a placeholder from a tensor."""

import dis
import functools
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

_KNOWN = "torch.", "rhgnn."


def scan(forward: Callable[[], Any]) -> tuple[Any, str | None]:
    """Makes the call. Beside its result is why it may not be replayed, if it may not."""
    found: list[str] = []

    def watch(frame: Any, event: str, function: Any) -> None:
        is_users = event == "call" and not str(frame.f_globals.get("__name__")).startswith(_KNOWN)
        if is_users and "Tensor" in frame.f_code.co_names and _compares_type(frame.f_code):
            found.append(f"{frame.f_code.co_name} asks for a tensor's exact type")
        if event == "c_call" and _takes_tensors(function):
            found.append(f"it hands a tensor straight to C++, in {function.__name__}")

    if sys.getprofile() is not None:
        return forward(), "a profiler of Python was on before it had been recorded"
    sys.setprofile(watch)
    try:
        return forward(), found[0] if found else None
    finally:
        sys.setprofile(None)


@functools.lru_cache(1024)
def _compares_type(code: CodeType) -> bool:
    """Whether it compares something with ``Tensor``, or looks for it in a sequence with that."""
    is_loaded = False
    for each in dis.get_instructions(code):
        if is_loaded and each.opname in ("IS_OP", "COMPARE_OP", "CONTAINS_OP"):
            return True
        goes_on = each.opname.startswith(("LOAD_", "BUILD_", "EXTENDED_"))
        is_loaded = goes_on and (is_loaded or each.argval == "Tensor")
    return False


def _takes_tensors(function: Any) -> bool:
    """A placeholder has no memory for C++. Pybind writes signatures into docstrings."""
    if "to_dlpack" in function.__name__:
        return True
    module = getattr(function, "__module__", None)
    is_foreign = isinstance(module, str) and (
        module.partition(".")[0] != "torch" or "c10d" in module
    )
    return is_foreign and "Tensor" in (function.__doc__ or "").partition("\n")[0]

"""Tells which tensors a torch call may write to, now or through what it hands out."""

import functools
from collections.abc import Iterable
from typing import Any

from .calls import leaves

_OPERATORS = "add sub mul truediv div floordiv mod pow matmul and or xor lshift rshift"
_WRITE_FIRST = {"__setitem__", "__set__", *(f"__i{name}__" for name in _OPERATORS.split())}
# After these, memory may be written without any torch call.
EXPOSING = {"numpy", "__array__", "__dlpack__", "data_ptr", "storage", "untyped_storage"}
# They update running statistics, or rescale rows.
_WRITE_ANY = {"batch_norm", "instance_norm", "embedding", "embedding_bag"}


def is_custom(func: Any) -> bool:
    """Whether it may do anything, as it is neither one of torch's usual functions nor our op."""
    module = getattr(func, "__module__", None) or "torch"
    is_torchs = module.partition(".")[0] == "torch"
    is_op = module.startswith(("torch._ops", "torch.ops", "torch.distributed"))
    return (is_op or not is_torchs) and not module.endswith(".rhgnn")


@functools.lru_cache(4096)
def _reach(func: Any) -> int | None:
    """How many of its first arguments a function may write to. None is all."""
    name = getattr(func, "__name__", "")
    if name in _WRITE_ANY or name.startswith("_fused_") or is_custom(func):
        return None
    return int(name in _WRITE_FIRST or name in EXPOSING or (name[-1:] == "_" != name[-2:-1]))


def written(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterable[Any]:
    reach = 1 if kwargs.get("inplace") else _reach(func)
    if reach is None or (reach and not args):
        return leaves((args, kwargs))
    if "out" in kwargs:
        return leaves([kwargs["out"]])
    return leaves(args[:1]) if reach else ()

"""Indices that are lists or NumPy arrays, which become tensors before any other rule sees them."""

import struct
import types
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._native import torch_internals
from .lazy import real
from .rules import rule
from .session import Session

# Torch may read a shorter list as a tuple of keys.
_SHORTEST = 32
# Under a mode, torch looks at each element of a key for a tensor, which is slow from this length.
_SLOW = 1024
_SEQUENCES, _USUAL = (list, np.ndarray), Tensor.__getitem__


def _ids(part: Any) -> Any:
    """The array of a long sequence of integers, or else None."""
    if type(part) is np.ndarray:
        is_ids = part.dtype in (np.int64, np.int32) and part.size >= _SHORTEST
        return part if is_ids and min(part.strides) > 0 else None
    if type(part) is not list or len(part) < _SHORTEST or type(part[0]) not in (int, np.int64):
        return None
    try:
        return np.frombuffer(struct.pack(f"{len(part)}q", *part), np.int64)
    except (struct.error, TypeError):
        return None


def _converted(input: Any, key: Any) -> tuple[Any, int]:
    """The key with tensors for its long sequences, and how many ids those hold."""
    parts, count = [*key] if type(key) is tuple else [key], 0
    for place, part in enumerate(parts):
        if type(part) in _SEQUENCES and (ids := _ids(part)) is not None:
            parts[place] = torch.tensor(ids, dtype=torch.int64, device=input.device)
            count += ids.size
    return key if not count else tuple(parts) if type(key) is tuple else parts[0], count


@rule("__getitem__", first=True)
def _getitem(session: Session, input: Any, key: Any) -> Tensor | None:
    key, count = _converted(input, key)
    if not count:
        return None
    if count >= _SLOW and "__getitem__" not in vars(Tensor):
        Tensor.__getitem__ = _Converting()  # type: ignore[assignment,method-assign]
    result = session.instead(_USUAL, input, key)
    return real(input)[key] if result is None else result


def _index(tensor: Tensor, key: Any) -> Tensor:
    return _USUAL(tensor, _converted(tensor, key)[0])


class _Converting:
    """Converts the keys before torch looks at them. To the class, the method is still torch's."""

    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> Any:
        if tensor is None:
            return _USUAL
        return types.MethodType(_USUAL if torch_internals.top_mode() is None else _index, tensor)


torch_internals.never_compile(_Converting.__get__, with_callees=True)
torch_internals.never_compile(_index, with_callees=True)

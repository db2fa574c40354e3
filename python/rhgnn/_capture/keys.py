"""Indices that are lists or NumPy arrays, which become tensors before any other rule sees them."""

import operator
import struct
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .lazy import real
from .rules import rule
from .session import Session

# Torch may read a shorter list as a tuple of keys.
_SHORTEST = 32
# Under any mode, torch looks at each id of an array for a tensor, which takes as long as moving so
# many elements. A method of our own on Tensor would avoid that, but makes every tensor a sequence.
_ELEMENTS_PER_ID = 192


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


@rule("__getitem__", first=True)
def _getitem(session: Session, input: Any, key: Any) -> Tensor | None:
    parts = key if type(key) is tuple else (key,)
    session.saved -= _ELEMENTS_PER_ID * sum(p.size for p in parts if type(p) is np.ndarray)
    converted = [*parts]
    for place, part in enumerate(parts):
        if type(part) in (list, np.ndarray) and (ids := _ids(part)) is not None:
            converted[place] = torch.tensor(ids, dtype=torch.int64, device=input.device)
    if all(map(operator.is_, converted, parts)):
        return None
    key = tuple(converted) if type(key) is tuple else converted[0]
    result = session.instead(Tensor.__getitem__, input, key)
    return real(input)[key] if result is None else result

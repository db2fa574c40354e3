"""Checks the value of a setting, which may also be given as the text of a flag."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np


def _number(kind: type, low: float, high: float, wanted: str) -> Callable[[Any], Any]:
    """Returns a check for numbers in [low, high)."""

    def convert(given: Any) -> Any:
        try:
            is_exact = kind is int and not isinstance(given, str)
            value = operator.index(given) if is_exact else kind(given)
        except (TypeError, ValueError):
            value = math.nan
        if isinstance(given, bool) or not low <= value < high:
            raise ValueError(f"expected {wanted}, got {given!r}")
        return value

    return convert


COUNT = _number(int, 1, 2**31, "a whole number from 1 to 2^31 - 1")
SEED = _number(int, 0, 2**63, "a whole number from 0 to 2^63 - 1")
RATE = _number(float, 0, 1, "a number from 0 up to, but not including, 1")
STEP = _number(float, 0, 1e30, "a number from 0 to 1e30")
SHARE = _number(float, 0, math.nextafter(1, 2), "a number from 0 to 1")
_DEPTH = _number(int, 0, 1000, "a number of layers")


def switch(given: Any) -> bool:
    if not isinstance(given, bool | np.bool_):
        raise ValueError(f"expected True or False, got {given!r}")
    return bool(given)


def _parts(given: Any) -> list[Any]:
    if isinstance(given, str):
        return given.split("/")
    return list(given) if isinstance(given, list | tuple) else [given]


def depths(given: Any) -> int | list[int]:
    """A number of layers, or several as in 0/0/1."""
    numbers = [_DEPTH(part) for part in _parts(given)]
    return numbers[0] if len(numbers) == 1 else numbers


def shares_of(split: Any) -> list[float]:
    return [float(share) for share in _parts(split)]


def split_text(given: Any) -> str:
    """Three percentages, in the one spelling that a checkpoint compares."""
    try:
        shares = shares_of(given)
    except (TypeError, ValueError):
        shares = []
    if len(shares) != 3 or not (shares[0] > 0 <= min(shares) and abs(sum(shares) - 100) < 1e-9):
        raise ValueError(
            "expected the percentages to train, validate and test on, which add up to 100 as in "
            f"50/25/25, got {given!r}"
        )
    return "/".join(f"{share:.12g}" for share in shares)

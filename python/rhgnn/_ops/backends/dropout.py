"""The kernels' dropout draws and masks, also as torch operations that give the same bits."""

import torch
from torch import Tensor

from ..._native import streams
from ..._native.abi import MASK_BITS
from .interface import Seed


def mask_words(width: int) -> int:
    return (width + MASK_BITS - 1) // MASK_BITS


def new_mask(x: Tensor, rows: int, relu: bool, rate: float) -> Tensor:
    """Room for a bit per element that a gradient passes through; none if all do."""
    return x.new_empty(rows, mask_words(x.shape[1]) if relu or rate > 0 else 0, dtype=torch.int16)


def seed_value(seed: Tensor | None, rate: float, x: Tensor) -> Seed:
    """The seed as x's back end takes it. One on x's device stays there."""
    if seed is None:
        return 0
    if seed.dtype != torch.int64 or seed.numel() != 1:
        raise TypeError(f"a seed is one int64, not {seed.dtype} of shape {tuple(seed.shape)}")
    is_capturing = streams.is_capturing(x.device)
    if seed.device == x.device and (is_capturing or not x.is_cpu):
        return seed
    if is_capturing and rate > 0:
        raise RuntimeError(
            "this dropout's seed is on the host, so a CUDA graph would drop the same elements on "
            "every replay. A streamed or sharded model cannot be captured while it trains."
        )
    return int(seed)


def _signed(value: int, bits: int) -> int:
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def _shifted(x: Tensor, by: int) -> Tensor:
    """The shift of an unsigned number, which torch lacks on most devices."""
    return (x >> by) & ((1 << 8 * x.element_size() - by) - 1)


def scale(rate: float) -> float:
    return 0.0 if rate >= 1 else 1 / (1 - rate)


def is_kept(seed: Seed, rows: Tensor, first_column: int, width: int, rate: float) -> Tensor:
    """Whether each column of each of these rows survives."""
    columns = torch.arange(
        first_column, first_column + width, dtype=torch.int32, device=rows.device
    )
    return is_kept_at(seed, rows, columns, rate)


def is_kept_at(seed: Seed, rows: Tensor, columns: Tensor, rate: float) -> Tensor:
    """The same for any int32 columns."""
    z = (rows + 1) * _signed(0x9E3779B97F4A7C15, 64) + seed
    z = (z ^ _shifted(z, 30)) * _signed(0xBF58476D1CE4E5B9, 64)
    z = (z ^ _shifted(z, 27)) * _signed(0x94D049BB133111EB, 64)
    z = (z ^ _shifted(z, 31)).unsqueeze(1)
    start, salt = (z << 32 >> 32).int(), (z >> 32).int()
    h = start + columns * _signed(0x9E3779B9, 32)
    h = (h ^ _shifted(h, 16)) * 0x7FEB352D
    h = (h ^ _shifted(h, 15) ^ salt) * _signed(0x846CA68B, 32)
    return _shifted(h, 1) > int(rate * 2**31) - 1


def _bits(device: torch.device) -> Tensor:
    return torch.arange(MASK_BITS, dtype=torch.int32, device=device)


def packed(passed: Tensor) -> Tensor:
    """A bit for each element, in whole words a row."""
    rows, width = passed.shape
    words = mask_words(width)
    padded = passed.new_zeros(rows, words * MASK_BITS, dtype=torch.int32)
    padded[:, :width] = passed
    sums = (padded.view(rows, words, MASK_BITS) << _bits(passed.device)).sum(2, dtype=torch.int32)
    return (sums << 16 >> 16).short()


def unpacked(mask: Tensor, width: int) -> Tensor:
    return ((mask.int().unsqueeze(2) >> _bits(mask.device)) & 1).bool().flatten(1)[:, :width]

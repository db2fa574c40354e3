"""Tells whether a first replay has given what the eager pass did."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .torch_internals import arrays


def agree(found: Sequence[Tensor | None], expected: Sequence[Tensor | None]) -> bool:
    """Torch's sums on a GPU have no fixed order, so the two may differ by rounding."""
    for ours, theirs in zip(found, expected, strict=True):
        if ours is None or theirs is None:
            if ours is not theirs:
                return False
        elif (ours.layout, ours.requires_grad) != (theirs.layout, theirs.requires_grad) or not all(
            map(_is_close, arrays(ours.detach()), arrays(theirs.detach()))
        ):
            return False
    return True


def _is_close(ours: Tensor, theirs: Tensor) -> bool:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    if not ours.is_floating_point() or not ours.numel():
        return ours.equal(theirs)
    error, largest = torch.finfo(ours.dtype).eps ** 0.5, theirs.nan_to_num(0, 0, 0).abs().max()
    return bool(torch.isclose(ours, theirs, 0, error * float(largest), equal_nan=True).all())

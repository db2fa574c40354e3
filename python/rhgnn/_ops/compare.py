"""The cache's comparison off the CPU: one launch for each tensor, and then one wait."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._native.torch_internals import is_ordinary
from .._sparse import cache
from .backends import choice
from .backends.cuda import blocks_to_compare
from .backends.torch_ops import TORCH


def first_equal(given: Sequence[Tensor], candidates: Sequence[Sequence[Tensor]]) -> int | None:
    """The place of the first list of private copies that equals the tensors."""
    blocks = blocks_to_compare(max(map(Tensor.numel, given)))
    shape = len(candidates), len(given), blocks
    differs = torch.empty(shape, dtype=torch.float32, device=given[0].device)
    backend = choice.kernels_for(differs) or TORCH
    for column, tensor in enumerate(given):
        if not is_ordinary(tensor):  # a subclass may have no memory for the kernel to read
            tensor = differs.new_empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
        vector = tensor.detach().reshape(-1)
        for row, copies in enumerate(candidates):
            backend.compare(vector, copies[column], differs[row, column])
    found = differs.cpu().flatten(1).any(1).tolist()
    return found.index(False) if False in found else None


cache.first_equal_on_device = first_equal

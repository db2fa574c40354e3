"""What autocast does to the calls that rules know. It leaves any other's operands as they are."""

import torch
from torch.nn import functional

from .rules import spellings

_PRODUCTS = frozenset(
    spellings("linear", "matmul", "__matmul__", "mm", "spmm", "bmm", "addmm")
).union((torch.sparse.mm, torch.sparse.addmm))
_WIDENED = "sum exp log log1p rsqrt pow __pow__ square softplus softmax log_softmax layer_norm"
_EINSUM, _BILINEAR = frozenset(spellings("einsum")), frozenset(spellings("bilinear"))

# By the type of device: the calls in half precision, those in float32, and those of which autocast
# sees only the parts.
POLICIES = {
    "cpu": (_PRODUCTS, frozenset(), _EINSUM | _BILINEAR),
    "cuda": (_PRODUCTS | _EINSUM, {*spellings(*_WIDENED.split()), functional.normalize}, _BILINEAR),
}


def is_known(func: object, device: torch.device) -> bool:
    return device.type in POLICIES and func not in POLICIES[device.type][2]


def dtype_for(func: object, device: torch.device) -> torch.dtype | None:
    """What the call's floating-point operands are cast to, but for those of float64."""
    in_half, in_single, _ = POLICIES[device.type]
    if not torch.is_autocast_enabled(device.type):
        return None
    if func in in_half:
        return torch.get_autocast_dtype(device.type)
    return torch.float32 if func in in_single else None

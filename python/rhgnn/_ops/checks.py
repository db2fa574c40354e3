"""The checks that ops share. Back ends check nothing, and a wrong pointer would be fatal."""

import torch
from torch import Tensor

DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def check_device(tensor: Tensor, x: Tensor, name: str) -> None:
    if not (tensor.is_cpu and x.is_cpu) and tensor.device != x.device:
        raise ValueError(
            f"{name} is on device {tensor.device}, but the features are on {x.device}. "
            "Move both to one device with .to()."
        )


def matrix(x: Tensor, rows: int | None = None) -> Tensor:
    """An op's first tensor, contiguous."""
    if x.dtype not in DTYPES or x.layout != torch.strided:
        raise TypeError(f"the kernels take dense floating-point tensors, not {x.type()}")
    if x.dim() != 2 or (rows is not None and x.shape[0] != rows):
        wanted = "a matrix" if rows is None else f"a matrix with {rows} rows"
        raise ValueError(f"expected {wanted}, not a tensor of shape {tuple(x.shape)}")
    return x.contiguous()


def check_heads(heads: int, x: Tensor) -> None:
    if heads < 1 or x.shape[1] % heads:
        raise ValueError(f"{x.shape[1]} columns cannot be divided into {heads} heads")


def check_factor(tensor: Tensor, x: Tensor, name: str, *shape: int) -> None:
    """It must be dense and of this shape, with x's dtype and on its device."""
    if not (tensor.is_cpu and x.is_cpu):
        check_device(tensor, x, name)
    if tensor.shape != shape or tensor.dtype != x.dtype or tensor.layout != torch.strided:
        raise ValueError(
            f"{name} must be a dense {x.dtype} tensor of shape {shape}, "
            f"but is a {tensor.dtype} one of shape {tuple(tensor.shape)}"
        )


def matching(tensor: Tensor, x: Tensor, name: str, *shape: int) -> Tensor:
    """A contiguous tensor that has passed ``check_factor``."""
    check_factor(tensor, x, name, *shape)
    return tensor.contiguous()

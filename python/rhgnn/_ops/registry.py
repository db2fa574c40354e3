"""Registers ops with torch.library, and holds what their kernels have in common."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._structure import Args

_library = torch.library.Library("rhgnn", "DEF")


def define(
    schema: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    setup: Callable[..., None] | None = None,
    backward: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    name = schema.partition("(")[0]
    _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    for key in ("CPU", "SparseCPU", "SparseCsrCPU"):
        _library.impl(name, kernel, key)
    torch.library.register_fake(f"rhgnn::{name}", fake, lib=_library)
    if backward is not None:
        torch.library.register_autograd(
            f"rhgnn::{name}", backward, setup_context=setup, lib=_library
        )
    return getattr(torch.ops.rhgnn, name).default


def save(ctx: Any, graph: tuple[Any, ...], *tensors: Tensor | None) -> None:
    """Saves a hypergraph's five arguments, and other tensors, for ``restore``."""
    ctx.save_for_backward(*tensors)
    # Saved-tensor hooks would copy the arrays, and a copy has no plans.
    ctx.graph = graph


def restore(ctx: Any) -> tuple[Args, tuple[Any, ...]]:
    return ctx.graph, ctx.saved_tensors


def is_precise(x: Tensor) -> bool:
    """Whether x is float64 rather than float32."""
    if x.dtype not in (torch.float32, torch.float64):
        raise TypeError(f"the kernels take float32 or float64, not {x.dtype}")
    return x.dtype == torch.float64


def borrowed(tensor: Tensor, like: Tensor, *shape: int) -> Tensor:
    """A tensor that Go may read as contiguous, with this shape and ``like``'s dtype."""
    if tensor.shape != shape or tensor.dtype != like.dtype:
        raise ValueError(
            f"expected a {like.dtype} tensor of shape {shape}, "
            f"but got a {tensor.dtype} one of shape {tuple(tensor.shape)}"
        )
    return tensor.contiguous()


def draw_seed(rate: float) -> Tensor | None:
    """A dropout seed from torch's generator, so that seeding and checkpointing work."""
    return torch.randint(2**62, (), device="cpu") if rate > 0 else None

"""Brings what a hypergraph keeps on the CPU to the features' device, copying it only once."""

import torch
from torch import Tensor

from .._structure import SCHEMA, Args
from .registry import define
from .weighted import ends

# A CPU tensor that never changes, on the device and in the dtype of `like`.
resident = define(
    "resident(Tensor like, Tensor constant) -> Tensor",
    lambda like, constant: constant.to(like.dtype, copy=True),
    lambda like, constant: like.new_empty(constant.shape),
)

# `ends`, on the device of `like`.
ends_like = define(
    f"ends_like(Tensor like, {SCHEMA}) -> Tensor",
    lambda like, *graph: ends(*graph),
    lambda like, members, *graph: like.new_empty(2, members.shape[-1], dtype=torch.int64),
)


def beside(x: Tensor, constant: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A constant of the hypergraph's on x's device, by default in x's dtype. It is to read only."""
    dtype = x.dtype if dtype is None else dtype
    if x.is_cpu:
        return constant.to(dtype)
    return resident(torch.empty(0, dtype=dtype, device=x.device), constant)


def ends_beside(x: Tensor, graph: Args) -> Tensor:
    """Each incidence's vertex over its hyperedge, on x's device."""
    return ends(*graph) if x.is_cpu else ends_like(torch.empty(0, device=x.device), *graph)

"""ReLU and dropout in one pass, where no aggregation comes just before them."""

from typing import Any

import torch
from torch import Tensor

from .._native import buffers
from .._native.library import library
from .propagate import gate, new_mask
from .registry import define, is_precise


def _activate(x: Tensor, relu: bool, rate: float, seed: Tensor | None) -> tuple[Tensor, Tensor]:
    x, (rows, width) = x.contiguous(), x.shape
    out, mask = buffers.empty(x, rows, width), new_mask(x, rows, relu, rate)
    library().call(
        "activate", torch.get_num_threads(), is_precise(x), rows, width,
        x.data_ptr(), out.data_ptr(), mask.data_ptr(), relu, rate, 0 if seed is None else int(seed),
    )  # fmt: skip
    return out, mask


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.rate = inputs[2]
    ctx.save_for_backward(output[1])


def _backward(ctx: Any, grad: Tensor, _: Any) -> tuple[Any, ...]:
    gated, _ = gate(
        grad, *ctx.saved_tensors, 0, ctx.rate, False, grad.shape[0], None, None, None, 0, 0
    )
    return gated, None, None, None


activate = define(
    "activate(Tensor x, bool relu, float rate, Tensor? seed) -> (Tensor, Tensor)",
    _activate,
    lambda x, relu, rate, seed: (x.new_empty(x.shape), new_mask(x, x.shape[0], relu, rate)),
    _setup,
    _backward,
)

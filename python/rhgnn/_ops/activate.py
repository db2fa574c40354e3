"""ReLU and dropout in one pass, where no aggregation comes just before them."""

from typing import Any

import torch
from torch import Tensor

from .._native import buffers
from .._native.graph import address
from .._native.library import library
from .propagate import gate, new_mask
from .registry import define, is_precise


def _activate(
    x: Tensor, vertices: Tensor | None, first_column: int,
    relu: bool, rate: float, seed: Tensor | None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """x is the rows ``vertices`` of a matrix, from ``first_column`` on; by default, all of it."""
    x, (rows, width) = x.contiguous(), x.shape
    if vertices is not None:
        if vertices.dtype != torch.int64 or vertices.shape != (rows,):
            raise ValueError(f"expected an int64 vertex id for each of the {rows} rows")
        vertices = vertices.contiguous()
    out, mask = buffers.empty(x, rows, width), new_mask(x, rows, relu, rate)
    library().call(
        "activate", torch.get_num_threads(), is_precise(x), rows, width,
        x.data_ptr(), out.data_ptr(), mask.data_ptr(), relu, rate, 0 if seed is None else int(seed),
        address(vertices), first_column,
    )  # fmt: skip
    return out, mask


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.rate = inputs[4]
    ctx.save_for_backward(output[1])


def _backward(ctx: Any, grad: Tensor, _: Any) -> tuple[Any, ...]:
    gated, _ = gate(
        grad, *ctx.saved_tensors, 0, ctx.rate, False, grad.shape[0], None, None, None, 0, 0
    )
    return gated, None, None, None, None, None


activate = define(
    "activate(Tensor x, Tensor? vertices, int first_column, bool relu, float rate, Tensor? seed)"
    " -> (Tensor, Tensor)",
    _activate,
    lambda x, vertices, first_column, relu, rate, seed: (
        x.new_empty(x.shape),
        new_mask(x, x.shape[0], relu, rate),
    ),
    _setup,
    _backward,
)

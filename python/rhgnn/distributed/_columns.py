"""Projection and the final result, which need all columns of a row, spread over the c axis."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._core.projection import projected
from ._axes import Axis, LinearMap
from ._grid import shares


def project(axis: Axis, x: Tensor, weight: Tensor) -> Tensor:
    """This rank's columns of X Wᵀ, from its columns of X and of W.

    Each partial product goes straight to the rank that keeps it, while the next is computed.
    """
    if axis.size == 1:
        return product(x, weight)
    pieces = weight.split(shares(len(weight), axis.size))
    terms, transfers = list[Tensor](), list[Any]()  # The terms are the total and the next to add.
    for steps in reversed(range(axis.size)):
        term = product(x, pieces[(axis.index + steps) % axis.size])
        while transfers:
            transfers.pop().wait()
        if len(terms) > 1:
            terms[0].add_(terms.pop())
        if steps:
            there = partial(axis.shift, steps, len(pieces[axis.index]))
            back = partial(axis.shift, -steps, term.shape[1])
            terms.append(LinearMap.apply(term, there, back, transfers.append))
    return terms[0].add_(term)


def product(x: Tensor, weight: Tensor) -> Tensor:
    if len(x) and weight.numel():
        return projected(x, weight, None)
    # An empty product stays in the graph, as the other ranks will wait for its gradient.
    dense = x if x.layout == torch.strided else weight.new_zeros(()).expand(x.shape)
    return dense @ weight.t()


def whole_rows(axis: Axis, x: Tensor, width: int) -> Tensor:
    """Trades some columns of all the rows for all the columns of some."""
    if axis.size == 1:
        return x
    heights, widths = shares(len(x), axis.size), shares(width, axis.size)
    height = heights[axis.index]
    sent, received = [n * x.shape[1] for n in heights], [height * n for n in widths]
    pieces = axis.swap(x.reshape(-1), sent, received).split(received)
    return torch.cat([piece.view(height, n) for piece, n in zip(pieces, widths, strict=True)], 1)

"""Sums and dot products straight from unsorted pairs, for a structure that is used only once.

Pair k sends row ``source[k]`` to row ``target[k]``. Heads are as in ``reduce.py``.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from .backends.interface import Backend
from .checks import check_device, check_heads, matching, matrix
from .definition import Gradients, Op, Size, define


def _ids(source: Tensor, target: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    for ids in (source, target):
        check_device(ids, x, "an index")
        if ids.dtype != torch.int32 or ids.shape != (source.numel(),):
            raise ValueError("the sources and the targets must be int32 vectors of one length")
    return source.contiguous(), target.contiguous()


@dataclass
class ListedSum(Op[Tensor]):
    """For each of so many rows, the sum of its senders' weighted rows, in the pairs' order."""

    x: Tensor
    values: Tensor | None
    source: Tensor
    target: Tensor
    rows: Size

    def run(self, backend: Backend) -> Tensor:
        ids, values = _ids(self.source, self.target, x := matrix(self.x)), self.values
        if values is not None:
            check_heads(heads := matrix(values).shape[1], x)
            values = matching(values, x, "the pairs' weight", ids[0].shape[0], heads)
        return backend.listed_sum(x, values, *ids, self.rows)

    def fake(self) -> Tensor:
        return self.x.new_empty(self.rows, self.x.shape[1])

    def save(self, result: Tensor) -> tuple[Tensor | None, ...]:
        self.heads = 1 if self.values is None else self.values.shape[1]
        return *self.save_factors("x", "values"), self.source, self.target

    def gradient(
        self, grad: Tensor, x: Tensor | None, values: Tensor | None, source: Tensor, target: Tensor
    ) -> Gradients:
        grads = Gradients()
        if "x" in self.wanted:
            grads["x"] = listed_sum(grad, values, target, source, self.first_rows)
        if x is not None:
            grads["values"] = listed_dots(x, grad, source, target, self.heads)
        return grads


@dataclass
class ListedDots(Op[Tensor]):
    """For each pair and head, its sender's row times its receiver's."""

    senders: Tensor
    receivers: Tensor
    source: Tensor
    target: Tensor
    heads: Size

    def run(self, backend: Backend) -> Tensor:
        check_heads(self.heads, x := matrix(self.senders))
        y = matching(self.receivers, x, "the receivers' matrix", len(self.receivers), x.shape[1])
        return backend.listed_dots(x, y, *_ids(self.source, self.target, x), self.heads)

    def fake(self) -> Tensor:
        return self.senders.new_empty(self.source.shape[0], self.heads)

    def save(self, result: Tensor) -> tuple[Tensor | None, ...]:
        self.rows = self.receivers.shape[0]
        return *self.save_factors("senders", "receivers"), self.source, self.target

    def gradient(
        self, grad: Tensor, x: Tensor | None, y: Tensor | None, source: Tensor, target: Tensor
    ) -> Gradients:
        return {
            "senders": None if y is None else listed_sum(y, grad, target, source, self.first_rows),
            "receivers": None if x is None else listed_sum(x, grad, source, target, self.rows),
        }


listed_sum, listed_dots = define(ListedSum), define(ListedDots)

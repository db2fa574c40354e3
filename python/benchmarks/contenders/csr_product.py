"""The fastest product with a fixed sparse matrix that plain torch offers."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from benchmarks.tensors import csr

_Kernel = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
_KERNELS: tuple[_Kernel, ...] = (torch.matmul, lambda a, x: torch.sparse.mm(a, x, "sum"))
_MIN_TRIALS = 2
_MAX_TRIALS = 15
_TRIAL_SECONDS = 0.05


class _Orientation:
    """An int32 CSR matrix, with whichever of torch's two kernels is faster at each width."""

    def __init__(self, matrix: torch.Tensor, widths: Iterable[int]) -> None:
        self.matrix = matrix
        self.kernels = {width: self._faster(width) for width in widths}

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        return self.kernels[x.shape[1]](self.matrix, x.contiguous())

    def _faster(self, width: int) -> _Kernel:
        x = torch.ones(self.matrix.shape[1], width)
        best = dict.fromkeys(_KERNELS, float("inf"))
        deadline = time.perf_counter() + _TRIAL_SECONDS
        for trial in range(1, _MAX_TRIALS + 1):
            for kernel in _KERNELS:
                start = time.perf_counter()
                kernel(self.matrix, x)
                best[kernel] = min(best[kernel], time.perf_counter() - start)
            if trial >= _MIN_TRIALS and time.perf_counter() > deadline:
                break
        return min(best, key=best.__getitem__)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, product: "CsrProduct") -> torch.Tensor:
        ctx.product = product
        return product.forward(x)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        return ctx.product.backward(grad), None


class CsrProduct:
    """x ↦ A x. Aᵀ is stored too, because torch would transpose A in every backward pass."""

    def __init__(
        self, matrix: torch.Tensor, transpose: torch.Tensor, widths: set[int], train: bool
    ) -> None:
        self.forward = _Orientation(matrix, widths)
        self.backward = _Orientation(transpose, widths if train else ())

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        return _Product.apply(x, self) if x.requires_grad else self.forward(x)


def transposed(matrix: torch.Tensor) -> torch.Tensor:
    height, width = matrix.shape
    columns = matrix.col_indices().numpy()
    rows = np.repeat(np.arange(height, dtype=np.int32), np.diff(matrix.crow_indices().numpy()))
    order = np.argsort(columns, kind="stable")
    indptr = np.concatenate([[0], np.cumsum(np.bincount(columns, minlength=width))])
    return csr(indptr, rows[order], matrix.values().numpy()[order], height)

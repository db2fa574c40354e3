"""Products with a weight on the CPU: by Go's kernels, which skip zeros, or else by torch's."""

import functools
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..._native import buffers
from ..._native.graph import address
from ..._native.library import is_float64, library
from ..._sparse.features import Features
from .compressed import features_of, read

# Each thread sums a copy of the weight's gradient, which must stay in its cache.
_LARGEST_WEIGHT = 1 << 18
# Where BLAS is slow, larger copies pay too, if each has so many rows and all so many elements.
_ROWS_PER_COPY, _ALL_COPIES = 128, 1 << 24


def suits_go(weight_elements: int) -> bool:
    """Whether Go multiplies dense rows by so large a weight. Without vectors, BLAS is faster."""
    return 0 < weight_elements <= _LARGEST_WEIGHT and library().kernels != "go"


def is_quicker(rows: int, weight_elements: int) -> bool:
    """Whether Go multiplies so many dense rows by so large a weight faster than BLAS does."""
    if suits_go(weight_elements):
        return True
    threads = torch.get_num_threads()
    fits = rows >= _ROWS_PER_COPY * threads and 0 < weight_elements * threads <= _ALL_COPIES
    return fits and library().kernels == "avx512" and _blas_has_short_vectors()


@functools.cache
def _blas_has_short_vectors() -> bool:
    """MKL does not use AVX-512 on AMD's processors, and so may take twice as long as Go."""
    info = Path("/proc/cpuinfo")
    return (
        torch.backends.mkl.is_available() and info.exists() and "AuthenticAMD" in info.read_text()
    )


def _is_for_go(x: Tensor, weight_elements: int) -> bool:
    has_kernels = x.dtype in (torch.float32, torch.float64) and x.layout == torch.strided
    return has_kernels and x.is_contiguous() and len(x) > 0 and is_quicker(len(x), weight_elements)


def _call(
    name: str, x: Tensor, features: Features | None, out_width: int, out: Tensor, *rest: Any
) -> Tensor:
    go, threads = library(), torch.get_num_threads()
    handle, dense = (features.value, 0) if features else (0, x.data_ptr())
    size = features.scratch_size(threads, out_width) if features else 0
    (scratch,) = buffers.POOL.allocate(out.dtype, (size,) if size else None)
    pointers = dense, scratch.data_ptr(), *rest, out.data_ptr()
    go.call(name, threads, is_float64(out), handle, *x.shape, out_width, size, *pointers)
    return out


def project(x: Tensor, weight: Tensor, token: Tensor | None, bias: Tensor | None) -> Tensor:
    """x · weightᵀ + bias."""
    features, out_width = features_of(x, token, read), weight.shape[0]
    out = buffers.empty(weight, x.shape[0], out_width)
    if features is None and not _is_for_go(x, weight.numel()):
        torch.mm(x, weight.t(), out=out)
        return out if bias is None else out.add_(bias)
    transposed = not weight.is_contiguous() and weight.stride() == (1, out_width)
    weight = weight if transposed else weight.contiguous()
    pointers = weight.data_ptr(), address(bias)
    return _call("project", x, features, out_width, out, transposed, *pointers)


def weight_grad(x: Tensor, grad: Tensor, token: Tensor | None) -> Tensor:
    """gradᵀ · x."""
    features, in_width, out_width = features_of(x, token, read), x.shape[1], grad.shape[1]
    if features is None and not _is_for_go(x, in_width * out_width):
        return torch.mm(grad.t(), x)
    out, grad = buffers.empty(grad, out_width, in_width), grad.contiguous()
    return _call("weight_grad", x, features, out_width, out, grad.data_ptr())

"""Reads a constant matrix, sparse or mostly zero, as pairs with values."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._native import tracing
from .._native.abi import FeatureLayout, FeatureSource
from .._native.torch_internals import coo_entries, unwrapped
from . import cache
from .arrays import LIMIT
from .entries import entries_of
from .features import Features, compress
from .incidences import Incidences
from .pairs import cached, footprint, listed, on_host, pairs_of, should_read


class Factor(NamedTuple):
    """A constant matrix that sends the vertices' rows to the hyperedges, by pairs with values."""

    pairs: Incidences
    values: Tensor | None = None

    def t(self) -> "Factor":
        return Factor(self.pairs.t(), self.values)


def factor_of(matrix: Tensor, is_new: bool = False) -> Factor | None:
    """A floating-point matrix as a Factor, or None where a sparse product would not pay.

    The zeros of a dense matrix are left out, so unlike a dense product's they do not spread a NaN
    or an infinity. On the CPU, a dense one is read only in float32 or float64. A matrix that
    ``is_new`` at each step gets no plan.
    """
    halves = (
        () if matrix.is_cpu and matrix.layout == torch.strided else (torch.float16, torch.bfloat16)
    )
    if matrix.dim() != 2 or matrix.dtype not in (torch.float32, torch.float64, *halves):
        return None
    (rows, columns), layout = matrix.shape, matrix.layout
    if not 0 < min(rows, columns) <= max(rows, columns) <= LIMIT // 3:
        return None
    if layout == torch.strided and not matrix.is_cpu:
        return _from_device(matrix, is_new)
    if layout == torch.strided:
        return None if matrix.is_neg() else _from_dense(matrix)
    if matrix.dense_dim():
        return None
    read = listed if is_new else pairs_of
    if layout == torch.sparse_coo:
        ids, values = coo_entries(matrix)
        return Factor(read(ids[1], ids[0], columns, rows), values)
    args: tuple[Tensor, Tensor, int]
    if layout == torch.sparse_csr:
        args = matrix.crow_indices(), matrix.col_indices(), columns
    elif layout == torch.sparse_csc:
        args = matrix.ccol_indices(), matrix.row_indices(), rows
    else:
        return None
    key = "compressed", args[2]
    pairs = _read_rows(*args, listed) if is_new else cached(key, args[:2], _read_rows, *args)
    return Factor(pairs if layout == torch.sparse_csr else pairs.t(), matrix.values().detach())


def _read_rows(bounds: Tensor, ids: Tensor, senders: int, read: Any = pairs_of) -> Incidences:
    if bounds[0] != 0 or bounds[-1] != len(ids) or (bounds.diff() < 0).any():
        raise IndexError(f"the compressed indices must rise from 0 to {len(ids)}")
    rows = torch.repeat_interleave(bounds.diff().int(), output_size=len(ids))
    return read(ids, rows, senders, len(bounds) - 1)


def _from_device(matrix: Tensor, is_new: bool) -> Factor | None:
    """The host reads the pairs, for a plan, once they are reused."""
    if (found := entries_of(matrix)) is None or found.unchecked is not None:
        return None
    pairs, values = found.pairs, found.values
    if is_new:
        return Factor(pairs, values)
    stored = pairs.t() if pairs.is_transposed else pairs
    entry = cache.find("on host", (), stored.members)
    if entry is None and pairs.is_on_device and should_read(pairs):
        entry = cache.add("on host", (), on_host(stored), footprint(pairs), stored.members)
    if entry is not None:
        pairs = entry.value.t() if pairs.is_transposed else entry.value
    return Factor(pairs, values)


def _from_dense(matrix: Tensor) -> Factor | None:
    by_column = not matrix.is_contiguous()
    x = matrix.t() if by_column else matrix
    if not x.is_contiguous():
        return None
    if (entry := _dense_entry(x)) is None:
        return None
    return entry.value[1].t() if by_column else entry.value[1]


@tracing.whole
def _dense_entry(x: Tensor) -> cache.CacheEntry | None:
    if (entry := cache.find("dense", (x,), matches=lambda read, x: read[0].holds(x))) is None:
        with torch.inference_mode(False):
            read = _read_dense(unwrapped(x))
        if read is None:
            return None
        entry = cache.add("dense", (x,), read, footprint(read[1].pairs), copies=())
    return entry


def _read_dense(x: Tensor) -> tuple[Features, Factor] | None:
    """The entries that are not zero are the private copy of a dense matrix."""
    source = FeatureSource(FeatureLayout.DENSE_FACTOR, *x.shape, x.numel(), -1, values=x.data_ptr())
    if (features := compress(x, source)) is None:
        return None
    ids, values = coo_entries(features.as_coo(x))
    if len(values) > LIMIT:
        return None
    return features, Factor(pairs_of(ids[1], ids[0], x.shape[1], x.shape[0]), values)

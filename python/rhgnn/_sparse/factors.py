"""Reads a constant matrix, sparse or mostly zero, as pairs with values."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._native import tracing
from .._native.library import library
from .._native.torch_internals import coo_entries, unwrapped
from . import cache
from .arrays import LIMIT
from .entries import entries_of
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
    or an infinity. On the CPU, only float32 and float64 are read, and nothing is kept of a sparse
    matrix that ``is_new`` at each step.
    """
    halves = () if matrix.is_cpu else (torch.float16, torch.bfloat16)
    if matrix.dim() != 2 or matrix.dtype not in (torch.float32, torch.float64, *halves):
        return None
    (rows, columns), layout = matrix.shape, matrix.layout
    if not 0 < min(rows, columns) <= max(rows, columns) <= LIMIT // 3:
        return None
    if layout == torch.strided and not matrix.is_cpu:
        return _from_device(matrix)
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


def _from_device(matrix: Tensor) -> Factor | None:
    """The host reads the pairs, for a plan, once they are reused."""
    if (found := entries_of(matrix)) is None or found.unchecked is not None:
        return None
    pairs, values, _ = found
    stored = pairs.t() if pairs.is_transposed else pairs
    entry = cache.find("on host", (), stored.members)
    if entry is None and pairs.is_on_device and should_read(pairs):
        entry = cache.add("on host", (), on_host(stored), footprint(pairs), stored.members)
    if entry is not None:
        pairs = entry.value.t() if pairs.is_transposed else entry.value
    return Factor(pairs, values)


def _scanned(x: Tensor, *arrays: Any) -> tuple[int, ...]:
    """The arguments of Go's scans."""
    pointers = (array.data_ptr() for array in (x, *arrays))
    return torch.get_num_threads(), x.dtype == torch.float64, *x.shape, *pointers


def _has_entries(read: tuple[Tensor, Factor], x: Tensor) -> bool:
    """The entries that are not zero are the private copy of a dense matrix."""
    bounds, (pairs, values) = read
    return bool(library().ask("has_entries", *_scanned(x, bounds, pairs.members, values)))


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
    if (entry := cache.find("dense", (x,), matches=_has_entries)) is None:
        with torch.inference_mode(False):
            read = _read_dense(unwrapped(x))
        if read is None:
            return None
        entry = cache.add("dense", (x,), read, footprint(read[1].pairs), copies=())
    return entry


def _read_dense(x: Tensor) -> tuple[Tensor, Factor] | None:
    bounds = torch.empty(len(x) + 1, dtype=torch.int64, device="cpu")
    pays = library().ask("count_entries", *_scanned(x, bounds))
    if not pays or (count := int(bounds[-1])) > LIMIT:
        return None
    columns, values = x.new_empty(count, dtype=torch.int32), x.new_empty(count)
    library().call("list_entries", *_scanned(x, bounds, columns, values))
    if values.isnan().any():  # it would never compare equal
        return None
    return bounds, Factor(_read_rows(bounds, columns, x.shape[1]), values)

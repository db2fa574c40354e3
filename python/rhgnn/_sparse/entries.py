"""Reads a matrix on a device, sparse or mostly zero, as pairs that stay there, with values.

The first reading waits for the device. Later ones wait only for the cache's comparison.
"""

import weakref
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .._native import streams, tracing
from .._native.torch_internals import coo_entries, without_transforms
from . import cache
from .arrays import LIMIT
from .incidences import Incidences
from .pairs import read_pairs

# A dense matrix is read if at most one of so many elements is not zero.
_SPARSEST = 5
_SAMPLED_ROWS, _MOST_VIEWS = 64, 16
# A dense matrix that is new or has been edited at so many readings in a row is read no more.
_MOST_MISSES = 3
# Of a pair: its two orders, its value, and the private copy.
_BYTES = 36
_PACKED = torch.float32, torch.float16, torch.bfloat16


class Entries(NamedTuple):
    """The pairs lead from a matrix's columns to its rows."""

    pairs: Incidences
    values: Tensor
    entry: cache.CacheEntry
    # The private copy of a dense matrix, if the caller has yet to compare the two on the device.
    unchecked: Tensor | None = None


class _Scans:
    """What is known of a dense matrix without comparing it. It decides only whether to read it."""

    def __init__(self) -> None:
        self.nonzeros = self.misses = 0
        self.is_reused = False
        # The addresses of the weights that have multiplied it, until one does so again.
        self.weights: set[int] = set()
        self.latest: Callable[[], cache.CacheEntry | None] = type(None)


def _scans_of(x: Tensor) -> _Scans:
    """They hang on the storage, as a matrix that lasts one step must add nothing to the cache."""
    by_view = vars(x.untyped_storage()).setdefault("_rhgnn_scans", {})
    key = x.shape, x.dtype, x.storage_offset()
    if key not in by_view and len(by_view) >= _MOST_VIEWS:
        by_view.clear()
    return by_view.get(key) or by_view.setdefault(key, _Scans())


@tracing.untraced
def is_worth_reading(x: Tensor, weight: Tensor, most: int) -> bool:
    """Whether a dense x may have at most so many entries, and has met this weight before.

    So nothing waits for a matrix that lasts only one step, or for one that has proved dense.
    """
    if not (x.is_contiguous() or (x := x.t()).is_contiguous()):
        return False
    scans = _scans_of(x)
    if not scans.is_reused:
        scans.is_reused = weight.data_ptr() in scans.weights
        scans.weights.add(weight.data_ptr())
    return scans.is_reused and scans.nonzeros <= min(most, x.numel() // _SPARSEST)


def entries_of(x: Tensor) -> Entries | None:
    """The entries of a COO, CSR or dense matrix, or None if it is to be multiplied as it is.

    Inside a CUDA graph, each replay asserts that a sparse matrix's indices are those that it last
    had. A dense one gets its last entries, unchecked.
    """
    if not 0 < min(x.shape) <= max(x.shape) < LIMIT:
        return None
    if x.layout != torch.strided:
        return _of_sparse(x)
    if x.numel() > LIMIT or x.is_neg():
        return None
    if x.is_contiguous():
        return _of_dense(x)
    found = _of_dense(x.t()) if x.t().is_contiguous() else None
    return found and found._replace(pairs=found.pairs.t())


def arrays_of(x: Tensor) -> tuple[Tensor, ...]:
    """A sparse matrix's two arrays of indices and its values, as they are stored."""
    if x.layout != torch.sparse_coo:
        return x.crow_indices(), x.col_indices(), x.values()
    ids, values = coo_entries(x)
    return *ids.unbind(), values


def _of_sparse(x: Tensor) -> Entries:
    rows, columns, values = arrays_of(x)
    lengths = len(columns) if x.layout == torch.sparse_coo else x.shape[0] + 1, len(values)
    if (len(rows), len(columns)) != lengths:
        raise ValueError("the sparse features' indices do not match their shape and values")
    key, ids = ("entries", x.layout, x.shape), (rows, columns)
    entry = cache.find(key, ids, columns)
    if entry is None and streams.is_capturing(x.device):
        entry = cache.assumed(key, ids, columns)
    if entry is None:
        rows = rows if x.layout == torch.sparse_coo else _expanded(rows, len(columns))
        try:
            pairs = _pairs(rows, columns, x)
        except IndexError:
            shape = f"{x.shape[0]} × {x.shape[1]}"
            raise ValueError(
                f"the sparse features have indices outside their {shape} shape"
            ) from None
        entry = cache.add(key, ids, pairs, _BYTES * pairs.count, columns)
    entry.value.forms.ready()
    return Entries(entry.value, values.detach(), entry)


def _expanded(bounds: Tensor, count: int) -> Tensor:
    """Each entry's row, or -1 if the bounds are not those of a CSR matrix. It does not wait."""
    are_valid = (bounds[0] == 0) & (bounds[-1] == count) & (bounds.diff() >= 0).all()
    places = torch.arange(count, dtype=bounds.dtype, device=bounds.device)
    return torch.searchsorted(bounds.contiguous(), places, right=True) * are_valid - 1


def _pairs(rows: Tensor, columns: Tensor, x: Tensor) -> Incidences:
    with torch.inference_mode(False), without_transforms():
        return read_pairs(columns, rows, x.shape[1], x.shape[0])


def _of_dense(x: Tensor) -> Entries | None:
    scans, most = _scans_of(x), x.numel() // _SPARSEST
    if scans.nonzeros > most:
        return None
    entry, unchecked = cache.find("entries", (x,)), None
    if entry is not None:
        scans.misses = 0
    elif not streams.is_capturing(x.device):
        entry = _read(x.detach(), scans, most)
    elif scans.nonzeros and (entry := scans.latest()):  # a matrix of zeros has yet to be filled
        (unchecked,) = entry.ready_copies()
    if entry is None:
        return None
    pairs, values = entry.value
    pairs.forms.ready()
    scans.nonzeros, scans.is_reused, scans.latest = pairs.count, True, weakref.ref(entry)
    return Entries(pairs, values.ready(), entry, unchecked)


def _read(x: Tensor, scans: _Scans, most: int) -> cache.CacheEntry | None:
    scans.misses, scans.nonzeros = scans.misses + 1, x.numel()
    sample = x[:: len(x) // _SAMPLED_ROWS + 1]
    if scans.misses > _MOST_MISSES or int(sample.count_nonzero()) * _SPARSEST > 2 * sample.numel():
        return None
    with torch.inference_mode(False):
        places = x.reshape(-1).nonzero()[:, 0]
        if len(places) > most:
            return None
        values = x.reshape(-1)[places]
        copy = (
            cache.private_copy(x) if x.dtype == torch.float64 else packed(places, values, x.numel())
        )
        read = _pairs(places // x.shape[1], places % x.shape[1], x), streams.Kept(values)
    return cache.add("entries", (x,), read, _BYTES * len(places) + copy.nbytes, copies=[copy])


def packed(places: Tensor, values: Tensor, count: int) -> Tensor:
    """The private copy of so many numbers, which are 0 but at these ascending places.

    It is int32, and kernels/compare.cu has its layout.
    """
    starts = torch.arange(0, count, 32, device=places.device)
    bits = torch.zeros_like(starts).index_add_(0, places >> 5, 1 << (places & 31))
    runs = torch.stack([bits << 32 >> 32, torch.searchsorted(places.contiguous(), starts)], 1)
    return torch.cat([runs.int().flatten(), values.float().view(torch.int32)])


def packed_copy(x: Tensor) -> Tensor | None:
    """The private copy of a dense matrix on a device, if it is mostly zeros. It may be shared."""
    if x.is_cpu or x.layout != torch.strided or x.dim() != 2 or not 0 < x.numel() <= LIMIT:
        return None
    if x.dtype not in _PACKED or not x.is_contiguous() or x.is_neg():
        return None
    if entry := cache.find("entries", (x,)):
        return entry.ready_copies()[0]
    with torch.inference_mode(False):
        if int((numbers := x.detach().view(-1)).count_nonzero()) * _SPARSEST > len(numbers):
            return None
        return packed(places := numbers.nonzero()[:, 0], numbers[places], len(numbers))


def is_packed(given: Tensor, kept: Tensor) -> bool:
    return given.is_floating_point() and not kept.is_floating_point()


def unpacked(copy: Tensor, count: int) -> Tensor:
    """The float32 numbers that ``packed`` was given. It does not wait."""
    runs, values = copy.split([words := (count + 31) // 32 * 2, len(copy) - words])
    shifts = torch.arange(32, dtype=torch.int32, device=copy.device)
    bits = (runs[::2, None] >> shifts & 1).flatten()[:count]
    listed = torch.cat([values.new_zeros(1), values])
    return listed.index_select(0, bits.cumsum(0, dtype=torch.int32) * bits).view(torch.float32)

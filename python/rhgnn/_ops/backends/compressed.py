"""Feature matrices, compressed for sparse products: by Go on the CPU, and as pairs on a GPU.

The compressed rows hang on the storage of a small tensor, the token, which can pass through
autograd and the compiler. A copy of a token lacks them, and costs a second reading.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from ..._native import buffers
from ..._native.abi import FeatureLayout, FeatureSource, HopCall
from ..._native.library import library
from ..._native.torch_internals import coo_entries
from ..._sparse import Incidences, cache
from ..._sparse.features import Features, compress

# A dense matrix with fewer columns is not worth scanning for zeros.
NARROWEST = 32
F = TypeVar("F")


class DeviceFeatures(NamedTuple):
    """The pairs that lead from columns to rows, and a float32 for each."""

    pairs: Incidences
    values: Tensor
    # The pairs as Go takes them: towards the columns, and towards the rows.
    hops: tuple[HopCall, HopCall]
    # Inside a CUDA graph: the dense matrix, and flags that each replay sets if that has changed.
    check: tuple[Tensor, Tensor] | None = None


def read(
    x: Tensor, rows: Tensor | None = None, rate: float = 0.0, seed: int = 0
) -> Features | None:
    """Some rows of x after dropout, or None if x is dense and has too few zeros.

    Without dropout, a tensor whose entries are as they were gives the same object again.
    """
    major = minor = buffers.NOTHING
    if x.layout == torch.strided:
        layout, stored = FeatureLayout.DENSE, x
    elif x.layout == torch.sparse_coo:
        layout, ((major, minor), stored) = FeatureLayout.COO, coo_entries(x)
    else:
        major, minor, stored = x.crow_indices(), x.col_indices(), x.values()
        layout = FeatureLayout.CSR64 if major.dtype == torch.int64 else FeatureLayout.CSR32
        expected = (x.shape[0] + 1,), stored.shape, major.dtype
        if (major.shape, minor.shape, minor.dtype) != expected:
            raise ValueError("the sparse features' indices do not match their shape and values")
    listed, rows = (-1, buffers.NOTHING) if rows is None else (rows.numel(), rows.int())
    go, key = library(), ("compressed", x.shape, x.dtype, stored.storage_offset(), listed)
    # Go compares the entries with the earlier ones, which are the private copy.
    entry = None if rate else cache.find(key, (), stored)
    earlier = entry.value if entry and entry.value and entry.value.owner is go else None
    arrays = [*map(Tensor.contiguous, (major, minor, stored, rows))]
    source = FeatureSource(layout, *x.shape, stored.numel(), listed, *map(Tensor.data_ptr, arrays))
    features = compress(x, source, rate, seed, earlier)
    if entry is not None:
        entry.value = features
    elif features and not rate:
        count = go.ask("count_features", features.value)
        cache.add(key, (), features, (4 + x.itemsize) * count, stored)
    return features


def token_for(x: Tensor, features: Features | DeviceFeatures | None) -> Tensor:
    token = torch.zeros(1, dtype=torch.int64, device=x.device)
    vars(token.untyped_storage())["_rhgnn_features"] = (x.shape, x.dtype), features
    return token


def features_of(x: Tensor, token: Tensor | None, read: Callable[[Tensor], F | None]) -> F | None:
    """The compressed rows of x, or None if they are to be multiplied as they are."""
    if token is None:
        return None
    noted: Any = getattr(token.untyped_storage(), "_rhgnn_features", (None, None))
    is_forked = isinstance(noted[1], Features) and not noted[1].owner.alive
    return read(x) if is_forked or noted[0] != (x.shape, x.dtype) else noted[1]

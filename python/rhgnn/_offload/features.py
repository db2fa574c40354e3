"""The input features, dense or sparse, in memory or in a file, as a sweep reads them."""

import contextlib
import itertools
import os
from ctypes import byref
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._native.abi import Budget
from .._native.library import library
from .._native.torch_internals import unwrapped
from .._sparse.arrays import checked_csr
from .arrays import ArrayRows
from .itinerary import Itinerary
from .lane import Lane
from .pipeline import Pipeline
from .rows import Rows, even_spans
from .sweep import Source, over

Matrix = Tensor | ArrayRows
Features = Tensor | NDArray[Any] | str | os.PathLike[str]


def opened(features: Features, weight: Tensor) -> Matrix:
    """Checks the features against the first layer. A path is mapped anew on every call."""
    matrix: Any = features
    if isinstance(features, str | os.PathLike | np.ndarray):
        given = features if isinstance(features, np.ndarray) else Path(features)
        matrix = ArrayRows(given, weight.dtype)
        features = matrix.array
    if isinstance(features, Tensor):
        if not features.is_cpu:
            raise ValueError(
                f"the features are on device {features.device}, but an offloaded model streams "
                "them from the host: pass X.cpu()"
            )
        if features.dtype != weight.dtype:
            raise TypeError(
                f"the features have dtype {features.dtype}, but the model has {weight.dtype}"
            )
        if features.layout != torch.strided and features.requires_grad:
            raise ValueError("sparse features that require a gradient cannot be streamed")
    elif not isinstance(features, np.ndarray):
        raise TypeError(
            "the features must be a tensor, a NumPy array or the path of a .npy file, "
            f"not {type(features).__name__}"
        )
    elif features.dtype.kind not in "biuf":
        raise TypeError(f"the features must be real numbers, but have dtype {features.dtype}")
    if features.ndim != 2:
        raise ValueError(
            f"the features must have 2 dimensions, but have shape {tuple(features.shape)}"
        )
    if features.shape[1] != weight.shape[1]:
        raise ValueError(
            f"the features have {features.shape[1]} columns, but the model takes {weight.shape[1]}"
        )
    return matrix


def source_of(matrix: Matrix, budget: Budget) -> Source:
    """The features in blocks that fit the budget while they are projected."""
    if isinstance(matrix, ArrayRows):
        # An array of another type is copied as it is, and then converted.
        return _dense(matrix, matrix.array[:1].nbytes, budget)
    matrix = unwrapped(matrix.detach())
    if matrix.layout != torch.strided:
        return _sparse(matrix, budget)
    # Memory that torch cannot resize is not torch's: it belongs to an array or a mapped file.
    if not matrix.untyped_storage().resizable():
        return source_of(ArrayRows(matrix.numpy(force=True), matrix.dtype), budget)
    return _dense(Rows(matrix), 0, budget)


def keep_features(source: Source, itinerary: Itinerary, pipeline: Pipeline) -> None:
    """Continues the features in private copies, which the device keeps or else reads for itself.

    The copies of the call before serve again if they still equal the features.
    """
    given = [lane.rows for lane in source.lanes]
    kind = [(len(rows), rows.shape, rows.dtype, rows.is_file) for rows in given]
    if kind != itinerary.features[0] or not all(
        rows.ends_with(copy.matrix) for rows, copy in zip(given, itinerary.features[1], strict=True)
    ):
        itinerary.features = [], []  # their memory may serve the new ones
        itinerary.features = kind, [_private_copy(rows, itinerary, pipeline) for rows in given]
    for rows, copy in zip(given, itinerary.features[1], strict=True):
        pipeline.keep(copy)
        rows.continued(len(rows) - len(copy.matrix), copy)


def _private_copy(rows: Rows, itinerary: Itinerary, pipeline: Pipeline) -> Rows:
    """All the rows if they can be pinned, and otherwise those that the device can keep."""
    store, copy = itinerary.store, None
    if store.pins and not rows.is_file:
        with contextlib.suppress(MemoryError):  # a tensor may be a file's, and larger than RAM
            copy = store.empty(rows.dtype, len(rows), *rows.shape)
    if copy is None or not (pipeline.transport and pipeline.transport.reaches(copy)):
        count = len(rows) - pipeline.split(rows.dtype, len(rows), *rows.shape)
        copy = store.empty(rows.dtype, count, *rows.shape)
    for piece in rows.pieces(copy):
        rows.read(*piece)
    pipeline.keep(kept := Rows(copy))
    return kept


def _dense(rows: Rows, unconverted: int, budget: Budget) -> Source:
    sizes = rows.shape[0] * rows.dtype.itemsize, unconverted
    return over(rows, even_spans(len(rows), library().ask("dense_batch", byref(budget), *sizes)))


def _sparse(matrix: Tensor, budget: Budget) -> Source:
    """Only the non-zeros travel, as CSR."""
    offsets, columns, values = checked_csr(matrix)
    starts, bounds = np.array(offsets.numpy(), np.int64), np.empty(len(offsets), np.int64)
    arrays, width = (starts.ctypes.data, bounds.ctypes.data), matrix.shape[1]
    bounds = bounds[: library().ask("sparse_batches", byref(budget), len(matrix), *arrays) + 1]
    spans, entries = (list(itertools.pairwise(ends.tolist())) for ends in (bounds, starts[bounds]))

    def block(_: int, lengths: Tensor, ids: Tensor, values: Tensor) -> Tensor:
        shape = len(lengths), width
        indices = torch.stack([torch.repeat_interleave(lengths, output_size=len(ids)), ids])
        return torch.sparse_coo_tensor(indices, values, shape, check_invariants=False)

    lanes = [Lane(Rows(array), entries) for array in (columns, values)]
    return Source(spans, block, [Lane(Rows(offsets.diff()), spans), *lanes])

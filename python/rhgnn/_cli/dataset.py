"""The hypergraph, features and labels of an .npz file."""

import warnings

import numpy as np
import torch

import rhgnn
from rhgnn._cli.archive import Archive

_FEATURE_KEYS = ("x_shape", "x_indptr", "x_indices", "x_data")


def read_hypergraph(archive: Archive) -> rhgnn.Hypergraph:
    num_v = archive.integer("num_v")
    indptr = archive.vector("indptr", "integers")
    indices = archive.vector("indices", "integers")
    try:
        return rhgnn.Hypergraph.from_csr(num_v, indptr, indices)
    except (ValueError, TypeError) as error:
        raise archive.error(str(error)) from error


def read_labels(archive: Archive, num_v: int) -> np.ndarray:
    """Return each vertex's class, numbered from 0 without gaps; a negative one is unknown."""
    labels = archive.vector("labels", "integers", num_v)
    known = labels >= 0
    if not known.any():
        raise archive.error("'labels' gives no vertex a class (negative means unknown)")
    classes = np.full(num_v, -1)
    classes[known] = np.unique(labels[known], return_inverse=True)[1]
    return classes


def read_features(archive: Archive, num_v: int) -> torch.Tensor:
    """Return the file's features, or a sparse identity if it has none."""
    if not any(key in archive for key in _FEATURE_KEYS):
        vertices = np.arange(num_v)
        return _tensor(vertices, vertices, np.ones(num_v, np.float32), (num_v, num_v))

    height, width = archive.vector("x_shape", "integers", 2).tolist()
    if height != num_v or not 0 < width < 2**31:
        raise archive.error(
            f"'x_shape' is ({height}, {width}), but features need one row for each of the "
            f"{num_v} vertices and 1 to 2^31 - 1 columns"
        )
    indptr = archive.vector("x_indptr", "integers", num_v + 1)
    columns = archive.vector("x_indices", "integers")
    with np.errstate(over="ignore"):
        values = archive.vector("x_data", "numbers", len(columns)).astype(np.float32)
    if indptr[0] != 0 or indptr[-1] != len(columns) or (indptr[1:] < indptr[:-1]).any():
        raise archive.error(f"'x_indptr' must rise from 0 to len(x_indices) = {len(columns)}")
    outside = columns[(columns < 0) | (columns >= width)]
    if len(outside):
        raise archive.error(f"'x_indices' has column {outside[0]}, outside 0..{width - 1}")
    if not np.isfinite(values).all():
        raise archive.error("'x_data' has values that are NaN or infinite in float32")
    return _tensor(np.repeat(np.arange(num_v), np.diff(indptr)), columns, values, (num_v, width))


def _tensor(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]
) -> torch.Tensor:
    # Going through COO sorts each row and adds repeated entries, as torch's CSR requires.
    index = torch.from_numpy(np.stack([rows, columns]))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
        entries = torch.sparse_coo_tensor(index, torch.from_numpy(values), shape).coalesce()
        # The file can only store CSR, but a matrix this full multiplies faster dense.
        if len(values) > shape[0] * shape[1] / 4:
            return entries.to_dense()
        return entries.to_sparse_csr()

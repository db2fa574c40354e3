"""Turns what users give into checked flat arrays."""

import functools
import itertools
import numbers
import operator
import struct
from collections.abc import Iterable, Sequence, Sized
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._native import calls
from .._native.abi import Edit
from .._native.torch_internals import unwrapped

LIMIT = 2**31 - 1
_MERGE_OPS = {"mean": Edit.MEAN, "sum": Edit.SUM, "max": Edit.MAX}

Ids = NDArray[np.int32]
Weights = NDArray[np.float64]
Rows = tuple[Ids, Ids, Weights]  # normalised hyperedges: indptr, indices and weights


def count(value: Any, name: str) -> int:
    """A number of vertices or hyperedges."""
    try:
        if isinstance(value, bool):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if not 0 <= number <= LIMIT:
        raise ValueError(f"{name} is {number:,}, but must be between 0 and the limit of {LIMIT:,}")
    return number


def is_matrix(value: Any) -> bool:
    """Whether it is an array of torch's, NumPy's or SciPy's."""
    return isinstance(value, Tensor | np.ndarray) or hasattr(value, "tocoo")


def as_numpy(values: Any, name: str) -> NDArray[Any]:
    if isinstance(values, Tensor):
        values = unwrapped(values.detach().cpu())
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    try:
        return np.asarray(values)
    except (ValueError, RuntimeError) as error:
        raise TypeError(f"{name} must be an array of numbers: {error}") from None


def id_array(values: Any, name: str) -> NDArray[Any]:
    """A contiguous 1-D int32 or int64 array, which may be the caller's own."""
    ids = as_numpy(values, name)
    if ids.ndim != 1:
        raise ValueError(f"{name} must have one dimension, but has shape {ids.shape}")
    if ids.size > LIMIT + (name == "indptr"):
        raise ValueError(f"{name} has {ids.size:,} entries, which is over the limit of {LIMIT:,}")
    if ids.size and ids.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {ids.dtype}")
    if ids.size and ids.dtype == np.uint64 and ids.max() > LIMIT:
        raise ValueError(f"{name} holds {ids.max()}, which is over the limit of {LIMIT:,}")
    return np.ascontiguousarray(ids, np.int32 if ids.dtype == np.int32 else np.int64)


def flatten(e_list: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """The CSR arrays of dhg's ``e_list``: hyperedges, or the vertices of a single one."""
    if isinstance(e_list, np.ndarray | Tensor):
        table = as_numpy(e_list, "e_list")
        if table.size > LIMIT:
            raise ValueError(f"e_list has {table.size:,} incidences, over the limit of {LIMIT:,}")
        if table.dtype.kind in "iu" and table.ndim == 2:
            return np.arange(len(table) + 1) * table.shape[1], table.reshape(-1)
        e_list = table.tolist()
    if isinstance(e_list, str | bytes | dict) or not isinstance(e_list, Iterable):
        raise TypeError(f"e_list must be a list of hyperedges, not {type(e_list).__name__}")
    if isinstance(e_list, Sized) and _too_long(e_list):
        raise ValueError(f"e_list has more entries than the limit of {LIMIT:,}")
    edges = e_list if isinstance(e_list, list | tuple) else list(e_list)
    if edges and (isinstance(edges[0], numbers.Number) or getattr(edges[0], "ndim", 1) == 0):
        edges = [edges]
    try:
        indptr = np.zeros(len(edges) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, edges), np.int64, len(edges)), out=indptr[1:])
    except (TypeError, OverflowError):
        return _flatten_one_by_one(edges)
    if indptr.view(np.uint64).max() > LIMIT:
        raise ValueError(f"e_list has more incidences than the limit of {LIMIT:,}")
    if edges and isinstance(edges[0], np.ndarray | Tensor):
        edges = list(map(_as_list, edges))
    try:
        # Unlike NumPy, struct refuses to cut 1.7 down to 1.
        members: list[Any] = functools.reduce(list.__iadd__, edges, [])
        packed = struct.Struct(f"{indptr[-1]}i").pack(*members)
    except (TypeError, struct.error):
        return _flatten_one_by_one(edges)
    return indptr, np.frombuffer(bytearray(packed), np.int32)


def _as_list(edge: Any) -> Any:
    if isinstance(edge, Tensor):
        edge = unwrapped(edge.cpu())
    return edge.tolist() if hasattr(edge, "tolist") else edge


def _flatten_one_by_one(edges: Iterable[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The slow way, which takes ids such as 2.0 and can say which id is wrong."""
    indptr, indices = [0], []
    for e, edge in enumerate(edges):
        if isinstance(edge, Sized) and getattr(edge, "ndim", 1) != 0 and _too_long(edge):
            raise ValueError(f"hyperedge {e} has more vertices than the limit of {LIMIT:,}")
        if not isinstance(edge, Iterable) or getattr(edge, "ndim", 1) == 0:
            raise TypeError(f"hyperedge {e} must be a list of vertices, not {edge!r}")
        for member in _as_list(edge):
            vertex = member.item() if getattr(member, "ndim", 1) == 0 else member
            if not isinstance(vertex, int | float):
                raise TypeError(f"hyperedge {e} contains {vertex!r}, which is not an integer")
            if isinstance(vertex, float) and not vertex.is_integer():
                raise ValueError(f"hyperedge {e} contains {vertex!r}, which is not an integer")
            if abs(vertex) > LIMIT:
                raise ValueError(f"hyperedge {e} contains vertex {vertex}, outside 0..{LIMIT - 1}")
            indices.append(int(vertex))
        indptr.append(len(indices))
    return np.array(indptr, np.int64), np.array(indices, np.int64)


def _too_long(edge: Sized) -> bool:
    try:
        return len(edge) > LIMIT
    except OverflowError:
        return True


def normalise(num_v: int, indptr: Any, indices: Any) -> tuple[Ids, Ids]:
    """Checked copies of CSR arrays, with each hyperedge's vertices sorted."""
    pointers = id_array(indptr, "indptr").astype(np.int64, copy=False)
    members = id_array(indices, "indices")
    new_indptr, new_indices = np.empty(pointers.size, np.int32), np.empty(members.size, np.int32)
    sizes = num_v, pointers.size, members.size, members.dtype == np.int64
    calls.call("normalise", *sizes, pointers, members, new_indptr, new_indices)
    return new_indptr, new_indices


def from_pairs(num_v: int, num_e: int, vertices: Any, edges: Any) -> tuple[Ids, Ids]:
    """Like ``normalise``, for a list of incidences in any order."""
    left = id_array(vertices, "the vertices").astype(np.int64, copy=False)
    right = id_array(edges, "the hyperedges").astype(np.int64, copy=False)
    if left.size != right.size:
        raise ValueError(f"{left.size} vertices cannot be paired with {right.size} hyperedges")
    indptr, indices = np.empty(num_e + 1, np.int32), np.empty(left.size, np.int32)
    calls.call("from_pairs", num_v, num_e, left.size, left, right, indptr, indices)
    return indptr, indices


def checked_csr(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The offsets, columns and values of sparse features on the CPU. Torch does not check them."""
    rows, width = matrix.shape
    if matrix.dense_dim():
        matrix = matrix.to_dense().to_sparse()
    if matrix.layout == torch.sparse_csr:
        offsets, columns, values = matrix.crow_indices(), matrix.col_indices(), matrix.values()
    else:
        matrix = matrix.to_sparse().coalesce()
        (major, columns), values = matrix.indices(), matrix.values()
        offsets = torch.searchsorted(major, torch.arange(rows + 1, device="cpu"))
    lengths = offsets.diff()
    if not (
        (len(offsets), int(offsets[0]), int(offsets[-1])) == (rows + 1, 0, len(values))
        and columns.shape == values.shape
        and _within(lengths, width + 1)
        and _within(columns, width)
    ):
        raise ValueError(f"the sparse features have indices outside their {rows} × {width} shape")
    return offsets, columns, values


def _within(ids: Tensor, limit: int) -> bool:
    return not len(ids) or (int(ids.min()) >= 0 and int(ids.max()) < limit)


def refuse_learned(values: Any, name: str) -> None:
    if isinstance(values, Tensor) and values.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            f"{name} requires grad, but a Hypergraph stores a copy that gets no gradient. To learn "
            "weights, pass them to each call: e_weight, v2e_weight or e2v_weight of hg.v2v, or "
            f"hyperedge_weight of HypergraphConv. To store them as they are, detach() {name}."
        )


def weights(values: Any, size: int, name: str, of: str) -> Weights:
    """A new array of finite weights, from None, one number or one per item."""
    if values is None:
        return np.ones(size)
    refuse_learned(values, name)
    given = as_numpy(values, name)
    if given.dtype.kind not in "iufb":
        raise TypeError(f"{name} must be a number or a list of numbers, not {given.dtype}")
    if given.ndim and given.shape not in ((size,), (size, 1)):
        raise ValueError(f"{name} has shape {given.shape}, but needs one weight per {of}: {size}")
    result = np.full(size, given.reshape(-1), np.float64)
    if not np.isfinite(result).all():
        bad = int(np.argmin(np.isfinite(result)))
        raise ValueError(f"{of} {bad} has weight {result[bad]}, but {name} must be finite")
    return result


def merge_code(merge_op: str) -> int:
    if merge_op not in (known := tuple(_MERGE_OPS)):
        raise ValueError(f"merge_op must be one of {known}, not {merge_op!r}")
    return _MERGE_OPS[merge_op]


def merge(indptr: Ids, indices: Ids, e_weight: Weights, op: int) -> Rows:
    """Folds equal hyperedges into the first of them. It overwrites its normalised arguments."""
    kept = calls.count("merge", e_weight.size, indices.size, op, indptr, indices, e_weight)
    return _first(kept, indptr, indices, e_weight)


def replay(indptr: Ids, indices: Ids, e_weight: Weights, ops: NDArray[np.int8]) -> Rows:
    """Like ``merge``, with an operation for each row."""
    kept = calls.count("replay", e_weight.size, indices.size, indptr, indices, e_weight, ops)
    return _first(kept, indptr, indices, e_weight)


def _first(kept: int, indptr: Ids, indices: Ids, e_weight: Weights) -> Rows:
    if kept == e_weight.size:
        return indptr, indices, e_weight
    merged = weights(e_weight[:kept], kept, "the merged e_weight", "hyperedge")
    members = indices[: indptr[kept]]
    if 2 * members.size < indices.size:  # a view would hold on to mostly unused memory
        members = members.copy()
    return indptr[: kept + 1].copy(), members, merged


def pointers_of(sizes: NDArray[Any]) -> Ids:
    """The indptr of hyperedges with these sizes."""
    indptr = np.zeros(sizes.size + 1, np.int32)
    np.cumsum(sizes, out=indptr[1:])
    return indptr


def concatenate(parts: Sequence[Rows]) -> Rows:
    """New arrays, with one part's hyperedges after another's."""
    if not parts:
        return np.zeros(1, np.int32), np.zeros(0, np.int32), np.zeros(0)
    indptrs, indices, e_weights = zip(*parts, strict=True)
    count(sum(map(len, indices)), "the number of incidences")
    count(sum(map(len, e_weights)), "the number of hyperedges")
    sizes = np.concatenate([indptr[1:] - indptr[:-1] for indptr in indptrs])
    return pointers_of(sizes), np.concatenate(indices), np.concatenate(e_weights)


def select(rows: Rows, kept: NDArray[np.bool_]) -> Rows:
    """New arrays, with the hyperedges that are kept."""
    indptr, indices, e_weight = rows
    sizes = np.diff(indptr)
    return pointers_of(sizes[kept]), indices[np.repeat(kept, sizes)], e_weight[kept]


def owners(indptr: Ids) -> NDArray[np.int64]:
    """The hyperedge of each entry of indices."""
    return np.repeat(np.arange(indptr.size - 1), np.diff(indptr))


def tuples(indptr: Ids, indices: Ids) -> list[tuple[int, ...]]:
    members = tuple(indices.tolist())
    return [members[begin:end] for begin, end in itertools.pairwise(indptr.tolist())]

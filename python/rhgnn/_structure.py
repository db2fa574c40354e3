"""An immutable hypergraph, as the tensors that the ops take."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._hypergraph import arrays
from ._hypergraph.tracing import is_graph_input
from ._native import buffers
from ._native.graph import Graph, graph_of

# How every op takes a hypergraph: CSR arrays, or with no indptr a PyG hyperedge_index.
SCHEMA = "Tensor members, Tensor? indptr, Tensor? weights, SymInt num_v, SymInt num_e"
Args = tuple[Tensor, Tensor | None, Tensor | None, int, int]


class Structure:
    """Hyperedges with sorted members, and their weights. Nothing may write to its tensors.

    A vertex that a hyperedge lists twice makes two incidences. Per-incidence tensors run by vertex,
    then by hyperedge.
    """

    def __init__(
        self, members: Tensor, indptr: Tensor | None, weights: Tensor | None, num_v: int, num_e: int
    ) -> None:
        self.members, self.indptr, self.weights = members, indptr, weights
        self.num_v, self.num_e = num_v, num_e
        # Where a member repeats: the same hyperedges without the repeats, and each one's count.
        self.without_repeats: Structure | None = None
        self.counts: Tensor | None = None

    @staticmethod
    def of(
        num_v: int, indptr: arrays.Ids, indices: arrays.Ids, weights: arrays.Weights
    ) -> "Structure":
        """Takes over normalised arrays, which no other Structure may have."""
        with torch.inference_mode(False):
            members, pointers, edge_weights = map(torch.from_numpy, (indices, indptr, weights))
            structure = Structure(members, pointers, edge_weights, num_v, weights.size)
            first = np.ones(indices.size + 1, bool)
            np.not_equal(indices[1:], indices[:-1], out=first[1:-1])
            first[indptr] = True
            if not first.all():
                starts = np.flatnonzero(first)
                kept = indices[starts[:-1]]
                structure.without_repeats = Structure.of(
                    num_v, np.searchsorted(starts, indptr).astype(np.int32), kept, weights.copy()
                )
                counts = np.diff(starts)[np.argsort(kept, kind="stable")]
                structure.counts = torch.from_numpy(counts)
        return structure

    def arrays(self) -> tuple[arrays.Ids, arrays.Ids, arrays.Weights]:
        """Views of indptr, indices and weights, to read only."""
        assert self.indptr is not None and self.weights is not None
        return self.indptr.numpy(), self.members.numpy(), self.weights.numpy()

    def __reduce__(self) -> tuple[Any, ...]:
        return Structure.of, (self.num_v, *(array.copy() for array in self.arrays()))

    @property
    def args(self) -> Args:
        return self.members, self.indptr, self.weights, self.num_v, self.num_e

    @property
    def incidences(self) -> int:
        return self.members.shape[-1]

    @property
    def distinct(self) -> "Structure":
        """The hyperedges as sets, whose incidences are the ones that dhg counts."""
        return self if self.without_repeats is None else self.without_repeats

    def graph(self) -> Graph:
        return resolve(self.members, self.indptr, self.weights, self.num_v, self.num_e)


def resolve(
    members: Tensor, indptr: Tensor | None, weights: Tensor | None, num_v: int, num_e: int
) -> Graph:
    """The Go graph behind an op's arguments."""
    if indptr is None:
        return _read_index(members, num_v, num_e).graph()
    graph = graph_of(members, indptr, weights, num_v)
    if graph.num_e != num_e:
        raise ValueError(f"indptr describes {graph.num_e} hyperedges, not {num_e}")
    return graph


def from_index(index: Tensor, num_v: int, num_e: int | None) -> Structure:
    """The Structure of a PyG ``hyperedge_index``, made anew only when its contents differ."""
    if not isinstance(index, Tensor) or index.dtype not in (torch.int64, torch.int32):
        kind = index.dtype if isinstance(index, Tensor) else type(index).__name__
        raise TypeError(f"hyperedge_index must be an int64 or int32 tensor, not {kind}")
    if index.dim() != 2 or index.shape[0] != 2:
        raise ValueError(
            f"hyperedge_index must have shape (2, incidences), not {tuple(index.shape)}"
        )
    if torch.compiler.is_compiling():
        if not index.is_cpu and not is_graph_input(index):
            # Compiled code refills its own buffers without counting an edit.
            index = index.cpu()
        return Structure(index, None, None, num_v, _count_edges(index) if num_e is None else num_e)
    return _read_index(index, num_v, num_e)


def _count_edges(index: Tensor) -> int:
    return int(index[1].max()) + 1 if index.shape[1] else 0


class _Reading:
    """A copy of an index, and what it was read as."""

    def __init__(self, index: Tensor, num_v: int, num_e: int | None) -> None:
        self.index, self.least_edges = index.clone(), max(_count_edges(index), 0)
        edges = arrays.count(
            self.least_edges if num_e is None else num_e, "the number of hyperedges"
        )
        indptr, indices = arrays.from_pairs(arrays.count(num_v, "num_v"), edges, *self.index)
        self.structure = Structure.of(num_v, indptr, indices, np.ones(edges))

    def has_sizes(self, num_v: int, num_e: int | None) -> bool:
        sizes = (num_v, self.least_edges if num_e is None else num_e)
        return (self.structure.num_v, self.structure.num_e) == sizes

    def matches(self, index: Tensor, num_v: int, num_e: int | None) -> bool:
        # Torch does not see edits made through NumPy, so only the contents can tell.
        return (
            self.has_sizes(num_v, num_e)
            and index.dtype == self.index.dtype
            and torch.equal(index, self.index)
        )


# Serves code that makes an equal index anew for every call.
_latest: _Reading | None = None


def _reading_of(index: Tensor, num_v: int, num_e: int | None, known: _Reading | None) -> _Reading:
    global _latest
    for reading in (known, _latest):
        if reading is not None and reading.matches(index, num_v, num_e):
            break
    else:
        reading = _Reading(index, num_v, num_e)
    _latest = reading
    return reading


def _read_index(index: Tensor, num_v: int, num_e: int | None) -> Structure:
    if not index.is_cpu:
        return _read_device_index(index, num_v, num_e)
    storage: Any = index.untyped_storage()
    reading = _reading_of(index, num_v, num_e, getattr(storage, "_rhgnn_index", None))
    storage._rhgnn_index = reading
    return reading.structure


def _read_device_index(index: Tensor, num_v: int, num_e: int | None) -> Structure:
    """Reading the contents would wait for the device, so torch's count of edits is trusted.

    A tensor made in inference mode has no such count, and is read every time.
    """
    storage: Any = index.untyped_storage()
    version = None if index.is_inference() else index._version
    key = (version, index.storage_offset(), index.shape, index.stride(), index.dtype)
    known, reading = getattr(storage, "_rhgnn_index", (None, None))
    if version is None or known != key or reading is None or not reading.has_sizes(num_v, num_e):
        reading = _reading_of(index.cpu(), num_v, num_e, reading)
        storage._rhgnn_index = key, reading
    return reading.structure


def empty_cache() -> None:
    """Returns to the system the memory that rhgnn keeps for reuse."""
    global _latest
    _latest = None
    buffers.drop_from(0)

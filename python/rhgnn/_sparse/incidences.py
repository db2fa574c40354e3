"""The one class for a hypergraph, an index, a list of pairs and the pattern of a sparse matrix."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._native import streams
from .._native.graph import Graph
from .._native.usage import Usage
from . import arrays
from .segments import Segments, hop_of, sorted_lists

# The kinds, which say what the arrays hold. They are plain integers, as torch's ops take them.
CSR = 0  # Hyperedges with sorted members. Per-incidence tensors run by vertex, then by hyperedge.
PAIRS = 1  # Each incidence's two ends, in the caller's order, which per-incidence tensors have too.
INDEX = 2  # The same in a user's hyperedge_index, which is read when an op runs.
SORTED = 3  # The same on a device, which the host has not read. They have no graph and no plan.
DERIVED = 4  # A graph that its arrays do not describe: a product, or one with real values.
LISTED = 5  # PAIRS on the CPU that are new at each step. They serve only sums and dot products.


class Forms(Usage):
    """What is derived from some incidences on first use, and shared with their transpose."""

    def __init__(self, source: Callable[[], Graph] | None = None) -> None:
        self.source = source
        # Go's graph, and its dual, which shares its arrays.
        self.graphs: list[Graph | None] = [None, None]
        # The tensors that have been made for each device.
        self.on_devices: dict[Any, Any] = {}

    def graph(self, is_transposed: bool = False) -> Graph:
        """After a fork it is made again."""
        graph = self.graphs[is_transposed]
        if graph is None or not graph.owner.alive:
            assert self.source is not None, "the host has not read these incidences"
            graph = self.graphs[is_transposed] = self._dual() if is_transposed else self.source()
        return graph

    def ready(self) -> None:
        """Has the current stream wait for the tensors, which another may have filled."""
        for tensor in self.on_devices.values():
            tensor.ready()

    def _dual(self) -> Graph:
        graph = self.graph()
        return Graph((graph.num_e, graph.num_v, graph.incidences), "dual_graph", graph)


@dataclass(eq=False, repr=False)
class Incidences:
    """Which vertices lie in which hyperedges, or which senders reach which receivers.

    It never changes, and nothing may write to its tensors. A repeated pair makes two incidences.
    """

    # These pass through torch's dispatcher, as ``parts``.
    kind: int
    num_v: int
    num_e: int
    # Each incidence's vertex. Its storage holds the forms, which so live for just as long as
    # autograd and torch.compile need them. The forms therefore never refer to this tensor.
    members: Tensor
    indptr: Tensor | None = None  # where each hyperedge's members start
    weights: Tensor | None = None  # of the hyperedges
    edges: Tensor | None = None  # each incidence's hyperedge
    lists: Tensor | None = None  # of SORTED pairs: the result of `sorted_lists`
    is_transposed: bool = False  # whether the forms and the lists have the two sides swapped

    # It is None while only the parts are known. Ops then go through the dispatcher.
    forms: Any = None
    # Where a member repeats or has a real value: the hyperedges as sets, and H's entries.
    as_sets: "Incidences | None" = None
    counts: Tensor | None = None
    values: arrays.Weights | None = None  # the real values, in the order of the members

    # Whether each rank of a job has only a part. Ops then run by that job's rules.
    is_sharded = False

    def __post_init__(self) -> None:
        self.count, self.is_on_device = self.members.shape[0], self.kind == SORTED

    @staticmethod
    def of(
        num_v: int, indptr: arrays.Ids, indices: arrays.Ids, weights: arrays.Weights,
        values: arrays.Weights | None = None,
    ) -> "Incidences":  # fmt: skip
        """Takes over normalised arrays, and perhaps a real value for each entry of the indices."""
        with torch.inference_mode(False):
            offsets, members, by_edge = map(torch.from_numpy, (indptr, indices, weights))
            new = Incidences(CSR, num_v, weights.size, torch.from_numpy(indices), offsets, by_edge)
            sizes = num_v, weights.size, indices.size
            if values is not None:
                return new._with_values(values)
            first = np.ones(indices.size + 1, bool)
            np.not_equal(indices[1:], indices[:-1], out=first[1:-1])
            first[indptr] = True
            if not first.all():
                starts = np.flatnonzero(first)
                kept, pointers = indices[starts[:-1]], np.searchsorted(starts, indptr)
                new.as_sets = Incidences.of(num_v, pointers.astype(np.int32), kept, weights.copy())
                keys = kept.astype(np.int64) << 32 | np.arange(kept.size)  # quicker than argsort
                new.counts = torch.from_numpy(np.diff(starts)[np.sort(keys) & 0xFFFFFFFF])
        return new._made_by(Graph, sizes, "graph", *sizes, offsets, members, by_edge)

    def _with_values(self, values: arrays.Weights) -> "Incidences":
        plain = Incidences.of(self.num_v, *(rows := self.arrays()))
        if plain.as_sets is not None:
            raise ValueError("a hyperedge with real values lists a vertex twice")
        if values.shape != rows[1].shape or not ((values > 0) & (values < np.inf)).all():
            raise ValueError("each incidence needs one positive, finite value")
        self.kind, self.as_sets, self.values = DERIVED, plain, values
        self.counts = torch.from_numpy(values[np.argsort(rows[1], kind="stable")])
        return self._made_by(_valued_graph, plain.forms, self.counts)

    @staticmethod
    def of_pairs(ids: Tensor, num_v: int, num_e: int) -> "Incidences":
        """Takes over int32 ids that are in range, as vertices over hyperedges, on the CPU."""
        vertices, edges = torch.from_numpy(ids.numpy())  # the same memory, in another storage
        new = Incidences(PAIRS, num_v, num_e, vertices, edges=edges)
        sizes = num_v, num_e, ids.shape[1]
        return new._made_by(Graph, sizes, "listed_graph", *sizes, *ids)

    @staticmethod
    def sorted_on_device(
        vertices: Tensor, edges: Tensor, num_v: int, num_e: int, weights: Tensor | None = None
    ) -> "Incidences":
        """The ids are int32 and in range. A weight is 0 to leave a hyperedge out, or else 1."""
        lists, count = sorted_lists(vertices, edges, num_v, num_e), len(edges)
        members, edges = lists[:count], lists[count : 2 * count]
        forms = Forms()
        forms.on_devices = dict(
            enumerate(streams.Kept(t) for t in (lists, weights) if t is not None)
        )
        return Incidences(SORTED, num_v, num_e, members, None, weights, edges, lists, forms=forms)

    @staticmethod
    def derived(
        sizes: tuple[int, int, int], make: Callable[..., Graph], *args: Any
    ) -> "Incidences":
        """Stands for the graph ``make(*args)``, of so many vertices, hyperedges and incidences."""
        with torch.inference_mode(False):
            token = torch.zeros(1, dtype=torch.int32, device="cpu").expand(sizes[2])
        return Incidences(DERIVED, *sizes[:2], token)._made_by(make, *args)

    def _made_by(self, make: Callable[..., Graph], *args: Any) -> "Incidences":
        self.forms = Forms(functools.partial(make, *args))
        vars(self.members.untyped_storage())["_rhgnn_forms"] = self.forms
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Incidences.of, (self.num_v, *(array.copy() for array in self.arrays()), self.values)

    @property
    def parts(self) -> tuple[Any, ...]:
        tensors = self.members, self.indptr, self.weights, self.edges, self.lists
        return self.kind, self.num_v, self.num_e, *tensors, self.is_transposed

    @property
    def distinct(self) -> "Incidences":
        """The hyperedges as sets, whose incidences are the ones that dhg counts."""
        return self if self.as_sets is None else self.as_sets

    def size(self, of_edges: bool) -> int:
        return self.num_e if of_edges else self.num_v

    def t(self) -> "Incidences":
        """The same incidences with the two sides swapped. Hyperedge weights are left out."""
        first, second = self.members, self.edges
        if second is not None:
            first, second = second, first
        return Incidences(
            self.kind, self.num_e, self.num_v, first, None, None, second, self.lists,
            not self.is_transposed, self.forms,
        )  # fmt: skip

    def as_hop(self) -> tuple["Incidences", bool]:
        """The hop from vertices to hyperedges, as one whose plans serve the way back too."""
        return (self.t(), False) if self.is_transposed else (self, True)

    def arrays(self) -> arrays.Rows:
        """The indptr, indices and weights, to read only."""
        if self.indptr is None or self.weights is None:
            rows = arrays.from_pairs(self.num_v, self.num_e, self.members, self.edges)
            return *rows, np.ones(self.num_e)
        return self.indptr.numpy(), self.members.numpy(), self.weights.numpy()

    def graph(self) -> Graph:
        graph = self.forms.graphs[self.is_transposed]
        return graph if graph and graph.owner.alive else self.forms.graph(self.is_transposed)

    def segments(self, to_edges: bool, device: torch.device) -> Segments:
        """A hop's CSR arrays on a device, where they are sorted after one copy."""
        num_v, num_e = (self.num_e, self.num_v) if self.is_transposed else (self.num_v, self.num_e)

        def make() -> Tensor:
            graph = self.forms.graph()
            ids = torch.empty(2, self.count, dtype=torch.int32, device="cpu")
            ids[:, graph.places()] = graph.ends().int()
            vertices, edges = streams.sent(ids, device)
            return sorted_lists(vertices, edges, num_v, num_e)

        if (lists := self.lists) is None:
            lists = streams.kept(self.forms.on_devices, "lists", device, make)
        return hop_of(lists, self.count, num_v, num_e, to_edges != self.is_transposed)


def _valued_graph(plain: Forms, values: Tensor) -> Graph:
    base = plain.graph()
    graph = Graph((base.num_v, base.num_e, base.incidences), "valued_graph", base, values)
    graph.has_values = True
    return graph

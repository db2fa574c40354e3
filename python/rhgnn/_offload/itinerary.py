"""What streaming needs to know of a hypergraph: both schedules, and where each row lies."""

from ctypes import byref
from functools import partial
from typing import Any

import torch

from .._native.abi import Budget
from .._native.cancellation import cancellable
from .._native.library import is_float64
from .._sparse import Incidences, maps
from .rows import Rows
from .schedule import Scheduling, schedules
from .store import Store
from .transport import CudaTransport


class Itinerary:
    """Activations are stored in the order that their aggregation finishes them.

    So they are written, and read again for the backward pass, in sequence, and the rows that a
    block gathers lie close together on a disk. Only the features and the result are in id order.
    """

    def __init__(
        self, structure: Incidences, budget: Budget, scheduling: Scheduling, folder: str | None,
        transport: CudaTransport | None,
    ) -> None:  # fmt: skip
        pinned = transport.host_memory if transport and transport.kernels else None
        self.store = Store(folder, pinned)
        self.results = Store(folder, pinned and partial(pinned, inherited=True))
        self.structure, self.budget = structure, budget
        self.num_v, self.num_e = structure.num_v, structure.num_e
        self.to_edges, self.to_vertices = schedules(
            structure.graph(), (True, False), budget, scheduling, self.store
        )
        # The vertex in each stored row, and each vertex's stored row.
        self.vertices = Rows(self.store.copy(self.to_vertices.order, torch.int64))
        self.places = Rows(self.store.empty(torch.int64, self.num_v))
        self.places.matrix[self.vertices.matrix] = torch.arange(self.num_v, device="cpu")
        # What the latest features were, and their private copies.
        self.features: tuple[list[Any], list[Rows]] = [], []
        self._scales: dict[tuple[int, torch.dtype], list[Rows | None]] = {}
        self._collapsed: dict[tuple[int, torch.dtype], Rows] = {}

    def scales(self, code: int, dtype: torch.dtype) -> list[Rows | None]:
        """The map's ``Scalings`` as columns in stored order, then the first by id. None is ones."""
        if (code, dtype) not in self._scales:
            before, between, after = maps.scalings(self.structure.graph(), code)
            vertices, edges = self.vertices.matrix.numpy(), self.to_edges.order.numpy()
            columns = map(
                torch.from_numpy, (before[vertices], between[edges], after[vertices], before)
            )
            self._scales[code, dtype] = [
                None if (scale == 1).all() else Rows(self.store.copy(scale[:, None], dtype))
                for scale in columns
            ]
        return self._scales[code, dtype]

    def collapsed_batch(self, width: int, dtype: torch.dtype) -> int:
        """The rows of the collapsed matrix to send at once, or 0 if two hops are better."""
        graph, budget = self.structure.graph(), byref(self.budget)
        return graph.owner.ask("collapsed_batch", budget, graph.value, width, dtype.itemsize)

    def collapsed(self, code: int, dtype: torch.dtype) -> Rows:
        """H diag(edges) Hᵀ in stored order: both hops, without the scales on the vertices."""
        if (code, dtype) not in self._collapsed:
            graph, out = self.structure.graph(), self.store.empty(dtype, self.num_v, self.num_v)
            edges = maps.scalings(graph, code).edges
            args = graph.value, edges.ctypes.data, self.places.matrix.data_ptr(), out.data_ptr()
            cancellable(
                graph.incidences,
                lambda flag: graph.owner.call("collapse_hops", flag, is_float64(out), *args),
            )
            self._collapsed[code, dtype] = Rows(out)
        return self._collapsed[code, dtype]

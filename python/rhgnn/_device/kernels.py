"""The CUDA kernels, which Go launches on torch's current stream. ``ops`` has checked the tensors.

Every temporary comes from torch's allocator on that same stream, so it may be freed as soon as the
launch that uses it is queued.
"""

import ctypes
import os
from typing import Any

import torch
from torch import Tensor

from .._native.graph import Graph, address
from .._native.library import Handle, declare, library
from .._ops import maps
from .._ops.propagate import new_mask
from . import streams, tables
from .tables import ENDS, FACTORS, HOP, PLAN, RANKS, Table

declare(
    cuda_open="pipp",
    cuda_gather="pppiiiippppippppidi",
    cuda_activate="ppiiippppiidi",
    cuda_gate="ppppiiiipppppid",
    cuda_argmax="pppiiippppi",
    cuda_dots="pppiiiippp",
    cuda_score="pppddddipppp",
    cuda_softmax="ppppipppi",
)

# In the order of Go's cuda.Type.
TYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}
_NO_EPILOGUE = (0, 0, 0, 0, 0, 0.0, 0)
# Go refuses scratch that these make too small.
_GATE_PARTS, _SOFTMAX_WIDTH = 1024, 16


def _floats(like: Tensor, size: int) -> Tensor:
    return like.new_empty(size, dtype=torch.float32)


def _scratch(x: Tensor, rows: int) -> tuple[Tensor | None, int]:
    """Room for rows of x's width, each padded to four columns, and its size."""
    size = rows * ((x.shape[1] + 3) // 4 * 4)
    return _floats(x, size) if size else None, size


def _single(vector: Tensor | None) -> Tensor | None:
    return None if vector is None else vector.float()


def _value(table: Table | None) -> int:
    return 0 if table is None else table.value


class Kernels:
    """One device, with the kernels loaded by the driver at a path."""

    def __init__(self, device: torch.device, driver: str) -> None:
        go, version = library(), ctypes.c_int64()
        opened = go.ask("cuda_open", os.fsencode(driver), device.index or 0, ctypes.byref(version))
        self.device, self.opened = device, Handle(go, opened)
        self.driver_version = f"{version.value // 1000}.{version.value % 1000 // 10}"

    def _call(self, name: str, *args: Any) -> None:
        self.opened.owner.call(name, self.opened.value, streams.current(self.device), *args)

    def _table(self, graph: Graph, kind: int, code: int = 0, width: int = 0) -> Table:
        return tables.table(self.opened, self.device, graph, kind, code, width)

    def _hop(self, graph: Graph, to_edges: bool, width: int) -> Table:
        return self._table(graph, HOP, maps.TO_EDGES if to_edges else maps.TO_VERTICES, width)

    def _gather(
        self, plan: Table, x: Tensor, rows: int, weights: Tensor | None, epilogue: tuple[Any, ...]
    ) -> Tensor:
        in_rows, width = x.shape
        out, (scratch, size) = x.new_empty(rows, width), _scratch(x, plan.scratch_rows)
        self._call(
            "cuda_gather", plan.value, TYPES[x.dtype], in_rows, rows, width,
            x.data_ptr(), out.data_ptr(), address(weights), address(scratch), size, *epilogue,
        )  # fmt: skip
        return out

    def propagate(self, x: Tensor, graph: Graph, code: int, rows: int) -> Tensor:
        return self._gather(self._table(graph, PLAN, code, x.shape[1]), x, rows, None, _NO_EPILOGUE)

    def finish(
        self, x: Tensor, graph: Graph, bias: Tensor | None, residual: Tensor | None, code: int,
        bias_map: int, relu: bool, rate: float, seed: int,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        plan, bias = self._table(graph, PLAN, code, x.shape[1]), _single(bias)
        factors = self._table(graph, FACTORS, bias_map) if bias_map and bias is not None else None
        mask = new_mask(x, graph.num_v, relu, rate)
        buffers = _value(factors), address(bias), address(residual), address(mask)
        return self._gather(plan, x, graph.num_v, None, (*buffers, relu, rate, seed)), mask

    def activate(
        self, x: Tensor, vertices: Tensor | None, first_column: int,
        relu: bool, rate: float, seed: int,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        out, mask = x.new_empty(x.shape), new_mask(x, x.shape[0], relu, rate)
        self._call(
            "cuda_activate", TYPES[x.dtype], *x.shape, x.data_ptr(), out.data_ptr(),
            address(mask), address(vertices), first_column, relu, rate, seed,
        )  # fmt: skip
        return out, mask

    def gate(
        self, grad: Tensor, graph: Graph | None, mask: Tensor | None, bias_map: int, rate: float,
        wants_bias: bool, rows: int,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        (in_rows, width), ranks, factors = grad.shape, None, None
        if graph is not None:
            ranks = self._table(graph, RANKS) if graph.num_active < in_rows else None
            factors = self._table(graph, FACTORS, bias_map) if bias_map and wants_bias else None
        out, bias_grad = grad.new_empty(rows, width), _floats(grad, width if wants_bias else 0)
        scratch, size = _scratch(grad, min(in_rows, _GATE_PARTS) if wants_bias else 0)
        self._call(
            "cuda_gate", _value(ranks), _value(factors), TYPES[grad.dtype], in_rows, rows, width,
            grad.data_ptr(), out.data_ptr(), address(mask), address(bias_grad),
            address(scratch), size, rate,
        )  # fmt: skip
        return out, bias_grad.to(grad.dtype)

    def weighted_sum(self, x: Tensor, graph: Graph, values: Tensor, to_edges: bool) -> Tensor:
        hop, rows = self._hop(graph, to_edges, x.shape[1]), graph.num_e if to_edges else graph.num_v
        return self._gather(hop, x, rows, values.float(), _NO_EPILOGUE)

    def dots(self, vertices: Tensor, graph: Graph, edges: Tensor) -> Tensor:
        ends, out = self._table(graph, ENDS), _floats(vertices, graph.incidences)
        self._call(
            "cuda_dots", ends.value, TYPES[vertices.dtype], graph.num_v, *edges.shape,
            vertices.data_ptr(), edges.data_ptr(), out.data_ptr(),
        )  # fmt: skip
        return out.to(vertices.dtype)

    def argmax(self, x: Tensor, graph: Graph, values: Tensor | None, to_edges: bool) -> Tensor:
        hop, values = self._hop(graph, to_edges, x.shape[1]), _single(values)
        out = x.new_empty(graph.num_e if to_edges else graph.num_v, x.shape[1], dtype=torch.int64)
        scratch, size = _scratch(x, 2 * hop.scratch_rows)
        self._call(
            "cuda_argmax", hop.value, TYPES[x.dtype], *x.shape,
            x.data_ptr(), address(values), out.data_ptr(), address(scratch), size,
        )  # fmt: skip
        return out

    def _normalise(self, scores: Tensor, graph: Graph, to_edges: bool, out: Tensor) -> Tensor:
        hop, ends = self._hop(graph, to_edges, _SOFTMAX_WIDTH), self._table(graph, ENDS)
        scratch = _floats(out, 2 * (hop.scratch_rows + (graph.num_e if to_edges else graph.num_v)))
        self._call(
            "cuda_softmax", hop.value, ends.value, to_edges,
            scores.data_ptr(), out.data_ptr(), scratch.data_ptr(), scratch.numel(),
        )  # fmt: skip
        return out

    def softmax(self, scores: Tensor, graph: Graph, to_edges: bool) -> Tensor:
        out = _floats(scores, graph.incidences)
        return self._normalise(scores.float(), graph, to_edges, out).to(scores.dtype)

    def attend(
        self, vertex: Tensor, graph: Graph, edge: Tensor, to_edges: bool, slope: float,
        low: float, high: float, rate: float, seed: int,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        dtype, vertex, edge = vertex.dtype, vertex.float(), edge.float()
        ends = self._table(graph, ENDS)
        scores, slopes = _floats(vertex, graph.incidences), _floats(vertex, graph.incidences)
        self._call(
            "cuda_score", ends.value, slope, low, high, rate, seed,
            vertex.data_ptr(), edge.data_ptr(), scores.data_ptr(), slopes.data_ptr(),
        )  # fmt: skip
        return self._normalise(scores, graph, to_edges, scores).to(dtype), slopes.to(dtype)

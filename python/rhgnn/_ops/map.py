"""Runs a planned linear map, alone or with an epilogue, and takes gradients back through them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .._native.graph import Graph
from .._native.torch_internals import in_backward, is_profiled
from .._sparse import Incidences, maps
from .backends import choice, dropout
from .backends.interface import Backend, RowEpilogue
from .checks import check_device, matching, matrix
from .definition import Gradients, Op, Size, define, is_direct
from .unplanned import map_by_segments

_SUMMED = torch.float32, torch.float64


def _mapped(x: Tensor, code: int, rows: int, structure: Incidences) -> tuple[Tensor, Graph]:
    """x and the graph, once it is known that the map takes x to so many rows."""
    graph, hops = structure.graph(), code & maps.HOPS
    taken = graph.num_active if code & maps.COMPACT_IN else graph.num_v
    given = graph.num_active if code & maps.COMPACT_OUT else graph.num_v
    if graph.senders is not None and hops == maps.BOTH:
        taken, given = (graph.senders, given) if code & maps.PRODUCT else (taken, graph.senders)
    x = matrix(x, graph.num_e if hops == maps.TO_VERTICES else taken)
    if rows != (graph.num_e if hops == maps.TO_EDGES else given):
        raise ValueError(f"the map {code} does not give {rows} rows")
    if not graph.differentiated and in_backward():
        graph.differentiated = True
    return x, graph


@dataclass
class Propagate(Op[Tensor]):
    """The map ``code`` of x, which has so many rows."""

    x: Tensor
    code: int
    rows: Size
    structure: Incidences

    def run(self, backend: Backend) -> Tensor:
        if self.structure.is_on_device:
            return map_by_segments(backend, self.x, self.code, self.structure).to(self.x.dtype)
        x, graph = _mapped(self.x, self.code, self.rows, self.structure)
        return backend.propagate(x, graph, self.code, self.rows, None)

    def fake(self) -> Tensor:
        return self.x.new_empty(self.rows, self.x.shape[1])

    def gradient(self, grad: Tensor) -> Gradients:
        return {"x": propagate(grad, maps.transposed(self.code), self.first_rows, self.structure)}


@dataclass
class PropagateEpilogue(Op[tuple[Tensor, Tensor]]):
    """dropout(relu(map(x) + bias + residual)) for a map onto all vertices, and its mask.

    The bias counts as added before the map ``bias_map``, or last if that is 0. ``active`` is the
    number of active vertices if the backward pass should skip the others, and otherwise num_v.
    """

    x: Tensor
    bias: Tensor | None
    residual: Tensor | None
    code: int
    bias_map: int
    relu: bool
    rate: float
    seed: Tensor | None
    active: Size
    structure: Incidences

    has_auxiliary = True

    def run(self, backend: Backend) -> tuple[Tensor, Tensor]:
        rows, bias, residual = self.structure.num_v, self.bias, self.residual
        x = matrix(self.x)
        if bias is not None:
            bias = matching(bias, x, "the bias", x.shape[1])
        if residual is not None:
            residual = matching(residual, x, "the residual", rows, x.shape[1])
        mask = dropout.new_mask(x, rows, self.relu, self.rate)
        seed = dropout.seed_value(self.seed, self.rate, x)
        epilogue = RowEpilogue(mask, self.relu, self.rate, seed, bias, self.bias_map, residual)
        if not self.structure.is_on_device:
            x, graph = _mapped(x, self.code, rows, self.structure)
            return backend.propagate(x, graph, self.code, rows, epilogue), mask
        # Only compiled code gets here, inside a CUDA graph, and then with a bias that comes last.
        y = map_by_segments(backend, x, self.code, self.structure)
        for term in (bias, residual):
            y = y if term is None else y + term.detach()
        return backend.activate(y.to(x.dtype), epilogue, None, 0), mask

    def fake(self) -> tuple[Tensor, Tensor]:
        x, rows = self.x, self.structure.num_v
        return x.new_empty(rows, x.shape[1]), dropout.new_mask(x, rows, self.relu, self.rate)

    def gradient(self, grad: Tensor, mask: Tensor) -> Gradients:
        structure, back = self.structure, maps.transposed(self.code)
        rows = structure.num_v if "residual" in self.wanted else self.active
        if rows != structure.num_v:
            back |= maps.COMPACT_IN
        wants_bias = "bias" in self.wanted
        gated, bias_grad = grad, None
        if wants_bias or self.relu or self.rate or rows != structure.num_v:
            args = self.bias_map, self.rate, wants_bias, rows, structure
            gated, bias_grad = gate(grad, mask, *args)
        grads: Gradients = {"x": gated, "bias": bias_grad, "residual": gated}
        is_identity = back in (maps.STAY, maps.STAY | maps.COMPACT_IN | maps.COMPACT_OUT)
        if "x" in self.wanted and not is_identity:
            grads["x"] = propagate(gated, back, self.first_rows, structure)
        return grads


@dataclass
class Gate(Op[tuple[Tensor, Tensor]]):
    """The gradients of an epilogue's input, on ``rows`` vertices, and of its bias.

    The hypergraph is needed only where isolated vertices are left out.
    """

    grad: Tensor
    mask: Tensor
    bias_map: int
    rate: float
    wants_bias: bool
    rows: Size
    structure: Incidences | None

    def run(self, backend: Backend) -> tuple[Tensor, Tensor]:
        grad, mask, rows, graph = matrix(self.grad), self.mask.contiguous(), self.rows, None
        all_rows, words = grad.shape[0], dropout.mask_words(grad.shape[1])
        check_device(mask, grad, "the mask")
        if mask.numel() and (mask.shape != (all_rows, words) or mask.dtype != torch.int16):
            raise ValueError(
                f"a mask of shape {tuple(mask.shape)} does not fit {tuple(grad.shape)}"
            )
        if self.bias_map or rows != all_rows:
            graph = None if self.structure is None else self.structure.graph()
            if not graph or all_rows != graph.num_v or rows not in (all_rows, graph.num_active):
                raise ValueError(f"{rows} rows of {all_rows} are not the active vertices")
        epilogue = RowEpilogue(mask, rate=self.rate, bias_map=self.bias_map)
        return backend.gate(grad, graph, epilogue, self.wants_bias, rows)

    def fake(self) -> tuple[Tensor, Tensor]:
        grad, width = self.grad, self.grad.shape[1]
        return grad.new_empty(self.rows, width), grad.new_empty(width if self.wants_bias else 0)

    def save(self, result: tuple[Tensor, Tensor]) -> tuple[Tensor]:
        return (self.mask,)

    def gradient(self, rows_grad: Tensor, bias_grad: Tensor, mask: Tensor) -> Gradients:
        structure, rows, compact = self.structure, self.first_rows, self.rows != self.first_rows
        if structure is not None and (self.wants_bias or compact):
            rows_grad, _ = propagate_epilogue(
                rows_grad, bias_grad if self.wants_bias else None, None,
                code=maps.STAY | (maps.COMPACT_IN if compact else 0), bias_map=self.bias_map,
                relu=False, rate=0.0, seed=None, active=self.rows, structure=structure,
            )  # fmt: skip
        gated, _ = gate(rows_grad, mask, self.bias_map, self.rate, False, rows, structure)
        return {"grad": gated}


propagate, propagate_epilogue, gate = define(Propagate), define(PropagateEpilogue), define(Gate)


def propagate_constant(x: Tensor, code: int, rows: int, structure: Incidences) -> Tensor | None:
    """``propagate`` of a CPU matrix that has no gradient, or None if it takes the op.

    On a small hypergraph, making the op costs as much as the map. Go checks the rows again.
    """
    if not is_direct(x) or structure.forms is None or x.layout is not torch.strided:
        return None
    if x.dtype not in _SUMMED or is_profiled() or in_backward():
        return None
    return choice.backend_for(x).propagate(x.contiguous(), structure.graph(), code, rows, None)

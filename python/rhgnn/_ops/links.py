"""HyperGCN's graph: each hyperedge's two endpoints, and smoothing over their links.

The number of links depends on the data, so the ops pass the endpoints, whose shape is known, and
the matrix made from them is cached on their storage. Both are made on the host.
"""

import ctypes
import functools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .._native.graph import Graph
from .._native.library import Handle, is_float64
from .._sparse import Incidences, cache
from .._sparse.factors import Factor
from .._sparse.pairs import footprint
from .backends.interface import Backend
from .backends.torch_segments import detached_wide
from .checks import matching, matrix
from .definition import Gradients, Op, define


@dataclass
class HypergcnEndpoints(Op[Tensor]):
    """The position in each hyperedge of its highest-scoring member, over that of its lowest.

    The result is on the CPU, wherever the scores are.
    """

    scores: Tensor
    structure: Incidences

    def run(self, backend: Backend) -> Tensor:
        graph = self.structure.graph()
        scores = matching(self.scores, self.scores, "the vertices' score", graph.num_v).detach()
        scores = matrix(scores.unsqueeze(1))
        scores = scores if scores.is_cpu else scores.cpu().double()
        # A model keeps the result, and may go on to train with it.
        with torch.inference_mode(False):
            out = torch.empty(2, graph.num_e, dtype=torch.int32, device="cpu")
        pointers = scores.data_ptr(), out.data_ptr()
        graph.owner.call("hypergcn_endpoints", is_float64(scores), graph.value, *pointers)
        return out

    def fake(self) -> Tensor:
        return self.scores.new_empty(2, self.structure.num_e, dtype=torch.int32, device="cpu")


def _links(graph: Graph, rule: int, endpoints: Tensor) -> Factor:
    """The normalised links. Hyperedge v holds vertex v's neighbours."""
    go, size, value = graph.owner, graph.num_v, ctypes.c_int64()
    entries = go.ask("link", graph.value, rule, endpoints.data_ptr(), ctypes.byref(value))
    made = Handle(go, value.value)
    indptr, indices = np.empty(size + 1, np.int32), np.empty(entries, np.int32)
    values = np.empty(entries)
    go.call("read_links", made.value, *(a.ctypes.data for a in (indptr, indices, values)))
    links = Incidences.of(size, indptr, indices, np.ones(size))
    return Factor(links, torch.from_numpy(values).unsqueeze(1))


@dataclass
class SmoothLinks(Op[Tensor]):
    """D^-½ (A + I) D^-½ x, where A links the endpoints by an ``abi.LinkRule``."""

    x: Tensor
    endpoints: Tensor
    rule: int
    structure: Incidences

    def run(self, backend: Backend) -> Tensor:
        graph, chosen = self.structure.graph(), self.endpoints
        x = matrix(self.x.detach(), graph.num_v)
        if chosen.shape != (2, graph.num_e) or chosen.dtype != torch.int32 or not chosen.is_cpu:
            raise ValueError(f"the endpoints must be int32 of shape (2, {graph.num_e}), on the CPU")
        links, values = self.links()
        values = backend.resident(wide := detached_wide(x), values)
        return backend.segment_sum(wide, links, values, None, False).to(x.dtype)

    def links(self) -> tuple[Incidences, Tensor]:
        structure, chosen, rule = self.structure, self.endpoints, self.rule
        key, build = (
            ("links", structure.forms, rule),
            functools.partial(_links, structure.graph(), rule),
        )
        return cache.get_or_build(key, [chosen], build, 3 * footprint(structure), chosen).value

    def fake(self) -> Tensor:
        return self.x.new_empty(self.x.shape)

    def save(self, result: Tensor) -> tuple[Tensor]:
        return (self.endpoints,)

    def gradient(self, grad: Tensor, chosen: Tensor) -> Gradients:
        return {"x": smooth_links(grad, chosen, self.rule, self.structure)}  # it is symmetric


hypergcn_endpoints, smooth_links = define(HypergcnEndpoints), define(SmoothLinks)

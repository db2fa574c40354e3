"""Attention: a score for each incidence and head, and their softmax within each receiver."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .._sparse import Incidences
from .backends import choice, dropout
from .backends.cpu import CPU
from .backends.interface import Attention, Backend
from .checks import matching, matrix
from .definition import Gradients, Op, define, is_direct
from .reduce import spread, totals


@dataclass
class SegmentSoftmax(Op[Tensor]):
    """Normalises each column of scores within each receiver."""

    scores: Tensor
    to_edges: bool
    structure: Incidences

    def run(self, backend: Backend) -> Tensor:
        structure = self.structure
        return backend.segment_softmax(
            matrix(self.scores, structure.count), structure, self.to_edges
        )

    def fake(self) -> Tensor:
        return self.scores.new_empty(self.scores.shape)

    def save(self, result: Tensor) -> tuple[Tensor]:
        return (result,)

    def gradient(self, grad: Tensor, shares: Tensor) -> Gradients:
        structure = self.structure
        is_final = not torch.is_grad_enabled() and is_direct(grad, shares)
        if is_final and structure.forms is not None and choice.backend_for(grad) is CPU:
            shares = matrix(shares, structure.count)
            grad = matching(grad, shares, "the gradient", *shares.shape)
            return {"scores": CPU.segment_softmax(shares, structure, self.to_edges, grad)}
        terms, hop = shares * grad, (self.to_edges, self.structure)
        return {"scores": terms.addcmul(shares, spread(totals(terms, *hop), *hop), value=-1)}


@dataclass
class PairScores(Op[tuple[Tensor, Tensor]]):
    """clamp(dropout(leaky_relu(vertex's score + hyperedge's)), low, high), for each incidence.

    Every matrix has a column for each head. The second result is each score's slope, for the
    gradient.
    """

    vertices: Tensor
    edges: Tensor
    slope: float
    low: float | None
    high: float | None
    rate: float
    seed: Tensor | None
    structure: Incidences

    has_auxiliary = True

    def run(self, backend: Backend) -> tuple[Tensor, Tensor]:
        structure = self.structure
        x = matrix(self.vertices, structure.num_v)
        edges = matching(self.edges, x, "the hyperedges' score", structure.num_e, x.shape[1])
        low = -torch.inf if self.low is None else self.low
        high = torch.inf if self.high is None else self.high
        seed = dropout.seed_value(self.seed, self.rate, x)
        attention = Attention(self.slope, low, high, self.rate, seed)
        return backend.pair_scores(x, structure, edges, attention)

    def fake(self) -> tuple[Tensor, Tensor]:
        shape = self.structure.count, self.vertices.shape[1]
        return self.vertices.new_empty(shape), self.vertices.new_empty(shape)

    def gradient(self, grad: Tensor, slopes: Tensor) -> Gradients:
        sums, sides = grad * slopes, (("vertices", False), ("edges", True))
        return {
            name: totals(sums, to_edges, self.structure)
            for name, to_edges in sides
            if name in self.wanted
        }


segment_softmax, pair_scores = define(SegmentSoftmax), define(PairScores)

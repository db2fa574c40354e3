"""What every back end offers.

The op has checked the arguments: tensors are contiguous, on one device, of one dtype and of the
graph's sizes. The op of the same name says what each method computes.

No back end inherits a method. One that leaves an op to torch's operations says so by name.
"""

from ctypes import byref
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from ..._native.abi import EpilogueCall, MatrixCall
from ..._native.graph import Graph, address
from ..._sparse import Incidences
from ..._sparse.features import Features
from .compressed import DeviceFeatures

# Dropout's seed. Off the CPU it may be an int64 on the device, which the host never reads.
Seed = int | Tensor


class RowEpilogue(NamedTuple):
    """The part of an epilogue that a kernel applies to each row as it is summed.

    ``mask`` has a bit for each element that a gradient passes through, or no columns if all do.
    The forward pass fills it. The bias counts as added before the map ``bias_map``, if not 0.
    """

    mask: Tensor
    relu: bool = False
    rate: float = 0.0
    seed: Seed = 0
    bias: Tensor | None = None
    bias_map: int = 0
    residual: Tensor | None = None

    def as_call(self, **more: int) -> Any:
        """The epilogue as Go takes it, with any further fields. Its tensors must outlive that."""
        mask, relu, rate, seed, bias, bias_map, residual = self
        more |= {"stored_seed": seed.data_ptr()} if isinstance(seed, Tensor) else {"seed": seed}
        more |= {"bias": address(bias), "residual": address(residual), "mask": mask.data_ptr()}
        return byref(EpilogueCall(relu=relu, rate=rate, bias_map=bias_map, **more))


def matrix_call(x: Tensor, out: Tensor, scratch: Tensor | None = None) -> Any:
    """A kernel's input, output and scratch, as Go takes them."""
    sizes = x.shape[0], *out.shape, 0 if scratch is None else scratch.numel()
    return byref(MatrixCall(x.data_ptr(), out.data_ptr(), address(scratch), *sizes))


class Attention(NamedTuple):
    """How the sum of a vertex's and a hyperedge's score becomes their incidence's."""

    slope: float
    low: float
    high: float
    rate: float
    seed: Seed


class Chosen(NamedTuple):
    """A bit for each incidence and column. The other terms are skipped or, if ``strict``,
    multiplied by 0, which hides no NaN or infinity.
    """

    mask: Tensor
    strict: bool


class Backend(Protocol):
    def propagate(
        self, x: Tensor, graph: Graph, code: int, rows: int, epilogue: RowEpilogue | None
    ) -> Tensor: ...

    def activate(
        self, x: Tensor, epilogue: RowEpilogue, vertices: Tensor | None, first_column: int
    ) -> Tensor: ...

    def gate(
        self, grad: Tensor, graph: Graph | None, epilogue: RowEpilogue, wants_bias: bool, rows: int
    ) -> tuple[Tensor, Tensor]: ...

    def block_sums(self, x: Tensor, offsets: Tensor, entries: Tensor) -> Tensor: ...

    def segment_sum(
        self,
        x: Tensor,
        structure: Incidences,
        weights: Tensor | None,
        chosen: Chosen | None,
        to_edges: bool,
    ) -> Tensor: ...

    def pair_dots(
        self,
        vertices: Tensor,
        structure: Incidences,
        edges: Tensor,
        chosen: Chosen | None,
        heads: int,
    ) -> Tensor: ...

    def segment_max(
        self, x: Tensor, structure: Incidences, weights: Tensor | None,
        largest: bool, only_first: bool, to_edges: bool,
    ) -> tuple[Tensor, Tensor]: ...  # fmt: skip

    def listed_sum(
        self, x: Tensor, weights: Tensor | None, source: Tensor, target: Tensor, rows: int
    ) -> Tensor: ...

    def listed_dots(
        self, senders: Tensor, receivers: Tensor, source: Tensor, target: Tensor, heads: int
    ) -> Tensor: ...

    def totals(self, x: Tensor, structure: Incidences, to_edges: bool) -> Tensor: ...

    def spread(self, x: Tensor, structure: Incidences, to_edges: bool) -> Tensor: ...

    def pair_scores(
        self, vertices: Tensor, structure: Incidences, edges: Tensor, attention: Attention
    ) -> tuple[Tensor, Tensor]: ...

    def segment_softmax(self, scores: Tensor, structure: Incidences, to_edges: bool) -> Tensor: ...

    def compare(self, given: Tensor, kept: Tensor, differs: Tensor) -> None:
        """Fills ``differs`` with zeros only if a vector of any stride equals its private copy."""

    def ends(self, structure: Incidences, device: torch.device) -> Tensor: ...

    def resident(self, like: Tensor, constant: Tensor) -> Tensor: ...

    # The factors of these may be strided, and x may be sparse.

    def features(
        self, x: Tensor, rate: float = 0.0, seed: Seed = 0
    ) -> Features | DeviceFeatures | None:
        """What a token holds for x after this dropout, or None if x is to stay as it is."""

    def drop_entries(
        self, values: Tensor, pairs: Incidences, rate: float, seed: Seed
    ) -> Tensor: ...

    def compress(self, x: Tensor) -> Tensor: ...

    def project(
        self, x: Tensor, weight: Tensor, token: Tensor | None, bias: Tensor | None
    ) -> Tensor: ...

    def weight_grad(self, x: Tensor, grad: Tensor, token: Tensor | None) -> Tensor: ...

"""ReLU and dropout in one pass, where no aggregation comes just before them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .._native import streams
from .._sparse import Incidences
from .backends import choice, dropout, seeds
from .backends.interface import Backend, RowEpilogue
from .checks import check_device, matrix
from .definition import Gradients, Op, define, is_direct
from .map import gate


def draw_seed(rate: float, x: Tensor | None = None) -> Tensor | None:
    """A seed for dropping from x, from torch's generator of x's device, or else of the CPU."""
    if rate <= 0:
        return None
    if x is not None and not x.is_cpu and is_direct(x) and (kernels := choice.kernels_for(x)):
        seed = seeds.draw(x.device, None if streams.is_capturing(x.device) else kernels.generator)
        return seed if isinstance(seed, Tensor) else torch.tensor(seed, device="cpu")
    return torch.randint(seeds.LIMIT, (), device="cpu" if x is None else x.device)


@dataclass
class Activate(Op[tuple[Tensor, Tensor]]):
    """dropout(relu(x)) and its mask.

    x may be part of a matrix: the rows ``vertices``, from ``first_column`` on. It then drops the
    elements that the whole would.
    """

    x: Tensor
    vertices: Tensor | None
    first_column: int
    relu: bool
    rate: float
    seed: Tensor | None

    has_auxiliary = True

    def run(self, backend: Backend) -> tuple[Tensor, Tensor]:
        x, vertices = matrix(self.x), self.vertices
        if vertices is not None:
            if vertices.dtype != torch.int64 or vertices.shape != x.shape[:1]:
                raise ValueError(f"expected an int64 vertex id for each of the {len(x)} rows")
            if not vertices.is_cpu:
                check_device(vertices, x, "the list of vertices")
            vertices = vertices.to(x.device).contiguous()
        mask = dropout.new_mask(x, x.shape[0], self.relu, self.rate)
        seed = dropout.seed_value(self.seed, self.rate, x)
        epilogue = RowEpilogue(mask, self.relu, self.rate, seed)
        return backend.activate(x, epilogue, vertices, self.first_column), mask

    def fake(self) -> tuple[Tensor, Tensor]:
        x = self.x
        return x.new_empty(x.shape), dropout.new_mask(x, x.shape[0], self.relu, self.rate)

    def gradient(self, grad: Tensor, mask: Tensor) -> Gradients:
        return {"x": gate(grad, mask, 0, self.rate, False, grad.shape[0], None)[0]}


@dataclass
class DropEntries(Op[Tensor]):
    """What ``activate`` leaves of a matrix's entries, whose pairs lead from columns to rows."""

    values: Tensor
    rate: float
    seed: Tensor | None
    structure: Incidences

    def run(self, backend: Backend) -> Tensor:
        values, count = self.values, self.structure.count
        if values.shape != (count,) or values.dtype != torch.float32:
            raise ValueError(f"expected a float32 value for each of the {count} entries")
        seed = dropout.seed_value(self.seed, self.rate, values)
        return backend.drop_entries(values.contiguous(), self.structure, self.rate, seed)

    def fake(self) -> Tensor:
        return self.values.new_empty(self.values.shape)


activate, drop_entries = define(Activate), define(DropEntries)

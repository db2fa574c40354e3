"""A model that runs on one rank's part of a hypergraph."""

import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._core.epilogue import Epilogue, activated, rate_of
from .._core.step import Step, steps_of
from .._native.library import library
from .._ops.activate import draw_seed
from ._aggregation import Aggregation
from ._arrangement import Arrangement
from ._axes import Axes
from ._columns import project, whole_rows
from ._features import Features
from ._grid import share
from ._layout import Layout
from ._parameters import borrow, distribute
from ._rows import Rows
from ._shard import Shard
from ._whole import mark_whole, refuse_shares, sum_shares
from ._world import together


def widths_of(steps: list[Step]) -> list[int]:
    """The width of the input, and that of each step's result."""
    weights = [step.projection.weight for step in steps]
    return [weights[0].shape[1], *map(len, weights)]


class ShardedModel(nn.Module):
    """What ``parallelize`` returns. Every rank must call the same methods in the same order.

    Attributes:
        module: The model, whose parameters are now sharded, or equal on all ranks.
        mesh: The ``DeviceMesh``, with the axes "vertices", "columns" and "hyperedges".
        grid: The mesh's shape.
        vertices: The ids of the rows that ``forward`` returns here. Each vertex is on one rank.
    """

    def __init__(
        self, model: nn.Module, steps: list[Step], arranged: Arrangement, axes: Axes,
        blocks: int | None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.module, self.mesh, self.grid = model, axes.mesh, axes.grid
        self.training, self._widths = model.training, widths_of(steps) if steps else []
        codes, dtype = sorted({step.code for step in steps}), self._dtype()
        self._arranged, self._axes = arranged, axes
        self._shard = Shard(arranged, axes, blocks, codes)
        self._aggregations = {
            code: Aggregation(self._shard, arranged.scalings[code], axes.device, dtype)
            for code in codes
        }
        ids = arranged.vertices[self._shard.home]
        self._home = Layout(axes.rows, arranged.num_v, ids.astype(np.int64))
        self._results = share(len(ids), axes.c.size, axes.c.index)
        self._rows = Layout(axes.world, arranged.num_v, self._home.ids[self._results])
        self.vertices = self._rows.ids.clone()
        if steps:
            distribute(model, axes)

    def local_features(self, features: Tensor | None = None) -> Tensor:
        """This rank's block of the whole features, dense or sparse. By default, the folder's.

        Features that require a gradient get all of it on every rank. They must be dense.
        """
        arranged, home = self._arranged, self._shard.home
        learns = torch.is_grad_enabled() and getattr(features, "requires_grad", False)
        with together():
            if features is not None:
                matrix, rows = Features.of(features, arranged.num_v), arranged.vertices[home]
                if learns and features.layout != torch.strided:
                    raise ValueError(
                        "sparse features that require a gradient cannot be sharded: pass "
                        "features.to_dense() to learn them, or else features.detach()"
                    )
            elif arranged.features is not None:
                matrix, rows = arranged.features, np.arange(home.start, home.stop)
            else:
                raise ValueError(f"{arranged.name} comes with no features, so pass them")
            if self._widths and matrix.width != self._widths[0]:
                taken = f"the model takes {self._widths[0]}"
                raise ValueError(f"the features have {matrix.width} columns, but {taken}")
            columns = self._columns(matrix.width)
            if learns and features is not None:
                block = self.replicated(features)[:, columns][self._home.ids.to(features.device)]
            else:
                block = matrix.block(rows, columns)
        return block.to(self._axes.device, self._dtype())

    def local_rows(self, values: Tensor | str) -> Tensor:
        """The rows ``vertices`` of a tensor over all vertices, or of the folder's by name.

        A tensor that requires a gradient gets all of it on every rank.
        """
        arranged = self._arranged
        if isinstance(values, str):
            if values not in arranged.values:
                raise ValueError(f"{arranged.name} has no {values!r}, but {list(arranged.values)}")
            rows = arranged.values[values][self._shard.home][self._results]
            return torch.tensor(rows, device=self._axes.device)
        if values.shape[:1] != (arranged.num_v,):
            needed = f"a row for each of the {arranged.num_v} vertices"
            raise ValueError(f"a tensor of shape {tuple(values.shape)} does not have {needed}")
        return self.replicated(values)[self.vertices.to(values.device)].to(self._axes.device)

    def replicated(self, tensor: Tensor) -> Tensor:
        """A tensor that is equal on all ranks, for use with this rank's rows in a ``mean``.

        Its gradient is then summed over the ranks. It may be a parameter of your own, or a result
        of ``gather`` or ``mean``.
        """
        return sum_shares(tensor, self._axes.world)

    def forward(self, x: Tensor) -> Tensor:
        """The model's result for ``vertices``, from what ``local_features`` returned."""
        columns = self._columns(self._widths[0])
        shape, dtype = (len(self._home.ids), columns.stop - columns.start), self._dtype()
        if x.shape != shape or x.dtype != dtype:
            raise ValueError(
                f"expected this rank's {dtype} block of shape {shape}, from local_features, "
                f"but got a {x.dtype} tensor of shape {tuple(x.shape)}"
            )
        with torch.autocast(x.device.type, enabled=False):
            steps = steps_of(self.module)
            terms = [(*step.projection, step.self_term, step.bias) for step in steps]
            blocks = borrow(itertools.chain(*terms), self._axes)
            for step, own, width in zip(steps, terms, self._widths[:-1], strict=True):
                x = self._convolve(x, step.code, width, *(blocks.get(t, t) for t in own))
                x = self._finish(x, step.epilogue, self._columns(len(step.projection[0])).start)
        return whole_rows(self._axes.c, x, self._widths[-1])

    def mean(self, values: Tensor) -> Tensor:
        """The mean of all ranks' values, such as losses or hits, of which some may have none.

        Its ``backward``, called on every rank, gives the gradients of that mean.
        """
        values = values.local if isinstance(values, Rows) else values
        refuse_shares(own := values.sum(dtype=torch.float64), self._axes.world)
        total, count = self._rows.summed(torch.stack([own, own.new_tensor(values.numel())]))
        mean = mark_whole(total / count, "net.mean")
        return mean.to(values.dtype) if values.is_floating_point() else mean

    def gather(self, rows: Tensor) -> Tensor:
        """Every rank's rows, in the order of the vertex ids, on every rank.

        If every rank computes a loss from them and calls ``backward``, the gradients are those of
        the ranks' mean loss, and so of that loss if all have the same.
        """
        if isinstance(rows, Rows):
            return rows.full_tensor()
        if rows.shape[:1] != (count := len(self.vertices),):
            raise ValueError(f"expected this rank's {count} rows, not shape {tuple(rows.shape)}")
        return self._rows.gather(rows)

    def _dtype(self) -> torch.dtype:
        return next(self.parameters(), torch.empty(0)).dtype

    def _columns(self, width: int) -> slice:
        return share(width, self._axes.c.size, self._axes.c.index)

    def _convolve(self, x: Tensor, code: int, width: int, *terms: Any) -> Tensor:
        aggregation, (weight, bias, own, last_bias) = self._aggregations[code], terms

        def spread(z: Tensor) -> Tensor:
            y = aggregation(z)
            if isinstance(own, Tensor):
                return y.addcmul_(z, own)
            return y if own is None else y.add_(z, alpha=own)

        is_sparse = x.layout != torch.strided
        if library().ask("grid_aggregates_first", width, len(weight), is_sparse, x.requires_grad):
            x = project(self._axes.c, spread(x), weight)
            if bias is not None:
                factors = aggregation.row_sums.to(x.dtype)
                x = x.addr_(factors if own is None else factors + own, bias)
        else:
            x = project(self._axes.c, x, weight)
            x = spread(x if bias is None else x.add_(bias))
        return x if last_bias is None else x.add_(last_bias)

    def _finish(self, x: Tensor, epilogue: Epilogue, first_column: int) -> Tensor:
        act, norm, dropout = epilogue
        relu, rate = isinstance(act, nn.ReLU) and norm is None, rate_of(dropout)
        x = x if relu or act is None else act(x)
        if norm is not None:
            own = {k: t.to_local() for k, t in norm.state_dict(keep_vars=True).items() if t.dim()}
            x = torch.func.functional_call(norm, own, Rows(x, self._home)).local
        # Even a rank with nothing to drop draws a seed, to keep its generator in step.
        seed = draw_seed(rate)
        return activated(x, relu, rate, seed, self._home.ids, first_column) if x.numel() else x

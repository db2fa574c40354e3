"""A layer's two hops, over the shards of a grid."""

from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._core.aggregate import linear
from .._core.config import config
from .._native.buffers import empty
from .._sparse import Incidences, maps
from .._sparse.maps import Scalings
from ._axes import LinearMap
from ._shard import Shard


class Aggregation:
    """diag(out) H diag(edges) Hᵀ diag(into), from the home vertices' rows to theirs."""

    def __init__(
        self, shard: Shard, scalings: Scalings, device: torch.device, dtype: torch.dtype
    ) -> None:
        def column(scales: NDArray[np.float64]) -> Tensor | None:
            own = scales[shard.home]
            return None if (own == 1).all() else torch.tensor(own, device=device).unsqueeze(1)

        self._shard, edges = shard, scalings.edges
        self._whole = shard.structure(0, shard.whole, edges[shard.edges[: shard.whole]])
        self._cut = [torch.tensor(edges[r.ids, None], device=device) for _, r in shard.blocks]
        self._scales = (pair := (column(scalings.into), column(scalings.out))), pair[::-1]
        # A GPU has no kernels for float64, and the fallback's indices would stay on it.
        dtype = torch.float64 if device.type == "cpu" else dtype
        ones = torch.ones(shard.home.stop - shard.home.start, 1, dtype=dtype, device=device)
        with config(strategy="plain"):
            # What a bias that is added before the map gets multiplied by.
            self.row_sums = self(ones).squeeze(1)

    def __call__(self, x: Tensor) -> Tensor:
        # The hops are symmetric, so the transpose is the same map with its outer scales exchanged.
        return LinearMap.apply(x, *(partial(self._run, *scales) for scales in self._scales))

    def _run(self, before: Tensor | None, after: Tensor | None, x: Tensor) -> Tensor:
        # The ranks that this one exchanges rows with have no columns either, so none waits.
        if x.shape[1] == 0:
            return x.clone()
        y = self._shard.guests.summed(self._hops(x, before))
        return y if after is None else y.mul_(after.to(x.dtype))

    def _hops(self, x: Tensor, before: Tensor | None) -> Tensor:
        """H diag(edges) Hᵀ diag(before) x, with sending and computing overlapped.

        The cut hyperedges go block by block, and a rank holds the rows of two blocks at most. One
        block's partial sums travel while the block before goes back to the vertices.
        """
        x = x.contiguous() if before is None else torch.mul(x, before.to(x), out=empty(x, *x.shape))
        x = self._shard.guests.with_copies(x)
        finish = partial(linear, self._whole, x, maps.BOTH | maps.EDGE_WEIGHT)

        def added(y: Tensor, structure: Incidences, totals: Tensor, spreading: Any) -> Tensor:
            spreading.wait()
            return y.add_(linear(structure, totals, maps.TO_VERTICES))

        for (structure, route), scales in zip(self._shard.blocks, self._cut, strict=True):
            sums = linear(structure, x, maps.TO_EDGES)
            collecting, y = route.start_collecting(sums), finish()
            sums[: route.owned].add_(route.collected(*collecting)).mul_(scales.to(x.dtype))
            finish = partial(added, y, structure, sums, route.start_spreading(sums))
            del collecting
        del x  # The last block needs only its sums, so this lowers the peak.
        return finish()

"""A model that is not made of Steps, whose own ``forward`` runs on sharded rows."""

from typing import Any

import torch
from torch import Tensor

from .._hypergraph.hypergraph import Hypergraph, assemble
from .._native.torch_internals import leaves, map_leaves
from . import _rules  # noqa: F401
from ._hypergraph import Hyperedges
from ._model import ShardedModel
from ._parameters import replicate
from ._rows import Rows
from ._whole import mark_whole
from ._world import from_all


class ShardedModule(ShardedModel):
    """``hypergraph`` stands for the whole one, which was ``given``."""

    def __init__(self, given: Any, tables: dict[Tensor, int], *job: Any) -> None:
        super().__init__(*job)
        hyperedges: Any = Hyperedges(self._arranged, self._shard, self._rows)
        self.hypergraph = ours = assemble(Hypergraph, hyperedges, None, self._axes.device)
        self._swapped = lambda hg: ours if hg is given else hg
        self._is_held = False
        for attributes in map(vars, self.module.modules() if isinstance(given, Hypergraph) else ()):
            for name in [name for name, value in attributes.items() if value is given]:
                attributes[name], self._is_held = ours, True
        replicate(self.module, self._rows, tables)
        # Whole tensors must stay equal on all ranks, even those that the model draws.
        for generator in (torch, torch.cuda) if self.vertices.is_cuda else (torch,):
            generator.set_rng_state(from_all(generator.get_rng_state())[0])

    def local_features(self, features: Tensor | None = None) -> Tensor:
        return Rows(super().local_features(features), self._rows)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Passes the hypergraph second, unless it is an argument or an attribute already."""
        args, kwargs = map_leaves(Hypergraph, self._swapped, (args, kwargs))
        if not (self._is_held or any(arg is self.hypergraph for arg in leaves((args, kwargs)))):
            args = *args[:1], self.hypergraph, *args[1:]
        return map_leaves(Tensor, self._returned, self.module(*args, **kwargs))

    def _returned(self, y: Tensor) -> Tensor:
        if not isinstance(y, Rows):
            return mark_whole(y, "forward")
        return y.local if y.rows is self._rows and y.axis == 0 else y

"""A model that is not made of Steps, whose own ``forward`` runs on sharded rows."""

import random
from typing import Any

import numpy as np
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
    """``hypergraph`` stands for the whole one, which was ``given``. ``held`` says where it was."""

    def __init__(self, given: Any, tables: dict[Tensor, int], *job: Any) -> None:
        super().__init__(*job)
        hyperedges: Any = Hyperedges(self._arranged, self._shard, self._rows)
        # A folder keeps no vertex weights, so the stand-in refuses to be read in their place.
        weights: Any = getattr(given, "_v_weight", hyperedges)
        self.hypergraph = ours = assemble(Hypergraph, hyperedges, weights, self._axes.device)
        self._swapped = lambda hg: ours if hg is given else hg
        holders = map(vars, self.module.modules() if isinstance(given, Hypergraph) else ())
        self.held = [(own, name) for own in holders for name in own if own[name] is given]
        for attributes, name in self.held:
            attributes[name] = ours
        replicate(self.module, self._rows, tables)
        self._agree([])

    def local_features(self, features: Any = None) -> Tensor:
        strides = features.stride() if getattr(features, "layout", None) == torch.strided else None
        return Rows(super().local_features(features), self._rows, 0, strides)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Passes the hypergraph second, unless it is an argument or an attribute already."""
        args, kwargs = map_leaves(Hypergraph, self._swapped, (args, kwargs))
        if not (self.held or any(arg is self.hypergraph for arg in leaves((args, kwargs)))):
            args = *args[:1], self.hypergraph, *args[1:]
        self._agree([t for t in leaves((args, kwargs)) if type(t) in (Tensor, torch.nn.Parameter)])
        return map_leaves(Tensor, self._returned, self.module(*args, **kwargs))

    def _agree(self, wholes: list[Tensor]) -> None:
        """Whole tensors must be equal on all ranks, even those that the model will draw.

        Generators fall out of step whenever the program draws for a rank's own rows.
        """
        kinds: Any = (torch, torch.cuda) if self.vertices.is_cuda else (torch,)
        generators = [(kind.get_rng_state, kind.set_rng_state) for kind in kinds]
        generators += (random.getstate, random.setstate), (np.random.get_state, np.random.set_state)
        states = [get() for get, _ in generators if self._axes.world.index == 0]
        (states, first), *others = from_all((states, [n for t in wholes for n in _sample(t)]))
        for (_, restore), state in zip(generators, states, strict=True):
            restore(state)
        for _, own in others:
            if len(own) != len(first) or not np.allclose(own, first, 1e-4, 1e-4, equal_nan=True):
                raise ValueError(
                    "a tensor that is passed to the model differs between ranks. Pass whole "
                    "tensors that are equal on all ranks, or what net.local_features returns."
                )

    def _returned(self, y: Tensor) -> Tensor:
        if not isinstance(y, Rows):
            return mark_whole(y, "a whole result of the model")
        return y.local if y.rows is self._rows and y.axis == 0 else y


def _sample(x: Tensor) -> list[float]:
    """The shape, and up to 64 evenly spaced elements of a dense tensor."""
    places = torch.arange(0, x.numel() * (x.layout == torch.strided), x.numel() // 64 + 1)
    return [*x.shape, *(x.detach().take(places.to(x.device)).tolist() if len(places) else ())]

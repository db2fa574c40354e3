"""A model's and an optimiser's state, saved on one grid and loaded on any other."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from .._hypergraph.files import FilePath
from .._native.torch_internals import map_leaves
from ._model import ShardedModel
from ._parameters import in_blocks, shard_like
from ._rows import Rows
from ._tensors import read_tree, write_tree


def save_checkpoint(
    folder: FilePath,
    model: nn.Module,
    optimizer: Optimizer | None = None,
    extra: Mapping[str, Any] | None = None,
) -> None:
    """Saves through ``torch.distributed.checkpoint``, with torch's CPU generator.

    An earlier checkpoint in the folder is removed only once the new one is whole.

    Args:
        folder: Where to save. All hosts must see the same folder.
        model: A ``ShardedModel``, whose every rank must make this call, or a plain model.
        optimizer: Its optimiser.
        extra: Dicts, lists and tuples of tensors, numbers and strings, such as the epoch.
    """
    weights, rng = _plain(model).state_dict(), torch.get_rng_state()
    moments = None if optimizer is None else optimizer.state_dict()
    state = {"model": weights, "optimizer": moments, "rng": rng, "extra": dict(extra or {})}
    write_tree(Path(folder), map_leaves(Rows, in_blocks, state), isinstance(model, ShardedModel))


def load_checkpoint(
    folder: FilePath, model: nn.Module, optimizer: Optimizer | None = None
) -> dict[str, Any]:
    """Loads into a ``ShardedModel`` on any grid, or a plain model, and returns ``extra``.

    With an optimiser it restores torch's CPU generator too, so that dropout goes on as it would
    have. Loading runs no code from the folder.
    """
    weights = _plain(model).state_dict()
    groups = [] if optimizer is None else optimizer.param_groups
    parameters = dict(enumerate(parameter for group in groups for parameter in group["params"]))
    stored = map_leaves(Rows, in_blocks, (weights, parameters))

    def like(path: tuple[Any, ...]) -> Tensor | None:
        if path[0] == "model":
            return stored[0].get(path[1])
        return stored[1].get(path[2]) if path[:2] == ("optimizer", "state") else None

    state = read_tree(Path(folder), isinstance(model, ShardedModel), like)
    shapes = [{k: tuple(t.shape) for k, t in each.items()} for each in (weights, state["model"])]
    for name in sorted({*weights, *state["model"]}):
        ours, theirs = (each.get(name, "absent") for each in shapes)
        if ours != theirs:
            raise ValueError(f"{name} is {theirs} in {folder}, but {ours} in the model")
    if optimizer is not None:
        if state["optimizer"] is None:
            raise ValueError(f"{folder} was saved without an optimiser")
        for i, moments in state["optimizer"]["state"].items():
            moments.update({k: shard_like(parameters.get(i), t) for k, t in moments.items()})
        optimizer.load_state_dict(state["optimizer"])
        torch.set_rng_state(state["rng"])
    _plain(model).load_state_dict({k: shard_like(weights[k], t) for k, t in state["model"].items()})
    return state["extra"]


def _plain(model: nn.Module) -> nn.Module:
    return model.module if isinstance(model, ShardedModel) else model

"""The models that `--model` names."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from rhgnn import models
from rhgnn._cli.errors import UsageError
from rhgnn._cli.run import Run

MODELS: dict[str, Callable[..., nn.Module]] = {
    "hgnn": models.HGNN,
    "hgnnp": models.HGNNP,
    "hgcn": models.HGCN,
    "unigcn": models.UniGCN,
    "unisage": models.UniSAGE,
    "unigin": models.UniGIN,
    "unigat": models.UniGAT,
}


def build_network(run: Run) -> nn.Module:
    """Seeds torch, and returns the model as the run starts with it."""
    settings = run.settings
    name, heads = settings["model"], settings["heads"]
    if heads != 1 and name != "unigat":
        raise UsageError(f"--heads applies to unigat, not to {name}")
    torch.manual_seed(settings["seed"])
    try:
        return MODELS[name](
            run.in_channels,
            settings["hidden"],
            len(run.class_names),
            use_bn=settings["batch_norm"],
            drop_rate=settings["dropout"],
            num_layers=settings["layers"],
            **({"num_heads": heads} if name == "unigat" else {}),
        )
    except ValueError as error:
        raise UsageError(f"--model {name}: {error}") from error


def build_optimizer(network: nn.Module, run: Run) -> torch.optim.Adam:
    return torch.optim.Adam(
        network.parameters(), lr=run.settings["lr"], weight_decay=run.settings["weight_decay"]
    )


class _Skipped(nn.Module):
    def forward(self, X: Tensor, hg: object) -> Tensor:
        return X


def without_last_layer(network: Any, run: Run) -> nn.Module:
    """Changes the network to return what its last layer read."""
    if run.settings["layers"] == 1:
        raise UsageError("a model of one layer has no embeddings")
    if isinstance(network, models.UniGAT):
        network.add_module("out_layer", _Skipped())
    elif isinstance(network, models.HGCN):
        network.layers[-1] = _Skipped()
    else:
        del network.layers[-1]
    return network

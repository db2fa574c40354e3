"""The models that `--model` names."""

import argparse
from collections.abc import Callable

from torch import nn

from rhgnn import models
from rhgnn._cli.errors import UsageError

MODELS: dict[str, Callable[..., nn.Module]] = {
    "hgnn": models.HGNN,
    "hgnnp": models.HGNNP,
    "hgcn": models.HGCN,
    "unigcn": models.UniGCN,
    "unisage": models.UniSAGE,
    "unigin": models.UniGIN,
    "unigat": models.UniGAT,
}


def build_network(options: argparse.Namespace, in_channels: int, num_classes: int) -> nn.Module:
    if options.heads != 1 and options.model != "unigat":
        raise UsageError(f"--heads applies to unigat, not to {options.model}")
    heads = {"num_heads": options.heads} if options.model == "unigat" else {}
    try:
        return MODELS[options.model](
            in_channels,
            options.hidden,
            num_classes,
            use_bn=options.batch_norm,
            drop_rate=options.dropout,
            num_layers=options.layers,
            **heads,
        )
    except ValueError as error:
        raise UsageError(f"--model {options.model}: {error}") from error

"""Where a model runs."""

import torch
from torch import Tensor, nn

from rhgnn import Hypergraph
from rhgnn._offload import offload
from rhgnn.training._errors import UsageError, option
from rhgnn.training._settings import Settings

_MOST_DENSE_BYTES = 1 << 30


def device_of(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).strip().splitlines()[0].split(". ")[0]
        raise UsageError(f"{option('device', name)} cannot be used: {cause}") from error
    return device


def for_own_module(features: Tensor) -> Tensor:
    """A user's own module may expect dense features, so it gets them unless they are too large."""
    is_small = features.numel() * features.element_size() <= _MOST_DENSE_BYTES
    return features.to_dense() if is_small else features


def place(
    network: nn.Module, features: Tensor, settings: Settings, hg: Hypergraph
) -> tuple[nn.Module, Tensor]:
    """The network, ready to run, and its features. Its output will be where they are."""
    device = device_of(settings.device)
    if settings.memory is None:
        if is_custom := not isinstance(settings.model, str):
            hg.to(device)  # It may read the hypergraph's matrices.
            features = for_own_module(features)
        dtype = next(network.parameters(), features).dtype
        # It may also edit them in place, which must reach neither the data nor another run.
        return network.to(device), features.to(device, dtype, copy=is_custom)
    try:
        return offload(network, device, settings.memory), features
    except (TypeError, ValueError) as error:
        raise UsageError(f"{option('memory', settings.memory)}: {error}") from error

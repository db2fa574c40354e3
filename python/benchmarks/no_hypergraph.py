"""Steps of models that have nothing to capture, to see what `rhgnn.install` costs them."""

from collections.abc import Callable

import torch
from torch import nn


def _stepper(model: nn.Module, *shape: int) -> Callable[[], None]:
    # A fused optimiser would hide the cost.
    x, optimizer = torch.randn(shape), torch.optim.Adam(model.parameters(), fused=False)

    def step() -> None:
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    return step


def mlp() -> Callable[[], None]:
    return _stepper(nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 10)), 64, 32)


def transformer() -> Callable[[], None]:
    layer = nn.TransformerEncoderLayer(64, 4, 128, dropout=0.0, batch_first=True)
    return _stepper(nn.TransformerEncoder(layer, 2), 8, 32, 64)


PROGRAMS = {"mlp": mlp, "transformer": transformer}

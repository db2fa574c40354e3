"""The training loop."""

import math
import sys
import time
from dataclasses import dataclass, field

import torch
from torch import nn
from tqdm import tqdm

import rhgnn
from rhgnn._cli.errors import UserError
from rhgnn._cli.split import Split


@dataclass
class History:
    """One entry an epoch, and the accuracies at `best_epoch` (counted from 1)."""

    losses: list[float] = field(default_factory=list)
    step_seconds: list[float] = field(default_factory=list)
    val_accuracies: list[float] = field(default_factory=list)
    best_epoch: int = 0
    val_accuracy: float | None = None
    test_accuracy: float = 0.0


def fit(
    network: nn.Module,
    optimizer: torch.optim.Optimizer,
    features: torch.Tensor,
    hg: rhgnn.Hypergraph,
    labels: torch.Tensor,
    split: Split,
    epochs: int,
) -> History:
    """Train on the whole hypergraph. The first of equally good validation epochs counts."""

    def correct() -> torch.Tensor:
        network.eval()
        with torch.no_grad():
            return (network(features, hg).argmax(1) == labels).double()

    history = History()
    targets = labels[split.train]
    with tqdm(range(1, epochs + 1), unit="epoch", mininterval=_refresh_seconds()) as bar:
        for epoch in bar:
            start = time.perf_counter()
            network.train()
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(network(features, hg)[split.train], targets)
            loss.backward()
            optimizer.step()
            history.step_seconds.append(time.perf_counter() - start)
            history.losses.append(loss.item())
            if not math.isfinite(history.losses[-1]):
                raise UserError(
                    f"the loss became {loss.item()} in epoch {epoch}: "
                    "lower --lr, add --batch-norm or scale the features"
                )
            status = f"loss {loss.item():.4f}"
            if len(split.val):
                hits = correct()
                accuracy = hits[split.val].mean().item()
                history.val_accuracies.append(accuracy)
                if history.val_accuracy is None or accuracy > history.val_accuracy:
                    history.best_epoch, history.val_accuracy = epoch, accuracy
                    history.test_accuracy = hits[split.test].mean().item()
                status += f", validation {accuracy:.1%}"
            bar.set_postfix_str(status, refresh=False)
    if not len(split.val):
        history.best_epoch = epochs
        history.test_accuracy = correct()[split.test].mean().item()
    return history


def _refresh_seconds() -> float:
    """Return how often to redraw the bar: seldom in a log, where every redraw is kept."""
    return 0.1 if sys.stderr.isatty() else 10.0

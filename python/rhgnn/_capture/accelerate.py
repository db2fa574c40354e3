"""The ways in: ``accelerate`` for one model, and ``install`` for all."""

from typing import TypeVar

from torch import nn

from .._native import heap
from . import host, routing
from .swap import swap_layers

Model = TypeVar("Model", bound=nn.Module)


def accelerate(model: Model, *, dropout: bool = True, replay: bool = True) -> Model:
    """Speeds up a model's hypergraph code, in place, and returns the model.

    Its dhg and PyG hypergraph layers become rhgnn's. In the rest of its ``forward``, and in its
    other methods, gathers, scatters, products with sparse matrices, dropout and projections are
    recognised as they run. Results stay the same up to rounding, except for dropout's masks, and
    whatever is not recognised runs in torch. :func:`rhgnn.profile` says which is which.

    Parameters stay the same objects, so optimisers and checkpoints go on working. The model may
    itself be a layer. A dhg or PyG layer that rhgnn cannot stand in for, such as a subclass with
    its own ``forward``, keeps its class, with a warning.

    Args:
        model: Any torch module.
        dropout: ``False`` keeps torch's dropout, and so its masks for a given seed.
        replay: ``False`` runs every call afresh, and records none for replay.

    Example:
        >>> model = rhgnn.accelerate(dhg.models.HGNN(1433, 128, 7))
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"accelerate takes a torch.nn.Module, not {type(model).__name__}")
    routing.mark(model, swap_layers(model, bool(dropout)), bool(dropout), bool(replay))
    return model


def install(*, dropout: bool = True, replay: bool = True) -> None:
    """Accelerates every model from its next call on, as :func:`rhgnn.accelerate` would.

    Adam, AdamW, SGD and Adagrad also take torch's fused kernels, unless they were given ``fused``
    or ``foreach``. ``%load_ext rhgnn`` does all this in a notebook, and ``rhgnn run SCRIPT`` for a
    script.

    Args:
        dropout: ``False`` keeps torch's dropout, and so its masks for a given seed.
        replay: ``False`` runs every call afresh, and records none for replay.
    """
    routing.accelerate_all(routing.Accelerated(bool(dropout), replay=bool(replay)))
    heap.keep_freed_memory(True)
    host.turn(True)


def uninstall() -> None:
    """Undoes :func:`rhgnn.install`, except that dhg and PyG layers which have run stay rhgnn's."""
    routing.accelerate_all(None)
    heap.keep_freed_memory(False)
    host.turn(False)

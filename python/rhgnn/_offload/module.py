"""The model that ``offload`` returns."""

import os
from typing import Any

import torch
from torch import Tensor, nn

from .._core.precision import FULL_PRECISION
from .._core.step import Step, steps_of
from .._hypergraph.hypergraph import Hypergraph, structure_of
from .._hypergraph.overrides import stock_structure_of
from .._hypergraph.tracing import untraced
from .._native.torch_internals import share_state
from .._sparse import Incidences, from_index
from .._sparse.pairs import on_host
from ..models import HGCN
from ..nn import HypergraphConv
from .budget import divided, parse_size
from .counters import Counters
from .engine import Engine
from .features import Features, opened
from .schedule import Scheduling
from .store import default_folder
from .transport import checked_device


def offload(
    model: nn.Module,
    device: torch.device | str | int,
    memory: int | str = "2GiB",
    *,
    order: str = "auto",
    cache: str = "next-use",
    spill_dir: str | os.PathLike[str] | None = None,
) -> "Offloaded":
    """Returns the model in a form that trains within ``memory`` bytes of a device.

    Features, activations and their gradients pass through the device in blocks, and a GPU keeps
    what fits. Results match the model's own to rounding, with the same dropout. The two share
    their parameters, which stay where they are, and have the same ``state_dict``.

    Call it as ``model(X, hg)``. X is a dense or sparse CPU tensor, a NumPy array or memory map, or
    the path of a .npy file. The result is on the CPU. ``model.counters`` has ``bytes_moved``,
    ``bytes_to_device``, ``bytes_to_host``, ``cache_hits``, ``cache_misses``, ``peak_bytes``,
    ``host_bytes`` and ``reset()``. Hits and misses count rows. The peak is the most device memory
    set aside, and ``host_bytes`` is the most held for activations, in RAM or on disk.

    Args:
        model: An HGNN, HGNNP, HGCN, UniGCN, UniSAGE or UniGIN, or one of their layers.
        device: A GPU, or ``"cpu"``. There ``memory`` is RAM, and activations go to disk.
        memory: The budget, in bytes or as a size such as ``"2GiB"`` or ``"500MB"``.
        order: The order of the blocks. ``"auto"`` counts the bytes of ``"id"``, ``"clustered"``,
            ``"greedy"`` and ``"paper"`` (the RHGNN paper's priority), and takes the fewest.
        cache: Which rows stay on the device: ``"next-use"`` keeps those read soonest, and
            ``"hyperdegree"``, after the paper, those with the most reads left.
        spill_dir: The folder for activations. By default a GPU's go to pinned RAM, and the CPU's
            to ``TMPDIR`` or /var/tmp. The files have no names, so none is ever left behind.

    Raises:
        TypeError: The model has a part that cannot be streamed.
        ValueError: The budget is too small, or the device is absent or not the model's.

    Example:
        >>> model = rhgnn.offload(rhgnn.models.HGNN(512, 128, 10), "cuda", memory="2GiB")
        >>> F.cross_entropy(model("features.npy", hg)[train], labels[train]).backward()
    """
    if isinstance(model, Offloaded):
        model = model._original
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch module, not {type(model).__name__}")
    chosen = checked_device(device)
    folder = default_folder() if chosen.type == "cpu" else None
    if spill_dir is not None:
        folder = os.path.abspath(spill_dir)
        if not os.path.isdir(folder):
            raise ValueError(f"spill_dir must be a folder, and {folder} is not one")
    engine = Engine(chosen, parse_size(memory), Scheduling(order, cache).checked(), folder)
    divided(engine.budget, _checked_steps(model, chosen), chosen.type == "cpu")
    return Offloaded(model, engine)


def _checked_steps(model: nn.Module, device: torch.device) -> list[Step]:
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise ValueError("a weight of the model has no shape yet: give it its in_channels")
    try:
        steps = steps_of(model)
    except TypeError as error:
        if type(model).__module__.startswith("rhgnn."):
            raise
        raise TypeError(
            f"{error} In a module of your own, offload each of their layers by itself."
        ) from None
    if not steps:
        raise ValueError("the model has no layers")
    dtype = steps[0].projection.weight.dtype
    if dtype not in FULL_PRECISION:
        raise TypeError(f"a model is streamed in float32 or float64, not {dtype}")
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if not tensor.is_cpu and tensor.device != device:
            raise ValueError(
                f"{name} is on device {tensor.device}, but the model is offloaded to {device}. "
                "Keep it on the CPU, or on the device that it is offloaded to"
            )
        if tensor.is_floating_point() and tensor.dtype != dtype:
            raise TypeError(f"{name} has dtype {tensor.dtype}, but the first layer has {dtype}")
    return steps


class Offloaded(nn.Module):
    """Runs a model by streaming. Its submodules, parameters and buffers are the original's own."""

    _original: nn.Module

    def __init__(self, model: nn.Module, engine: Engine) -> None:
        super().__init__()
        share_state(self, model)
        vars(self)["_original"] = model  # an assignment would make it a submodule
        self._engine = engine

    @property
    def counters(self) -> Counters:
        return self._engine.counters

    def train(self, mode: bool = True) -> "Offloaded":
        self.training = self._original.train(mode).training
        return self

    @untraced
    def forward(self, X: Features, hg: Hypergraph | Tensor) -> Tensor:
        steps = _checked_steps(self._original, self._engine.device)
        matrix = opened(X, steps[0].projection.weight)
        rows = len(matrix if isinstance(matrix, Tensor) else matrix.array)
        return self._engine(steps, matrix, self._structure(hg, rows))

    def _structure(self, hg: Any, rows: int) -> Incidences:
        if isinstance(self._original, HGCN | HypergraphConv):
            is_index = isinstance(hg, Tensor)
            structure = (
                on_host(from_index(hg, rows, None)) if is_index else structure_of(hg, "offload")
            )
        else:
            structure = stock_structure_of(hg, "offload")
        if rows != structure.num_v:
            raise ValueError(
                f"the features have {rows} rows, but the hypergraph has {structure.num_v} vertices"
            )
        return structure

    def extra_repr(self) -> str:
        engine = self._engine
        return f"{type(self._original).__name__}, device={engine.device}, memory={engine.budget}"

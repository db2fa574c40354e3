"""Checks a job, chooses its grid and shards the model."""

import os
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from .._core.checks import checked_count
from .._core.precision import FULL_PRECISION
from .._core.step import Step, steps_of
from .._hypergraph.files import FilePath
from .._hypergraph.hypergraph import Hypergraph, groups_of
from .._hypergraph.overrides import stock_structure_of
from .._native import heap
from . import _world
from ._arrangement import Arrangement, arrange
from ._axes import Axes
from ._costs import Sizes, default_costs, rank_grids, read_machine
from ._features import Features
from ._folder import open_shards
from ._grid import Grid, parse
from ._model import ShardedModel, widths_of
from ._module import ShardedModule
from ._rows import Rows


def parallelize(
    model: nn.Module,
    hg: Hypergraph | FilePath,
    grid: str | Sequence[int] = "auto",
    *,
    features: Tensor | None = None,
    order: str = "partition",
    blocks: int | None = None,
    machine: FilePath | None = None,
    timeout: float = _world.TIMEOUT,
) -> ShardedModel:
    """Shards a model and its hypergraph over the ranks of a job. Every rank must call it.

    The model's tensors are replaced by shards of rank 0's, so make the optimiser afterwards. If
    torch.distributed has not been started, this starts it: NCCL for a model on a GPU, else gloo.

    Args:
        model: Any module that aggregates through the hypergraph, on this rank's device.
        hg: The hypergraph, or a folder from ``write_shards``, of which a rank reads only its part.
        grid: How many ways the vertices, the columns and the hyperedges are split, as ``"4x1x2"``
            or ``(4, 1, 2)``. ``"auto"`` takes the performance model's best. Only HGNN, HGNNP, HGCN,
            UniGCN, UniSAGE and UniGIN can split along the last two axes.
        features: The whole features. ``"auto"`` only looks at how sparse they are; without them it
            goes by the folder's, or assumes that they are dense.
        order: As for ``write_shards``. A folder keeps its own.
        blocks: How many blocks a rank's cut hyperedges travel in. By default 1 to 16, by size.
        machine: A file from ``rhgnn plan --calibrate``, for ``"auto"``.
        timeout: The seconds that a rank waits for another before it raises an error, or on NCCL
            ends its process. A default process group that the program started keeps its own.

    Example:
        >>> net = rhgnn.distributed.parallelize(model, hg)
        >>> x, y = net.local_features(X), net.local_rows(labels)
        >>> net.mean(F.cross_entropy(net(x), y, reduction="none")).backward()
    """
    device = next((parameter.device for parameter in model.parameters()), torch.device("cpu"))
    _world.join(device, timeout)
    ranks, per_host = dist.get_world_size(), _world.ranks_per_host()
    with _world.together():
        chosen = parse(grid, ranks)
        steps = _checked_steps(model, chosen, ranks)
        blocks = None if blocks is None else checked_count(blocks, "blocks")
        costs = default_costs(device.type) if machine is None else read_machine(Path(machine))
        codes = {step.code for step in steps}
        arranged = arrangement_of(hg, order, ranks, codes, count=bool(steps) and chosen is None)
        matrix = arranged.features if features is None else Features.of(features, arranged.num_v)
        tables, rows_only = _tables(model, arranged.num_v, matrix), Grid(ranks, 1, 1)
        if tables and chosen in (None, rows_only) and arranged.edges is not None:
            steps = []  # Steps would give every rank all of the tables.
        elif not steps and arranged.edges is None:
            raise ValueError(f"{hg} is too old for this model: write the shards again")
        best = rows_only if not steps else chosen or rank_grids(
            Sizes.of(arranged), widths_of(steps), 0 if matrix is None else matrix.non_zeros,
            ranks, per_host, costs, steps[0].projection.weight.element_size(),
        )[0].grid  # fmt: skip
    sizes = [(tuple(p.shape), p.dtype) for p in model.parameters()]
    _world.check_same(
        grid=str(chosen or "auto"),
        blocks=blocks,
        hypergraph=f"one with checksum {arranged.fingerprint:08x}",
        model=f"{type(model).__name__} of parameters {sizes}, {len(tables)} of them by vertex",
    )
    # Hosts of different kinds could round a tie differently.
    axes = Axes(_world.from_all(best)[0], device, timeout)
    job = model, steps, arranged, axes, blocks
    net = ShardedModel(*job) if steps else ShardedModule(hg, tables, *job)
    heap.trim()  # A step's large tensors bypass the heap, so they cannot reuse what this freed.
    return net


def _checked_steps(model: nn.Module, grid: Grid | None, ranks: int) -> list[Step]:
    """There are none if the model's own ``forward`` must run."""
    if any(isinstance(p, DTensor | Rows) for p in model.parameters()):
        raise ValueError("the model is sharded already")
    dtypes = {parameter.dtype for parameter in model.parameters()}
    if len(dtypes) > 1 or not dtypes <= set(FULL_PRECISION):
        found = " and ".join(sorted(map(str, dtypes)))
        raise TypeError(f"a sharded model must be float32 or float64 throughout, not {found}")
    try:
        return steps_of(model)
    except TypeError as error:
        if grid is not None and grid.r != ranks:
            advice = f"So it cannot use the grid {grid}: use {ranks}x1x1, or auto."
            raise TypeError(f"{error} {advice}") from None
        return []


def _tables(model: nn.Module, num_v: int, features: Features | None) -> dict[Tensor, int]:
    """The parameters that have a row or a column for each vertex, and that axis."""
    reads_ids = features is not None and 0 < features.non_zeros <= features.width == num_v
    return {
        parameter: axis
        for module in model.modules()
        if not (axis := int(isinstance(module, nn.Linear))) or reads_ids
        for parameter in module.parameters(recurse=False)
        if parameter.dim() == 2 and parameter.shape[axis] == num_v
        if isinstance(module, nn.Embedding) or num_v > parameter.shape[1 - axis]
    }


def arrangement_of(
    hg: Hypergraph | FilePath, order: str, ranks: int, codes: set[int], count: bool
) -> Arrangement:
    if isinstance(hg, str | os.PathLike):
        arranged = open_shards(hg)
        if not codes <= arranged.scalings.keys():
            raise ValueError(
                f"{hg} has no scales for one of this model's maps. It has a negative degree, "
                "and the model needs its square root; or none of rhgnn's own models has that map, "
                "and then you must pass the hypergraph itself."
            )
        return arranged
    structure = stock_structure_of(hg, "Sharding")
    arranged = arrange(groups_of(hg).whole(), order, ranks, codes)
    if count:
        arranged.count(structure, ranks)
    return arranged

"""A model's tensors as DTensors, and the blocks of them that a rank computes with.

A weight's input columns are split over c and its output rows over p. A rank borrows the other rows
for a step, which is far less to send than the activations that they multiply.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

from ._axes import Axes, Axis
from ._grid import shares
from ._layout import Layout
from ._rows import Rows, outline, part
from ._whole import REPLICAS, sum_shares

_BY_COLUMN = "weight", "bias", "running_mean", "running_var"
# The unsharded parameters, which no optimiser may still hold.
_replaced = WeakIdKeyDictionary()


def _replace(model: nn.Module, shard: Callable[[str, Tensor], Tensor | None]) -> None:
    """Gives every rank rank 0's tensors, or the shard that ``shard`` makes of each."""
    _watch_optimizers()
    new: dict[Tensor, Tensor] = {}
    for module in model.modules():
        for named in (module.named_parameters, module.named_buffers):
            for name, old in list(named(recurse=False, remove_duplicate=False)):
                if old not in new:
                    dist.broadcast(whole := old.detach().contiguous(), 0)
                    old.detach().copy_(whole)
                    if (own := shard(name, old)) is not None and isinstance(old, nn.Parameter):
                        own, _replaced[old] = nn.Parameter(own, old.requires_grad), True
                    new[old] = old if own is None else own
                setattr(module, name, new[old])


def replicate(model: nn.Module, vertices: Layout, tables: dict[Any, int]) -> None:
    """Shards ``tables`` with the vertices, each along its axis. All ranks hold the rest."""

    def shard(_: str, x: Tensor) -> Tensor | None:
        if x not in tables:
            REPLICAS[x] = True
            return None
        own = Rows(part(x.detach(), vertices, tables[x]), vertices, tables[x], x.stride())
        x.data = x.new_empty(0)  # A model that reaches it another way must fail, not stop learning.
        return own

    _replace(model, shard)


def distribute(model: nn.Module, axes: Axes) -> None:
    """Replaces the model's tensors with shards of rank 0's."""
    # DTensor searches for each new op's strategy, which takes five times as long for each axis.
    names = tuple(a for a in ("columns", "hyperedges") if axes.mesh[a].size() > 1) or ("columns",)
    mesh = axes.mesh[names]

    def shard(name: str, x: Tensor) -> DTensor | None:
        if not x.dim() and not isinstance(x, nn.Parameter):
            return None
        # A tensor such as the factor of a self term is a scalar, and not a vector of one column.
        is_scalar = x.dim() not in (1, 2) or (x.shape == (1,) and name not in _BY_COLUMN)
        split = {} if is_scalar else {"columns": Shard(x.dim() - 1)}
        # Torch 2.8's full_tensor cannot pad the rows of a shard that has no columns.
        if x.dim() == 2 and not (len(x) % axes.p.size and 0 in shares(x.shape[1], axes.c.size)):
            split["hyperedges"] = Shard(0)
        places = [split.get(axis, Replicate()) for axis in names]
        return distribute_tensor(x.detach().clone(), mesh, places, src_data_rank=None)

    _replace(model, shard)


@functools.cache
def _watch_optimizers() -> None:
    """An optimiser that still has the whole parameters would train nothing, in silence."""

    def check(optimizer: Optimizer, *_: Any) -> None:
        if any(p in _replaced for group in optimizer.param_groups for p in group["params"]):
            raise ValueError("make the optimiser after parallelize, which replaces the parameters")

    register_optimizer_step_pre_hook(check)


def in_blocks(x: Rows) -> DTensor:
    """The same tensor in the vertices' own order, as torch's checkpoints take it."""
    own = part(x.detach(), x.rows.even(x.rows.total), x.axis).contiguous()
    mesh = DeviceMesh.from_group(x.rows.world.group, x.device.type)
    stride = outline(x).contiguous().stride()
    return DTensor.from_local(own, mesh, [Shard(x.axis)], shape=x.shape, stride=stride)


def shard_like(like: Any, given: Any) -> Any:
    """This rank's part of a whole or stored tensor, if it has the shape of one that is sharded."""
    if not isinstance(like, DTensor | Rows) or getattr(given, "shape", None) != like.shape:
        return given
    if isinstance(like, DTensor):
        mesh, places = like.device_mesh, like.placements
        return distribute_tensor(given.to(like.device), mesh, places, src_data_rank=None)
    if isinstance(given, DTensor):
        given = Rows(given.to_local(), like.rows.even(like.rows.total), like.axis)
    return like.like(part(given, like.rows, like.axis).to(like.device))


def borrow(tensors: Iterable[Any], axes: Axes) -> dict[Any, Tensor]:
    """A plain block of each tensor, which has all its rows for this rank's columns.

    Those that the same ranks share travel in one message, and so do their gradients.
    """
    groups: dict[Axis, list[DTensor]] = {}
    for x in dict.fromkeys(x for x in tensors if isinstance(x, Tensor)):
        if not isinstance(x, DTensor):
            raise TypeError("a parameter was put in the model after parallelize")
        places = dict(zip(x.device_mesh.mesh_dim_names or (), x.placements, strict=True))
        sharers = axes.world if places.get("columns") == Replicate() else axes.rows
        groups.setdefault(axes.r if places.get("hyperedges") == Shard(0) else sharers, []).append(x)
    blocks = {}
    for sharers, group in groups.items():
        own, p = [x.to_local() for x in group], axes.p
        # As a column, since cat's gradient skips an empty vector, and so a rank its messages.
        flat = sum_shares(torch.cat([t.reshape(-1, 1) for t in own]), sharers)
        shapes, sizes = [tuple(t.shape) for t in own], [[t.numel() for t in own]]
        if sharers is axes.r and p.size > 1:
            shapes = [(len(x), t.shape[1]) for x, t in zip(group, own, strict=True)]
            sizes = [[shares(n, p.size)[k] * width for n, width in shapes] for k in range(p.size)]
            flat = p.swap(flat.repeat(p.size, 1), [len(flat)] * p.size, list(map(sum, sizes)))
        pieces = flat.split([size for of_rank in sizes for size in of_rank])
        for i, (x, shape) in enumerate(zip(group, shapes, strict=True)):
            block = torch.cat(pieces[i :: len(group)]).view(shape)
            blocks[x] = block if x.requires_grad else block.detach()
    return blocks

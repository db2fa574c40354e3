"""A model's tensors as DTensors, and the blocks of them that a rank computes with.

A weight's input columns are split over c and its output rows over p. A rank borrows the other rows
for a step, which is far less to send than the activations that they multiply.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

from .._native.torch_internals import parameter_slots
from ._axes import Axes
from ._grid import shares
from ._layout import Layout
from ._rows import Rows, part
from ._whole import REPLICAS

# How each kind of tensor is placed along the mesh's axes. _NARROW is a matrix with whole rows.
_MATRIX: dict[str, Any] = {"columns": Shard(1), "hyperedges": Shard(0)}
_VECTOR: dict[str, Any] = {"columns": Shard(0), "hyperedges": Replicate()}
_NARROW: dict[str, Any] = {"columns": Shard(1), "hyperedges": Replicate()}
_SCALAR: dict[str, Any] = {"columns": Replicate(), "hyperedges": Replicate()}
# The unsharded parameters, which no optimiser may still hold.
_replaced = WeakIdKeyDictionary()


def _kind(name: str, tensor: Tensor, axes: Axes) -> dict[str, Any]:
    # Torch 2.8's full_tensor cannot pad the rows of a shard that has no columns.
    if tensor.dim() == 2 and len(tensor) % axes.p.size and 0 in shares(tensor.size(1), axes.c.size):
        return _NARROW
    if tensor.shape == (1,) and name not in ("weight", "bias", "running_mean", "running_var"):
        return _SCALAR  # such as the factor of a self term, and not a vector of one column
    return {1: _VECTOR, 2: _MATRIX}.get(tensor.dim(), _SCALAR)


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
        own = part(x.detach(), vertices, tables[x])
        x.data = x.new_empty(0)  # A model that reaches it another way must fail, not stop learning.
        return Rows(own, vertices, tables[x])

    _replace(model, shard)


def distribute(model: nn.Module, axes: Axes) -> None:
    """Replaces the model's tensors with shards of rank 0's."""
    # DTensor searches for each new op's strategy, which takes five times as long for each axis.
    names = tuple(name for name in _MATRIX if axes.mesh[name].size() > 1) or ("columns",)
    mesh = axes.mesh[names]

    def shard(name: str, x: Tensor) -> DTensor | None:
        if not x.dim() and not isinstance(x, nn.Parameter):
            return None
        places = [_kind(name, x, axes)[axis] for axis in names]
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
    even = x.rows.even(x.rows.total)
    own = part(x.detach(), even, x.axis).contiguous()
    mesh = DeviceMesh.from_group(even.world.group, x.device.type)
    return DTensor.from_local(own, mesh, [Shard(x.axis)], shape=x.shape, stride=(x.shape[1], 1))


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


@contextlib.contextmanager
def as_blocks(model: nn.Module, axes: Axes) -> Iterator[None]:
    """Inside the block, each parameter is a plain tensor: its part for this rank's columns."""
    places: list[tuple[Any, str, Any]] = [
        (parameter_slots(module), name, parameter)
        for module in model.modules()
        for name, parameter in module.named_parameters(recurse=False)
    ]
    for _, name, parameter in places:
        if not isinstance(parameter, DTensor):
            raise TypeError(f"the parameter {name!r} was put in the model after parallelize")
    sharded = [parameter for _, _, parameter in places]
    kinds = [_kind(name, parameter, axes) for _, name, parameter in places]
    blocks = _Borrow.apply(axes, kinds, *sharded)
    try:
        for (parameters, name, _), block in zip(places, blocks, strict=True):
            parameters[name] = block
        yield
    finally:
        for parameters, name, parameter in places:
            parameters[name] = parameter


class _Borrow(torch.autograd.Function):
    """All parameters travel in one message, and so do their gradients.

    It takes DTensors because, up to torch 2.11 at least, the backward pass of ``to_local`` gives an
    unused parameter a gradient of zeros, on which weight decay and momentum would act.
    """

    @staticmethod
    def forward(ctx: Any, axes: Axes, kinds: list[Any], *sharded: DTensor) -> tuple[Tensor, ...]:
        own = [tensor.to_local() for tensor in sharded]
        p, blocks = axes.p, [tensor.view_as(tensor) for tensor in own]
        ctx.axes, ctx.kinds, ctx.sharded = axes, kinds, sharded
        ctx.set_materialize_grads(False)
        matrices = [i for i, kind in enumerate(kinds) if kind is _MATRIX]
        if p.size > 1 and matrices:
            # The elements that each rank has of each matrix.
            sizes = torch.tensor(
                [[n * own[i].shape[1] for n in shares(len(sharded[i]), p.size)] for i in matrices]
            ).T
            flat = torch.cat([own[i].reshape(-1) for i in matrices])
            pieces = p.swap(flat.repeat(p.size), [len(flat)] * p.size, sizes.sum(1).tolist())
            split = pieces.split(sizes.flatten().tolist())
            for m, i in enumerate(matrices):
                rows = torch.cat(split[m :: len(matrices)])
                blocks[i] = rows.view(len(sharded[i]), own[i].shape[1])
        frozen = (b for b, tensor in zip(blocks, sharded, strict=True) if not tensor.requires_grad)
        ctx.mark_non_differentiable(*frozen)
        return tuple(blocks)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        axes, p = ctx.axes, ctx.axes.p
        # Each gradient, as what goes to each rank of the p axis.
        pieces = {
            i: grad.split(shares(len(grad), p.size)) if kind is _MATRIX else (grad,) * p.size
            for i, (grad, kind) in enumerate(zip(grads, ctx.kinds, strict=True))
            if grad is not None
        }
        flat = torch.cat([parts[k].reshape(-1) for k in range(p.size) for parts in pieces.values()])
        if p.size > 1:
            sent = [sum(parts[k].numel() for parts in pieces.values()) for k in range(p.size)]
            size = sent[p.index]
            flat = p.swap(flat, sent, [size] * p.size).view(p.size, size).sum(0)
        sums = axes.r.sum_(flat).split([parts[p.index].numel() for parts in pieces.values()])
        own: list[Tensor | None] = [None] * len(grads)
        for (i, parts), total in zip(pieces.items(), sums, strict=True):
            total, like = total.view(parts[p.index].shape), ctx.sharded[i]
            total = axes.c.sum_(total) if ctx.kinds[i] is _SCALAR else total
            own[i] = DTensor.from_local(
                total, like.device_mesh, like.placements, shape=like.shape, stride=like.stride()
            )
        return None, None, *own

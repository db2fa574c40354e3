"""A tensor whose rows are spread over the ranks, and which refuses any call that has no rule."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._core.sharded import Sharded
from .._native.torch_internals import (
    in_function,
    leaves,
    map_leaves,
    without_torch_function,
    wrapper,
)
from ._layout import Layout
from ._whole import sum_shares

# By the name of the call. A rule takes the function that was called, and then its arguments.
RULES: dict[str, Callable[..., Any]] = {}


def rule(names: str) -> Callable[[Any], Any]:
    return lambda function: RULES.update(dict.fromkeys(names.split(), function)) or function


def require(condition: object, cause: str = "it would mix the rows of different ranks") -> None:
    if not condition:
        raise NotImplementedError(cause)  # Torch's operators would swallow a TypeError.


def _refuse_function(_: Tensor) -> None:
    """A Function that makes no call on its input is found only when it gives that a gradient."""
    raise NotImplementedError("an autograd.Function cannot run on sharded rows")


class Rows(Sharded):
    """It has the whole tensor's shape and strides, and ``local`` is its part along ``axis``.

    Autograd sees only the local tensors. A plain tensor beside it is whole and equal on all ranks.
    """

    def __new__(cls, local: Tensor, rows: Layout, axis: int = 0, strides: Any = None) -> "Rows":
        shape = list(local.shape)
        shape[axis] = rows.total
        strides = strides if local.layout == torch.strided else [0] * len(shape)  # as torch's COO
        return wrapper(cls, shape, strides, local, _refuse_function)

    def __init__(self, local: Tensor, rows: Layout, axis: int = 0, strides: Any = None) -> None:
        self.local, self.rows, self.axis = local, rows, axis % local.dim()

    @classmethod
    def __torch_function__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = (func.__self__ if func.__name__ in ("__get__", "__set__") else func).__name__
        out = (kwargs := dict(kwargs or {})).pop("out", None)
        try:
            require(name in RULES, "it has no rule for them")
            require(RULES[name] is _described or not in_function(), "it is in an autograd.Function")
            if out is None:
                return RULES[name](func, *args, **kwargs)
            y = func(*args, **kwargs)
            require(isinstance(out, Tensor) and out.shape == y.shape, "out has another shape")
            return out.copy_(y)
        except NotImplementedError as cause:
            raise NotImplementedError(f"{name} cannot run on sharded rows, as {cause}") from None

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Rows(shape={tuple(self.shape)}, local={self.local})"

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.detach().clone().requires_grad_(self.requires_grad)

    grad: Any = property(
        lambda self: None if self.local.grad is None else self.like(self.local.grad),
        lambda self, grad: setattr(self.local, "grad", part(grad, self.rows, self.axis)),
    )

    def full_tensor(self) -> Tensor:
        return self.rows.gather(self.local.movedim(self.axis, 0)).movedim(0, self.axis)

    def like(self, local: Tensor, axis: int | None = None) -> "Rows":
        axis = self.axis if axis is None else axis
        return self if local is self.local else Rows(local, self.rows, axis)


def outline(x: Tensor) -> Tensor:
    """The whole tensor on the meta device. All floats have one type, as autocast skips it."""
    dtype = torch.float32 if x.is_floating_point() else x.dtype
    return torch.empty_strided(x.shape, x.stride(), dtype=dtype, device="meta")


def miniature(x: Tensor) -> Tensor:
    """A few ones in x's order, with gaps as in a slice. Meta kernels may choose another order."""
    strides = [step and 2 << sorted(x.stride()).index(step) for step in x.stride()]
    return x.new_ones(2 << x.dim()).as_strided([min(n, 2) for n in x.shape], strides)


def laid_out(y: Any, func: Any, args: Any, kwargs: Any, model: Any, permutes: bool = False) -> Any:
    """A call's results y with one process's strides, found by calling it on each ``model(x)``."""
    given = [t for t in leaves((args, kwargs)) if isinstance(t, Tensor)]
    permutes = permutes or "memory_format" in kwargs
    is_sparse = any(t.layout != torch.strided for t in given)
    if is_sparse or (not permutes and all(t.is_contiguous() for t in given)):
        return y
    call = map_leaves(Tensor, lambda t: model(t) if t.dim() else t.detach(), (args, kwargs))
    parts = [getattr(t, "local", t) for t in (*given, *leaves(call)) if isinstance(t, Tensor)]
    old, results = {t.untyped_storage() for t in parts}, iter(leaves(func(*call[0], **call[1])))

    def arranged(x: Rows) -> Rows:
        own, order = x.local, (result := next(results)).dim_order()
        whole = torch.empty_permuted(x.shape, order, device="meta")
        if result.untyped_storage() in old:  # A view. Of miniatures, it is the first one itself.
            whole = result if result.is_meta else given[0]
        elif own.untyped_storage() in old or not own.permute(order).is_contiguous():
            own = torch.empty_permuted(own.shape, order, dtype=x.dtype, device=x.device).copy_(own)
        is_same = own is x.local and x.stride() == whole.stride()
        return x if is_same else Rows(own, x.rows, x.axis, whole.stride())

    return map_leaves(Rows, arranged, y)


def part(x: Any, rows: Layout, axis: int | None = 0) -> Any:
    """What of an operand goes with this rank's rows, which lie along its ``axis`` if it has one."""
    if isinstance(x, Rows):
        require(axis is not None and x.axis == axis % x.dim() and x.rows.total == rows.total)
        if x.rows is rows:
            return x.local
        return x.rows.take(x.local.movedim(x.axis, 0), rows.ids).movedim(0, x.axis).contiguous()
    x = x if x is None else sum_shares(x, rows.world)
    if x is None or axis is None or x.shape[axis] == 1 != rows.total:
        return x
    require(x.shape[axis] == rows.total, f"{rows.total} rows meet the shape {tuple(x.shape)}")
    return x.index_select(axis, rows.ids.to(x.device))


@rule("shape size dim ndim numel __len__ dtype device is_cpu is_cuda is_meta is_floating_point")
@rule("is_complex is_nested element_size stride is_contiguous")
def _described(func: Any, *args: Any, **kwargs: Any) -> Any:
    with without_torch_function():
        return func(*args, **kwargs)

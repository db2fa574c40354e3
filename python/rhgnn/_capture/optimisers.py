"""Gives torch's fused kernel to an optimiser that was left to choose its implementation.

An optimiser's ``step`` hands each group's tensors to a function, and only that is replaced. So its
hooks, closures, subclasses, ``param_groups`` and ``state`` are plain torch's, as are its errors.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .._native import torch_internals

_PLAIN_TYPES = Tensor, nn.Parameter
# In half precision the fused kernels round at other places than torch's default does.
_DTYPES = torch.float32, torch.float64
# By a function's name, the options that its kernel takes. Any other has to be off.
_OPTIONS = {
    "adam": ("lr", "beta1", "beta2", "weight_decay", "eps", "amsgrad", "maximize"),
    "adagrad": ("lr", "lr_decay", "weight_decay", "eps", "maximize"),
    "sgd": ("lr", "weight_decay", "momentum", "dampening", "nesterov", "maximize"),
}
# A command line often gives these as 0 or 1, which the kernels refuse.
_FLAGS = {"amsgrad", "maximize", "nesterov"}
_replaced: dict[tuple[Any, str], Callable[..., None]] = {}


def turn(on: bool) -> None:
    while _replaced:
        (owner, name), usual = _replaced.popitem()
        setattr(owner, name, usual)
    if on:
        _try_first(torch.optim.Optimizer, "zero_grad", _drop_gradients)
        for name in _OPTIONS:
            _try_first(sys.modules[f"torch.optim.{name}"], name, functools.partial(_fuse, name))


def _try_first(owner: Any, name: str, has_done: Callable[..., bool]) -> None:
    usual = _replaced[owner, name] = getattr(owner, name)

    @functools.wraps(usual, updated=())  # the compiler would take a copied mark for its own
    def wrapper(*args: Any, **kwargs: Any) -> None:
        if torch_internals.is_compiler_on() or not has_done(*args, **kwargs):
            usual(*args, **kwargs)

    torch_internals.never_compile(wrapper)
    setattr(owner, name, wrapper)


def _drop_gradients(self: torch.optim.Optimizer, set_to_none: bool = True) -> bool:
    """Torch spends most of ``zero_grad`` on telling a profiler and a compiler that may be off."""
    if not set_to_none or torch_internals.is_profiled():
        return False
    for group in self.param_groups:
        for param in group["params"]:
            param.grad = None
    return True


def _fuse(name: str, /, *lists: Any, **others: Any) -> bool:
    """Updates the parameters, unless the fused kernel could give another result than torch."""
    options = {key: others.pop(key, None) for key in _OPTIONS[name]}
    kernel = "adamw" if others.pop("decoupled_weight_decay", False) else name
    if others.pop("foreach", None) is not None or others.pop("fused", None) is not None:
        return False
    if torch.is_grad_enabled() or torch_internals.is_intercepted():
        return False
    for value in others.values():
        if value is not None and value is not False:
            return False
    for value in options.values():
        if not isinstance(value, int | float):
            return False
    options |= {key: bool(options[key]) for key in _FLAGS & options.keys()}
    arrays, steps = (lists, None) if name == "sgd" else (lists[:-1], lists[-1])
    if not _are_alike(arrays):
        return False
    device = arrays[0][0].device
    if (run := torch_internals.fused_update(kernel, device.type)) is None:
        return False
    if steps is None:
        run(*arrays, **options, is_first_step=False)
    else:
        torch_internals.count_step(steps)
        run(*arrays, _for_kernel(steps, device), **options)
    # The kernels count no edit, so autograd would not notice that a saved weight has changed.
    torch.autograd.graph.increment_version(sum(arrays[2:], arrays[0]))
    return True


def _are_alike(arrays: Any) -> bool:
    """Whether the parameters, gradients and states are plain, contiguous and of matching sizes.

    The kernels read each as flat memory, and check none of this.
    """
    params = arrays[0] if arrays else ()
    if not params or params[0].dtype not in _DTYPES or len(set(map(id, params))) < len(params):
        return False
    dtype, device, shapes = params[0].dtype, params[0].device, [param.shape for param in params]
    for tensors in filter(None, arrays):
        for tensor, shape in zip(tensors, shapes, strict=True):
            if not (
                type(tensor) in _PLAIN_TYPES and tensor.layout is torch.strided
                and tensor.is_contiguous() and tensor.dtype is dtype and tensor.device == device
                and tensor.shape == shape
            ):  # fmt: skip
                return False
    return True


def _for_kernel(steps: list[Tensor], device: torch.device) -> list[Tensor]:
    """The state keeps its counts on the CPU, but a GPU's kernel reads float32 from the device."""
    if device.type == "cpu":
        return steps
    counts = [step.item() for step in steps]
    copies = {n: torch.full((), n, dtype=torch.float32, device=device) for n in set(counts)}
    return [copies[count] for count in counts]

"""A second device on a machine that has none: tensors that say "meta", with values on the CPU.

It refuses what CUDA refuses, which is mixing devices, and records what would make CUDA wait.
"""

import contextlib
import functools
import threading

import pytest
import torch
from torch.library import _scoped_library
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    return_and_correct_aliasing,
)
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from rhgnn._capture import autocast
from rhgnn._core import executor
from rhgnn._ops import compare, definition, layer
from rhgnn._ops.backends import choice
from rhgnn._sparse import Incidences, cache
from rhgnn._sparse.incidences import INDEX, PAIRS
from rhgnn._sparse.pairs import resolved

DEVICE, CPU = torch.device("meta"), torch.device("cpu")
aten = torch.ops.aten
_READS = (aten._local_scalar_dense, aten.equal, aten.nonzero, aten.is_nonzero)
_MAY_MIX = (aten.copy_, aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_RENAMING = (aten._unsafe_view.default, aten.is_coalesced.default, aten.sparse_dim.default)
_AUTOCAST = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCUDA)
# Those of CUDA's lists for autocast that the tests' programs reach.
_IN_HALF = "linear matmul mm addmm bmm einsum _sparse_mm"
_IN_SINGLE = "sum sum.dim_IntList exp layer_norm softmax.int pow.Tensor_Scalar"
_ON_HOST = ("members", "indptr", "weights", "owners", "seed", "endpoints", "constant")


@contextlib.contextmanager
def taking_the_cpu_for_a_device():
    """On this thread, ops on CPU tensors run on the back end that a GPU would get."""
    usual, _pretending.now = getattr(_pretending, "now", False), True
    try:
        yield
    finally:
        _pretending.now = usual


@contextlib.contextmanager
def binding_under_modes():
    """Layers stay bound under a test's dispatch mode, which stands for a GPU's own behaviour."""

    def describe_call(tensors, usual=executor.describe_call):
        with _disable_current_modes():
            return usual(tensors)

    with pytest.MonkeyPatch.context() as patch:
        for module in (executor, layer):
            patch.setattr(module, "describe_call", describe_call)
        yield


@contextlib.contextmanager
def obeying_cudas_autocast():
    """``torch.autocast("cuda")`` casts this device's tensors too."""

    def kernel(name, in_half, *args, **kwargs):
        packet, _, overload = name.partition(".")
        dtype = torch.get_autocast_dtype("cuda") if in_half else torch.float32
        with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
            args = tree_map_only(
                Elsewhere, lambda t: t.to(dtype) if t.is_floating_point() else t, args
            )
            return getattr(getattr(aten, packet), overload or "default")(*args, **kwargs)

    def as_on_cuda(usual):
        return lambda func, device: usual(
            func, torch.device("cuda") if device == DEVICE else device
        )

    with pytest.MonkeyPatch.context() as patch, _scoped_library("aten", "IMPL") as library:
        for name in (*_IN_HALF.split(), *_IN_SINGLE.split()):
            library.impl(
                name, functools.partial(kernel, name, name in _IN_HALF.split()), "AutocastCUDA"
            )
        for name in ("is_known", "dtype_for"):
            patch.setattr(autocast, name, as_on_cuda(getattr(autocast, name)))
        patch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
        patch.setattr(torch.cuda, "is_bf16_supported", lambda *_, **__: True)
        yield


def _backend_for(x, usual=choice.backend_for):
    if not getattr(_pretending, "now", False):
        return usual(x)
    return choice.kernels_for(x) or choice.TORCH


def _same(given, kept, usual=cache.same):
    if not getattr(_pretending, "now", False) or not given:
        return usual(given, kept)
    return compare.first_equal(given, [kept]) is not None


_pretending, choice.backend_for, cache.same = threading.local(), _backend_for, _same


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = (values.shape,)
        if values.layout == torch.strided:
            layout += values.stride(), values.storage_offset()
        options = {"dtype": values.dtype, "device": DEVICE, "layout": values.layout}
        options["_extra_dispatch_keys"] = _AUTOCAST
        options["dispatch_layout"] = values.layout == torch.sparse_csr
        tensor = cls._make_wrapper_subclass(cls, *layout, **options)
        tensor.held = values
        return tensor

    @property
    def data(self):
        return super().data

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.held = other.held

    def data_ptr(self):
        return self.held.data_ptr()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise RuntimeError("this tensor has outlived its Pretence")


def tensor(data, *, device=None, usual=torch.tensor, **options):
    """Torch's own makes an empty tensor for "meta", which no mode sees."""
    if device is None or torch.device(device) != DEVICE:
        return usual(data, device=device, **options)
    return usual(data, device=CPU, **options).to(DEVICE)


def _is_host_array(value):
    return isinstance(value, torch.Tensor) and not isinstance(value, Elsewhere) and value.dim() > 0


def _unwrapped(value):
    if isinstance(value, torch.device) and value == DEVICE:
        return CPU
    return value.held if isinstance(value, Elsewhere) else value


class Pretence(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waits = []
        # The work that has been given to the device, and what is to be told of each wait.
        self.launches, self.on_wait = [], None
        # What draws for the device, if the CPU's generator does not.
        self.generator = None
        # A mode that sees what the device does, on the tensors that hold the values.
        self.beneath = contextlib.nullcontext()

    def wait(self, name):
        self.waits.append(name)
        if self.on_wait:
            self.on_wait(name)

    def drawn(self, func, args, kwargs):
        """Runs an op on the tensors that hold the values."""
        is_random = torch.Tag.nondeterministic_seeded in func.tags and self.generator
        with self.generator.drawing() if is_random else contextlib.nullcontext():
            return func(*args, **kwargs)

    def first_equal(self, given, candidates):
        """The cache's comparison, which hands addresses to a kernel and then waits."""
        self.wait("compare")
        self.launches += ["compare"] * (len(given) * len(candidates))
        with _disable_current_modes():
            return compare.first_equal(*tree_map(_unwrapped, (given, candidates)))

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():  # no mode sees what a real device does either
            return self._dispatch(func, args, kwargs or {})

    def _dispatch(self, func, args, kwargs):
        leaves, target = tree_leaves((args, kwargs)), kwargs.get("device")
        away = any(isinstance(leaf, Elsewhere) for leaf in leaves)
        if not away and target != DEVICE:
            return func(*args, **kwargs)
        if func.namespace == "rhgnn" and func._schema.arguments[-1].name == "is_transposed":
            args = self._with_read_index(args)
        if func is torch.ops.prim.layout.default:
            return args[0].held.layout
        plain, options = tree_map(_unwrapped, (args, kwargs))
        if func.namespace == "rhgnn":
            return self._run_op(func, args, plain)
        mixed = any(map(_is_host_array, leaves))
        if mixed and away and func.overloadpacket not in _MAY_MIX:
            raise RuntimeError(f"{func} expected all tensors to be on the same device")
        is_queued = kwargs.get("non_blocking") or (
            func is aten.copy_.default and args[2:] == (True,)
        )
        is_copy = (mixed or target == CPU) and not is_queued
        is_masked = func.overloadpacket in _MAY_MIX[1:] and any(
            index is not None and index.dtype == torch.bool for index in args[1]
        )
        if is_copy or is_masked or func.overloadpacket in _READS:
            self.wait(str(func))
        if not (func.is_view or "empty" in func.__name__ or func in _RENAMING):
            self.launches.append(str(func))
        with self.beneath:
            result = self.drawn(func, plain, options)
        if target == CPU or (func is aten.copy_.default and not isinstance(args[0], Elsewhere)):
            return result
        result = tree_map_only(torch.Tensor, Elsewhere, result)
        return return_and_correct_aliasing(func, args, kwargs, result)

    def _with_read_index(self, args):
        """An op looks its index up on the device, before this mode takes the values off it."""
        parts = args[-(count := len(definition._NO_STRUCTURE)) :]
        if parts[0] not in (PAIRS, INDEX) or not isinstance(parts[3], Elsewhere):
            return args
        with self:
            return *args[:-count], *resolved(Incidences(*parts)).parts

    def _run_op(self, func, args, plain):
        name = func.overloadpacket.__name__
        for argument, value in zip(func._schema.arguments, args, strict=True):
            if argument.name not in _ON_HOST and _is_host_array(value):
                raise RuntimeError(f"{name} got its {argument.name} on the CPU")
        self.launches.append(name)
        with taking_the_cpu_for_a_device(), self.beneath:
            result = func(*plain)
        if name == "hypergcn_endpoints":
            self.wait(name)
            return result
        return tree_map_only(torch.Tensor, Elsewhere, result)

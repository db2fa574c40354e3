"""Learns from torch's dispatcher what a call does besides giving a result."""

from typing import Any

import torch
from torch import Tensor

from ..._native import torch_internals
from ..calls import Call, leaves

_READS = frozenset({torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output})
_MASKS = torch.bool, torch.uint8
# They take sizes from a tensor's memory, with no op that says so.
_READING_UNSEEN = "tensor_split", "_pack_padded_sequence", "_pad_packed_sequence"
_KNOWN_LIBRARIES = "aten", "prim", "rhgnn"


class Effects(torch_internals.DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.count = 0  # of the ops
        self.written: list[Any] = []  # storages
        self.draws = self.waits = False
        self.device: torch.device | None = None  # of the latest draw
        # Whether a result's size depends on contents, and whether an op is another library's.
        self.is_dynamic = self.is_custom = False
        self.checks = False  # whether it may be made for the error that it raises
        self.problem: str | None = None

    def watch(self, call: Call) -> Any:
        if getattr(call.func, "__name__", "") in _READING_UNSEEN:
            items = leaves((call.args[1:], call.kwargs))
            self.is_dynamic = self.waits = any(isinstance(item, Tensor) for item in items)
        with self:
            return call.func(*call.args, **call.kwargs)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs := kwargs or {}))
        if func.namespace == "prim":  # a subclass is asked for its device
            return result
        self.count += 1
        self.is_custom |= func.namespace not in _KNOWN_LIBRARIES
        name, given = func.__name__, torch_internals.named_arguments(func, args, kwargs)
        self.checks |= name.startswith(("_linalg_check_errors", "_assert"))
        if name.startswith("_cudnn_rnn") and given.get("dropout") and given.get("train"):
            self.problem = "cuDNN keeps the state of its RNN's dropout to itself"
        for tensor in leaves(torch_internals.written_by(func, given)):
            self.written += torch_internals.storages(tensor) if isinstance(tensor, Tensor) else ()
        tensors = [item for item in leaves((args, kwargs, result)) if isinstance(item, Tensor)]
        if torch.Tag.nondeterministic_seeded in func.tags:
            self.draws, self.device = True, tensors[-1].device
        is_reading = not _READS.isdisjoint(func.tags)
        if name.startswith(("index.", "index_put", "_index_put")):
            is_reading = any(index is not None and index.dtype in _MASKS for index in args[1])
        self.is_dynamic |= is_reading
        self.waits |= is_reading or _crosses_devices(func, tensors)
        return result


def _crosses_devices(func: Any, tensors: list[Tensor]) -> bool:
    """A single number on the host goes to a kernel as an argument, unless it is being copied."""
    is_copy = "copy" in func.__name__
    return (
        len({tensor.device for tensor in tensors if is_copy or tensor.dim() or not tensor.is_cpu})
        > 1
    )

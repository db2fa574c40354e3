"""Counts a rank's bytes from outside rhgnn: those on its sockets, and those in its tensors."""

import contextlib
import os
import socket
import struct
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# Where Linux's struct tcp_info has tcpi_bytes_sent, and then tcpi_bytes_retrans.
_BYTES_SENT = 200


def sent_during(work: Callable[[], object]) -> int:
    """The TCP payload that this process sends, gloo's headers included, as the kernel counts it."""
    dist.barrier()
    before = _sent()
    work()
    dist.barrier()
    return _sent() - before


def _sent() -> int:
    total = 0
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # not a TCP socket
            if os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):
                with socket.socket(fileno=os.dup(int(name))) as connection:
                    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256)
                sent, repeated = struct.unpack_from("QQ", info, _BYTES_SENT)
                total += sent - repeated
    return total


class PeakTensorBytes(TorchDispatchMode):
    """The most bytes alive at once in the storages that ops have read or returned."""

    def __init__(self) -> None:
        super().__init__()
        self.peak = 0
        self._alive: dict[int, int] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if DTensor in types:
            return NotImplemented  # it comes back as ops on the local tensors
        result = op(*args, **(kwargs or {}))
        for leaf in tree_leaves((args, kwargs, result)):
            if type(leaf) in (Tensor, torch.nn.Parameter) and not leaf.is_meta:
                self._see(leaf)
        self.peak = max(self.peak, sum(self._alive.copy().values()))
        return result

    def _see(self, tensor: Tensor) -> None:
        if tensor.layout == torch.sparse_csr:
            for part in (tensor.crow_indices(), tensor.col_indices(), tensor.values()):
                self._see(part)
        elif id(storage := tensor.untyped_storage()) not in self._alive:
            self._alive[id(storage)] = storage.nbytes()
            weakref.finalize(storage, self._alive.pop, id(storage))

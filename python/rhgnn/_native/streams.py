"""Torch's CUDA streams, as far as the kernels and the tensors that rhgnn keeps need them."""

import contextlib
import gc
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from .torch_internals import cuda_capture_probe, cuda_stream, current_cuda_stream

# Torch keeps pinned memory for good, so a larger upload goes through the driver's own buffers.
_MOST_PINNED = 64 << 20


def current(device: torch.device) -> int:
    return cuda_stream(device) if device.type == "cuda" else 0


def is_capturing(device: torch.device) -> bool:
    """Whether work is being recorded in a CUDA graph, rather than run."""
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def probes(device: torch.device) -> tuple[Callable[[], int], Callable[[], bool]]:
    """``current`` and ``is_capturing`` for one device. On a GPU, neither runs any Python."""
    if device.type == "cuda":
        return current_cuda_stream(device.index), cuda_capture_probe()
    return lambda: current(device), lambda: is_capturing(device)


def is_capturing_anywhere() -> bool:
    """``is_capturing``, for a caller that has no tensor. It does not start CUDA."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def finish() -> None:
    """Waits for the current stream, unless CUDA is unused or a graph is being captured."""
    if torch.cuda.is_initialized() and not torch.cuda.is_current_stream_capturing():
        torch.cuda.current_stream().record_event().synchronize()


def hold(tensor: Tensor) -> None:
    """Keeps a tensor's memory, once it is freed, until the current stream has done with it.

    Torch's allocator otherwise waits only for the stream that allocated it.
    """
    if tensor.is_cuda:
        tensor.record_stream(torch.cuda.current_stream(tensor.device))


def refuse_capture(device: torch.device) -> None:
    if is_capturing(device):
        raise RuntimeError(
            "rhgnn has to copy a hypergraph or its plan to the device, which a CUDA graph cannot "
            "capture. Run the same step ten times before capturing it."
        )


def event(device: torch.device) -> torch.cuda.Event | None:
    """Marks what the current stream has been given so far. Other devices have one queue."""
    return torch.cuda.current_stream(device).record_event() if device.type == "cuda" else None


def staging(like: Tensor) -> Tensor:
    """Host memory from which ``upload`` fills a tensor of the device without waiting for it."""
    pinned = like.is_cuda and like.nbytes <= _MOST_PINNED
    return torch.empty(like.shape, dtype=like.dtype, device="cpu", pin_memory=pinned)


def upload(to: Tensor, host: Tensor) -> Tensor:
    """Torch keeps the staging memory until the copy has been made."""
    return to.copy_(host, non_blocking=to.is_cuda or to.is_meta)


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """The tensor on the device, by an ``upload`` if it is on the CPU."""
    if not tensor.is_cpu or device.type == "cpu":
        return tensor
    to = torch.empty(tensor.shape, dtype=tensor.dtype, device=device)
    return upload(to, staging(to).copy_(tensor) if to.is_cuda else tensor)


class Kept:
    """A tensor that the current stream is filling, and that any stream may then read."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, device = tensor, tensor.device
        self._streams, self._filled = {current(device)}, event(device)
        self._is_graphs_own = is_capturing(device)  # then the graph's pool keeps its memory

    def ready(self) -> Tensor:
        """The tensor, once the current stream has been told to wait for it. The host does not."""
        device = self.tensor.device
        if is_capturing(device):
            # A capture cannot wait for an event from outside, and torch has waited before it.
            if _collected.kept is not None:
                _collected.kept.add(self)
            elif not self._is_graphs_own:
                if not _read_by_graphs:
                    _watch_graphs()
                _read_by_graphs.add(self)
        elif (stream := current(device)) not in self._streams:
            hold(self.tensor)
            if self._filled is not None:
                torch.cuda.current_stream(device).wait_event(self._filled)
            self._streams.add(stream)
        return self.tensor


# What CUDA graphs read. Torch does not say which graph is being captured, so it stays until no
# graph is left.
_read_by_graphs: set[Kept] = set()


class _Collected(threading.local):
    kept: set[Kept] | None = None


_collected = _Collected()


@contextlib.contextmanager
def held_by(graph: Any) -> Iterator[None]:
    """What a capture of our own reads lives as long as its graph."""
    graph._rhgnn_kept = _collected.kept = set()
    try:
        yield
    finally:
        _collected.kept = None


def _live_graphs() -> list[Any]:
    graphs = (each for each in gc.get_objects() if issubclass(type(each), torch.cuda.CUDAGraph))
    return [graph for graph in graphs if not hasattr(graph, "_rhgnn_kept")]


def _watch_graphs() -> None:
    """Frees what graphs have read if none is left, and otherwise looks again when one has gone."""
    if graphs := _live_graphs():
        weakref.finalize(graphs[0], _watch_graphs).atexit = False
    else:
        _read_by_graphs.clear()


def kept(
    cache: dict[Any, Any], key: Any, device: torch.device, make: Callable[[], Tensor]
) -> Tensor:
    """A tensor that is made once, here or on the CPU. The caller may not write to it."""
    found = cache.get((key, device))
    if found is None:
        refuse_capture(device)
        with torch.inference_mode(False):
            tensor = sent(make(), device)
        found = cache.setdefault((key, device), Kept(tensor))
    return found.ready()

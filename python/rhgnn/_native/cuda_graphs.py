"""Captures CUDA graphs, and leaves torch whole when a capture fails."""

import contextlib
import functools
import gc
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import cuda

from .torch_internals import abandon_graph_pool

_WAIT_WARNING = "called a synchronizing CUDA operation"
_MODE_WARNING = "Synchronization debug mode"


def is_available(device: torch.device) -> bool:
    return device.type == "cuda"


def current_device() -> torch.device | None:
    return torch.device("cuda", cuda.current_device()) if cuda.is_initialized() else None


def generator(device: torch.device) -> torch.Generator:
    return cuda.default_generators[device.index or 0]


def has_room(device: torch.device, nbytes: int) -> bool:
    """A graph never gives its memory back, so it may take only a quarter of what is unused."""
    cached = cuda.memory_reserved(device) - cuda.memory_allocated(device)
    return 4 * nbytes <= cuda.mem_get_info(device)[0] + cached


def new_pool() -> Any:
    return cuda.graph_pool_handle()


@functools.cache
def _side_stream(device: torch.device) -> Any:
    return cuda.Stream(device)


@contextlib.contextmanager
def on_side_stream(device: torch.device) -> Iterator[None]:
    """Autograd and cuBLAS keep state by stream, so a warm-up runs where the capture will."""
    stream, usual = _side_stream(device), cuda.current_stream(device)
    stream.wait_stream(usual)
    try:
        with cuda.device(device), cuda.stream(stream):
            yield
    finally:
        usual.wait_stream(stream)


def capture(device: torch.device, pool: Any, work: Callable[[], Any]) -> tuple[Any, Any]:
    """A graph of ``work``, and the result that each replay of it refills."""
    graph, drawing, collects = cuda.CUDAGraph(), generator(device), gc.isenabled()
    spare = drawing.clone_state()
    # Destroying another graph would end the capture, and so would a loader's thread that pins.
    gc.disable()
    try:
        with on_side_stream(device), torch.autograd.set_multithreading_enabled(False):
            cuda.synchronize(device)
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                result = work()
            finally:
                graph.capture_end()
    except BaseException:
        # A capture that fails to end leaves the generator refusing to draw outside of one, and
        # the allocator serving the stream from the graph's pool.
        drawing.graphsafe_set_state(spare)
        abandon_graph_pool(device.index or 0, pool)
        raise
    finally:
        if collects:
            gc.enable()
    return graph, result


@contextlib.contextmanager
def watching_for_waits() -> Iterator[list[str]]:
    """Yields a list that afterwards holds each wait of the host's, which no graph can capture."""
    waits, usual, caught = list[str](), cuda.get_sync_debug_mode(), []
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            cuda.set_sync_debug_mode("warn")
            try:
                yield waits
            finally:
                cuda.set_sync_debug_mode(usual)
    finally:
        for each in caught:
            if _WAIT_WARNING in (text := str(each.message)):
                waits.append(text)
            elif _MODE_WARNING not in text:
                warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)

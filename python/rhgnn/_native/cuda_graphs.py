"""Captures CUDA graphs, and leaves torch whole when a capture fails."""

import contextlib
import functools
import gc
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, cuda

from . import streams, torch_internals
from .agreement import agree

_WAIT_WARNING = "called a synchronizing CUDA operation"
_MODE_WARNING = "Synchronization debug mode"
_WORKSPACE = 32 << 20  # of cuBLAS
_failed: list[Any] = []


class UnsuitableError(RuntimeError):
    """The eager pass has shown that no graph should be made of it."""


def is_available(device: torch.device) -> bool:
    return device.type == "cuda"


def current_device() -> torch.device | None:
    return torch.device("cuda", cuda.current_device()) if cuda.is_initialized() else None


def generator(device: torch.device) -> torch.Generator:
    return cuda.default_generators[device.index or 0]


def state_of(generator: torch.Generator) -> Any:
    """A GPU's generator is a seed and an offset, which the host holds."""
    if generator is torch.default_generator:
        return generator.get_state()
    return generator.initial_seed(), generator.get_offset()


def restore(generator: torch.Generator, state: Any) -> None:
    if generator is torch.default_generator:
        generator.set_state(state)
        return
    if generator.initial_seed() != state[0]:
        generator.manual_seed(state[0])
    generator.set_offset(state[1])


def make_room(device: torch.device, nbytes: int) -> bool:
    """A graph neither uses torch's cached memory nor gives its own back, so it gets a quarter.

    The memory of graphs that have gone stays in that cache until it is emptied.
    """
    if (needed := 4 * (nbytes + _WORKSPACE)) > cuda.mem_get_info(device)[0]:
        cuda.empty_cache()
    return needed <= cuda.mem_get_info(device)[0]


def _bytes_allocated(device: torch.device) -> int:
    """The sum of all allocations so far, whether or not they have been freed."""
    return cuda.memory_stats(device).get("allocated_bytes.all.allocated", 0)


def new_pool() -> Any:
    return cuda.graph_pool_handle()


@functools.cache
def _side_stream(device: torch.device, beside: int) -> Any:
    """Graphs that are replayed on different streams must not share a workspace."""
    return cuda.Stream(device)


@functools.cache
def _lane_stream(device: torch.device, number: int) -> Any:
    """Torch hands out the same 32 streams of each priority in turn, so this is no side stream."""
    return cuda.Stream(device, priority=-1)


class Lane:
    """A stream and a generator's state, for a graph that runs while others do.

    The graph is replayed on the stream of its capture, so any that shares its workspace waits for
    it. Before 2.13, graphs that draw from one state also share its seed on the device.
    """

    def __init__(self, device: torch.device, number: int) -> None:
        self._device, self.stream = device, _lane_stream(device, number)
        self._generator = generator(device).clone_state()

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        """Work in here is on the lane, and draws from its state, which starts at seed 0."""
        default = generator(self._device)
        usual = default.graphsafe_get_state()  # which other graphs go on drawing from
        try:
            default.graphsafe_set_state(self._generator)
            default.manual_seed(0)
            with on_side_stream(self._device, self):
                yield
        finally:
            default.graphsafe_set_state(usual)

    def replay(self, graph: Any, seed: int) -> None:
        """Starts it after the current stream's work, which does not wait for it until `join`."""
        self._generator.manual_seed(seed)
        self.stream.wait_stream(cuda.current_stream(self._device))
        with cuda.stream(self.stream):
            graph.replay()

    def join(self) -> None:
        cuda.current_stream(self._device).wait_stream(self.stream)


@contextlib.contextmanager
def on_side_stream(device: torch.device, lane: Lane | None = None) -> Iterator[None]:
    """Autograd and cuBLAS keep state by stream, so a warm-up runs where the capture will."""
    stream = lane.stream if lane else _side_stream(device, streams.current(device))
    usual = cuda.current_stream(device)
    stream.wait_stream(usual)
    try:
        with cuda.device(device), cuda.stream(stream):
            yield
    finally:
        usual.wait_stream(stream)


def capture(
    device: torch.device, pool: Any, work: Callable[[], Any], lane: Lane | None = None
) -> tuple[Any, Any]:
    """A graph of ``work``, and the result that each replay of it refills."""
    graph, collects = cuda.CUDAGraph(), gc.isenabled()
    gc.disable()  # destroying another graph would end the capture
    try:
        with on_side_stream(device, lane), torch.autograd.set_multithreading_enabled(False):
            cuda.synchronize(device)
            _drop_workspace(device)
            with streams.held_by(graph):
                _begin(graph, pool)
                try:
                    result = work()
                finally:
                    _end(graph, device, pool)
            _drop_workspace(device)
    finally:
        if collects:
            gc.enable()
    return graph, result


def capture_checked(
    device: torch.device, pool: Any, work: Callable[[bool], list[Tensor]], edited: list[Tensor],
    spare: int = 0, queued: tuple[str, ...] = (), lane: Lane | None = None,
) -> tuple[Any, list[Tensor]]:  # fmt: skip
    """``capture``, which raises RuntimeError unless a replay gives what an eager pass does.

    ``work`` is told whether it is being captured. What it draws on the device, and what it does to
    ``edited``, is undone. It must leave room for ``spare`` bytes, and may wait only in the
    ``queued`` folders, whose code does not wait inside a graph.
    """
    draws, on_host = generator(device), torch.get_rng_state()
    start, before = state_of(draws), torch_internals.copies(edited)

    def undo() -> None:
        for tensor, copy in zip(edited, before, strict=True):
            torch_internals.overwrite(tensor, copy)
        restore(draws, start)

    try:
        used = _bytes_allocated(device)
        with on_side_stream(device, lane), watching_for_waits() as waits:
            results = work(False)
        used, end = _bytes_allocated(device) - used, state_of(draws)
        expected = torch_internals.copies([*map(Tensor.detach, results), *edited])
        del results
        if not all(file.startswith(queued) for file in waits):
            raise UnsuitableError("one of its calls waits for the device")
        if not on_host.equal(torch.get_rng_state()):
            raise UnsuitableError("it draws on the CPU")
        if not make_room(device, used + spare):
            raise UnsuitableError("the device is short of memory")
        undo()
        graph, results = capture(device, pool, lambda: work(True), lane)
        undo()
        if lane:
            lane.replay(graph, start[0])
        else:
            graph.replay()
        found = [*map(Tensor.detach, results), *edited]
        # Equal bits are the rule, and take only one wait to see.
        bits = [(ours == theirs).all() for ours, theirs in zip(found, expected, strict=True)]
        is_same = not bits or torch.stack(bits).all() or agree(found, expected)
        if not is_same or state_of(draws) != end:
            raise RuntimeError("its first replay differed from the eager pass")
    finally:
        undo()
    return graph, results


def _begin(graph: Any, pool: Any) -> None:
    """The first capture makes tensors that later ones edit. A loader's thread may pin memory."""
    with torch.inference_mode(False):
        graph.capture_begin(pool, capture_error_mode="thread_local")


def _end(graph: Any, device: torch.device, pool: Any) -> None:
    try:
        graph.capture_end()
    except BaseException:
        # Before 2.16, the allocators go on referring to the graph and serving from its pool, and
        # the generator refuses to draw until another capture has ended.
        _failed.append(graph)
        torch_internals.abandon_graph_pool(device.index or 0, pool)
        _capture_nothing(device)
        raise


def _capture_nothing(device: torch.device) -> None:
    graph, flag = cuda.CUDAGraph(), torch.empty(1, device=device)
    _begin(graph, new_pool())
    flag.zero_()
    graph.capture_end()


def _drop_workspace(device: torch.device) -> None:
    """Has each graph take cuBLAS's workspace from its own pool, where nothing else can free it.

    Since 2.12, destroying any graph frees the workspace of its stream. The compiler's CUDA graphs
    free those of all streams.
    """
    if "torch._inductor.cudagraph_trees" in sys.modules:
        torch_internals.drop_cublas_workspaces()
    else:
        _capture_nothing(device)


@contextlib.contextmanager
def watching_for_waits() -> Iterator[list[str]]:
    """Yields a list that afterwards names the file of each wait of the host's."""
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
                waits.append(each.filename)
            elif _MODE_WARNING not in text:
                warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)

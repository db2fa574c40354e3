"""Plans and lists that Go has laid out for a CUDA device, in memory from torch's allocator."""

import ctypes

import torch

from ..._native import calls, streams
from ..._native.graph import Graph
from ..._native.library import Handle

_WIDEST_TILE = 128


class DeviceTable(Handle):
    """It is uploaded in one copy, which the host does not wait for."""

    def __init__(
        self, opened: Handle, device: torch.device, graph: Graph, kind: int, code: int, width: int
    ) -> None:
        streams.refuse_capture(device)
        go, size = graph.owner, ctypes.c_int64()
        wanted = torch.get_num_threads(), opened.value, graph.value, kind, code, width
        made = calls.count("cuda_table", *wanted, ctypes.byref(size), work=graph.incidences)
        super().__init__(go, made)
        memory = torch.empty(size.value, dtype=torch.uint8, device=device)
        host = streams.staging(memory)
        go.call("cuda_write", made, host.data_ptr(), size.value, memory.data_ptr())
        self.memory = streams.Kept(streams.upload(memory, host))


def table(
    opened: Handle, device: torch.device, graph: Graph, kind: int, code: int = 0, width: int = 0
) -> DeviceTable:
    """A table that is ready for the current stream, and that lives as long as the graph."""
    # Widths that give a row equally many lanes share a plan.
    width = min(1 << max(width - 1, 3).bit_length(), _WIDEST_TILE)
    key = (device, kind, code, width)
    found = graph.on_devices.get(key)
    if found is None:
        made = DeviceTable(opened, device, graph, kind, code, width)
        found = graph.on_devices.setdefault(key, made)
    found.memory.ready()
    return found

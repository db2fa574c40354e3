"""A stand-in for a GPU that is as slow as it is allowed to be.

Queued work runs only when something waits for it, so a missing wait gives wrong numbers. A hasty
one uploads at once instead, which shows a buffer that is filled while in use. All that is allocated
for the device counts against a capacity. A copy of rows fails if the host's side is not pinned when
it runs. It shows nothing about real hardware.
"""

import collections
import contextlib
import weakref

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from rhgnn._native.buffers import anonymous
from rhgnn._offload.transport import CudaTransport


class Event:
    def __init__(self, queue):
        self.queue, self.position = queue, queue.submitted

    def reach(self):
        queue = self.queue
        while queue.submitted - len(queue.pending) < self.position:
            queue.pending.popleft()()

    def synchronize(self):
        self.queue.waits += 1
        self.reach()


class Queue:
    def __init__(self, context=contextlib.nullcontext, hasty=False):
        self.pending, self.submitted, self.waits = collections.deque(), 0, 0
        self.context, self.hasty = context, hasty

    def submit(self, work):
        def run():
            with self.context():
                work()

        self.pending.append(run)
        self.submitted += 1
        if self.hasty:
            self.record_event().reach()

    def record_event(self):
        return Event(self)

    def wait_event(self, event):
        self.pending.append(event.reach)
        self.submitted += 1


def _storages(tree):
    dense = [t for t in tree_leaves(tree) if isinstance(t, torch.Tensor)]
    return [t.untyped_storage() for t in dense if t.layout == torch.strided]


class Allocations(TorchDispatchMode):
    """Charges the device for each new tensor that an op returns, and refuses pinned operands."""

    def __init__(self, device):
        super().__init__()
        self.device = device

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        given = {storage.data_ptr() for storage in _storages((args, kwargs))}
        assert not given & self.device.pinned, f"{func} was given memory of the host"
        for storage in _storages(result):
            if storage.data_ptr() not in given:
                self.device.charge(storage)
        return result


class EmulatedDevice(CudaTransport):
    """With a capacity it also watches what the kernels allocate, which is slow.

    ``pins`` says, for each request in turn, whether memory is pinned. With the stand-in's
    ``kernels``, the real ones pin it and move its rows.
    """

    device, submit, compute = torch.device("cpu"), staticmethod(Queue.submit), None

    def __init__(self, capacity=None, hasty=False, pins=lambda: True, kernels=None):
        self.capacity, self.used, self.peak = capacity, 0, 0
        self.uploads = self.overlapping_uploads = self.pinnings = self.mirrors = 0
        self.upload, self.compute = Queue(self._uploading, hasty), Queue(self._computing)
        self.pinned, self.pins, self.real = set(), pins, kernels
        self.kernels = kernels or bool(pins)
        # The bytes that have crossed the bus by `copy_rows` and `move`, to the device and back.
        self.moved, self.own = [0, 0], weakref.WeakSet()

    def _uploading(self):
        self.uploads += 1
        self.overlapping_uploads += bool(self.compute.pending)
        return contextlib.nullcontext()

    def _computing(self):
        return contextlib.nullcontext() if self.capacity is None else Allocations(self)

    def charge(self, storage):
        size = storage.nbytes()
        if self.capacity is not None and self.used + size > self.capacity:
            # A real device refuses as the work is submitted, so nothing would be queued after it.
            for queue in (self.upload, self.compute):
                queue.pending.clear()
            raise torch.OutOfMemoryError(f"tried to allocate {size} bytes")
        self.used += size
        self.peak = max(self.peak, self.used)
        self.own.add(storage)
        weakref.finalize(storage, self._refund, size)

    def _refund(self, size):
        self.used -= size

    def synchronize(self):
        self.upload.record_event().reach()
        self.compute.record_event().synchronize()

    def allocate(self, size):
        memory = torch.full((size,), 255, dtype=torch.uint8)
        self.charge(memory.untyped_storage())
        # Torch's allocator hands out memory that its last user's kernels have yet to write.
        self.compute.submit(lambda: memory.fill_(255))
        return memory

    def mirror(self, dtype, *shape):
        self.mirrors += 1
        return torch.full(shape, float("nan") if dtype.is_floating_point else 0, dtype=dtype)

    def move(self, tensor, device):
        self.compute.record_event().reach()
        self.moved[device is not self.device] += tensor.nbytes
        copy = tensor.clone()
        if device is self.device:
            self.charge(copy.untyped_storage())
        return copy

    def host_memory(self, size, inherited=False):
        self.pinnings += 1
        if self.real:
            return super().host_memory(size, inherited)
        memory = anonymous(size)
        memory[:] = 255
        if self.pins():
            self.pinned.add(memory.ctypes.data)
            weakref.finalize(memory.base, self.pinned.discard, memory.ctypes.data)
        return memory

    def copy_rows(self, block, matrix, index, back):
        with _disable_current_modes():
            is_pinned = matrix.untyped_storage().data_ptr() in self.pinned
            assert is_pinned or matrix.untyped_storage() in self.own, "the device cannot reach it"
            assert block.is_contiguous() and matrix.is_contiguous()
            assert (block.dtype, block.shape[1:]) == (matrix.dtype, matrix.shape[1:])
            assert len(block) == len(matrix if index is None else index)
            if index is not None:
                assert index.untyped_storage() in self.own
                assert 0 <= index.min() <= index.max() < len(matrix)
                assert not back or len(np.unique(index)) == len(index), "two writes to one row"
            self.moved[back] += block.nbytes * is_pinned
            # This has the real transport use the stand-in's kernel, or else torch's operations.
            usual, self.kernels = self.kernels, self.real
            try:
                super().copy_rows(block, matrix, index, back)
            finally:
                self.kernels = usual

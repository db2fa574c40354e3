"""CUDA graphs for the stand-in: they freeze each launch's arguments and each tensor's address."""

import contextlib
import ctypes
import warnings

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from rhgnn._capture import routing
from rhgnn._capture.replay import prospects
from rhgnn._native import cuda_graphs, streams, torch_internals
from rhgnn._native.library import Library
from rhgnn._ops import compare
from support.pretend import DEVICE, binding_under_modes

_KERNEL = torch._C.DispatchKey.CompositeExplicitAutograd
_QUERIES = ("cuda_map_scratch", "cuda_bind", "cuda_pieces", "cuda_reads_gradient")


def _copied(struct):
    return ctypes.byref(type(struct).from_buffer_copy(struct))


class Recording(TorchDispatchMode):
    """No Python of the step's runs in a replay: only torch's ops, and the launches."""

    def __init__(self, run=lambda func, args, kwargs: func(*args, **kwargs)):
        super().__init__()
        self.work, self.run = [], run

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        assert func is not torch.ops.aten._local_scalar_dense.default, "a capture cannot wait"
        if func.namespace == "rhgnn":
            with self:
                return func._op_dk(_KERNEL, *args, **kwargs)
        result = func(*args, **kwargs)

        def again():
            anew = self.run(func, args, kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(anew), strict=True):
                # A sparse result only wraps dense tensors, which have been filled already.
                is_dense = isinstance(old, torch.Tensor) and old.layout == torch.strided
                if is_dense and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)

        self.work.append(again)
        return result

    @contextlib.contextmanager
    def capturing(self):
        with self.frozen_launches(), binding_under_modes(), self:
            yield

    @contextlib.contextmanager
    def frozen_launches(self):
        def call(go, name, *args):
            if name == "run_pass" or (name.startswith("cuda_") and name not in _QUERIES):
                # A struct is filled again for the next launch, so the graph gets its own copy.
                frozen = [_copied(arg._obj) if hasattr(arg, "_obj") else arg for arg in args]
                self.work.append(lambda: launch(go, name, *frozen))
            launch(go, name, *args)

        launch = Library.call
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Library, "call", call)
            patch.setattr(streams, "is_capturing", lambda device: True)
            patch.setattr(streams, "is_capturing_anywhere", lambda: True)
            yield

    @torch.no_grad()
    def replay(self):
        for work in self.work:
            work()


class Generator:
    """A seed and an offset. As torch's, it refuses to draw after a capture that did not end."""

    def __init__(self, seed=0, offset=0):
        self.seed, self.offset, self.is_capturing = seed, offset, False

    def initial_seed(self):
        return self.seed

    def manual_seed(self, seed):
        self.seed, self.offset = seed, 0

    def clone_state(self):
        return Generator(self.seed, self.offset)

    def graphsafe_get_state(self):
        shared = Generator()
        shared.__dict__ = self.__dict__
        return shared

    def graphsafe_set_state(self, other):
        self.__dict__ = other.__dict__

    def get_offset(self):
        assert not self.is_capturing
        return self.offset

    def set_offset(self, offset):
        assert offset % 4 == 0 and not self.is_capturing
        self.offset = offset

    @contextlib.contextmanager
    def drawing(self):
        state = torch.default_generator.get_state()
        torch.default_generator.manual_seed(hash((self.seed, self.offset)) % 2**32)
        self.offset += 4
        try:
            yield
        finally:
            torch.default_generator.set_state(state)


class _Stream:
    """A graph that is launched on it from another stream runs only when it is waited for."""

    def __init__(self, device=None, priority=0):
        self.queue = []

    def wait_stream(self, other):
        while other.queue:
            other.queue.pop(0)()


class _Graph:
    def __init__(self, cuda):
        self.cuda, self.recording = cuda, Recording(cuda.pretence.drawn)

    def capture_begin(self, pool, capture_error_mode):
        def refuse(name):
            self.has_failed = True
            raise RuntimeError("operation not permitted when stream is capturing")

        pretence, generator = self.cuda.pretence, self.cuda.default_generators[0]
        self.pool, self.has_failed, self.stack = pool, False, contextlib.ExitStack()
        self.stack.enter_context(self.recording.frozen_launches())
        patch = self.stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in (("beneath", self.recording), ("on_wait", refuse), ("launches", [])):
            patch.setattr(pretence, name, value)
        patch.setattr(generator, "offset", generator.offset)
        generator.is_capturing, self.generator = True, generator.graphsafe_get_state()
        self.cuda.open_pools.append(pool)

    def capture_end(self):
        self.stack.close()
        if self.has_failed:
            raise RuntimeError("operation failed due to a previous error during capture")
        self.cuda.default_generators[0].is_capturing = False
        self.cuda.open_pools.remove(self.pool)

    def replay(self):
        self.cuda.pretence.launches.append("graph")
        *_, outer, stream = self.cuda.streams[0], *self.cuda.streams
        stream.queue.append(self._run)
        if stream is outer:
            stream.wait_stream(stream)

    def _run(self):
        """It draws from the state of its capture, as that is now."""
        with _disable_current_modes(), pytest.MonkeyPatch.context() as patch:
            patch.setattr(self.cuda.pretence, "generator", self.generator)
            self.recording.replay()


class RecordingCuda:
    """What rhgnn uses of ``torch.cuda`` to make graphs, for the pretend device."""

    def __init__(self, pretence):
        self.pretence, pretence.generator = pretence, Generator()
        self.default_generators, self.free = [pretence.generator], 1 << 40
        self.Stream, self.streams = _Stream, [_Stream()]
        self.current_stream = lambda device: self.streams[-1]
        self.device = contextlib.nullcontext
        self.synchronize = self.empty_cache = lambda device=None: 0
        self.memory_stats = lambda device: {}
        self.get_sync_debug_mode = lambda: 0
        # The pools that the allocator serves a capture from.
        self.graph_pool_handle, self.open_pools = object, []

    def CUDAGraph(self):
        return _Graph(self)

    @contextlib.contextmanager
    def stream(self, stream):
        self.streams.append(stream)
        try:
            yield
        finally:
            self.streams.pop()

    def is_initialized(self):
        return True

    def mem_get_info(self, device):
        return self.free, 1 << 40

    def set_sync_debug_mode(self, mode):
        def warn(name):
            file = compare.__file__ if name == "compare" else __file__
            warnings.warn_explicit("called a synchronizing CUDA operation", UserWarning, file, 1)

        self.pretence.on_wait = warn if mode == "warn" else None

    def install(self, patch):
        patch.setattr(cuda_graphs, "cuda", self)
        patch.setattr(cuda_graphs, "_failed", [])
        patch.setattr(cuda_graphs, "is_available", lambda device: device == DEVICE)
        patch.setattr(cuda_graphs, "current_device", lambda: DEVICE)
        patch.setattr(
            torch_internals, "abandon_graph_pool", lambda _, pool: self.open_pools.remove(pool)
        )
        patch.setattr(prospects, "is_intercepted", lambda: False)
        patch.setattr(torch.cuda, "manual_seed_all", self.default_generators[0].manual_seed)
        routing.route_own_models()
        return self

"""CUDA graphs for the stand-in: they freeze each launch's arguments and each tensor's address."""

import contextlib
import ctypes
import warnings

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rhgnn._native import streams
from rhgnn._native.library import Library
from support.pretend import binding_under_modes

_KERNEL = torch._C.DispatchKey.CompositeExplicitAutograd
_QUERIES = ("cuda_map_scratch", "cuda_bind", "cuda_pieces", "cuda_reads_gradient")


def _copied(struct):
    return ctypes.byref(type(struct).from_buffer_copy(struct))


class Recording(TorchDispatchMode):
    """No Python of the step's runs in a replay: only torch's ops, and the launches."""

    def __init__(self):
        super().__init__()
        self.work = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        assert func is not torch.ops.aten._local_scalar_dense.default, "a capture cannot wait"
        if func.namespace == "rhgnn":
            with self:
                return func._op_dk(_KERNEL, *args, **kwargs)
        result = func(*args, **kwargs)

        def again():
            for old, new in zip(*map(tree_leaves, (result, func(*args, **kwargs))), strict=True):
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


class _Stream:
    def wait_stream(self, other):
        pass


class _Generator:
    """As torch's, it refuses to draw after a capture that did not end, until it gets new state."""

    is_capturing = False

    def clone_state(self):
        return _Generator()

    def graphsafe_set_state(self, other):
        self.is_capturing = other.is_capturing


class _Waits(TorchDispatchMode):
    def __init__(self, action):
        super().__init__()
        self.action = action

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten._local_scalar_dense.default:
            self.action()
        return func(*args, **(kwargs or {}))


class RecordingCuda:
    """What `rhgnn train` uses of ``torch.cuda``. Reading a number is its one kind of wait."""

    CUDAGraph = Recording

    def __init__(self):
        self.default_generators, self._watch = [_Generator()], contextlib.ExitStack()
        self.Stream = self.current_stream = lambda device=None: _Stream()
        self.device = self.stream = contextlib.nullcontext
        self.current_device = self.get_sync_debug_mode = lambda: 0
        # The pools that the allocator serves a capture from.
        self.graph_pool_handle, self.open_pools = object, []

    def manual_seed(self, seed):
        assert not self.default_generators[0].is_capturing
        torch.manual_seed(seed)

    def set_sync_debug_mode(self, mode):
        self._watch.close()
        if mode == "warn":
            message = "called a synchronizing CUDA operation"
            self._watch.enter_context(_Waits(lambda: warnings.warn(message, stacklevel=1)))

    @contextlib.contextmanager
    def graph(self, graph, pool, stream):
        def refuse():
            raise RuntimeError("operation not permitted when stream is capturing")

        self.default_generators[0].is_capturing = True
        self.open_pools.append(pool)
        with torch.random.fork_rng([]), graph.capturing(), _Waits(refuse):
            yield
        self.default_generators[0].is_capturing = False
        self.open_pools.remove(pool)

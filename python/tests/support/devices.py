"""The devices that tests run on: with RHGNN_TEST_GPU=1 each real GPU, and otherwise a pretend one.

On the pretend device, the real Python and Go code launches the kernels' real sources through the
stand-in driver, with CPU memory for device memory.
"""

import contextlib
import ctypes
import functools
import os
import types
import warnings
from pathlib import Path

import pytest
import torch

import rhgnn
from rhgnn._capture import routing, session
from rhgnn._core import scatter
from rhgnn._hypergraph import device_nearest, placement
from rhgnn._native import cuda_graphs, streams, torch_internals
from rhgnn._ops.backends import choice
from rhgnn._ops.backends.cuda import Cuda
from rhgnn._sparse import cache
from support import pretend
from support.replay import Recording, RecordingCuda

ON_GPU = os.environ.get("RHGNN_TEST_GPU") == "1"
STANDIN = Path(__file__).resolve().parents[3] / "build" / "standin" / "libcuda.so"
CPU, _RANDINT = pretend.CPU, torch.randint
DEVICE = torch.device("cuda", 0) if ON_GPU else CPU
if ON_GPU and not torch.cuda.is_available():
    pytest.exit("RHGNN_TEST_GPU is set, but torch sees no GPU", 1)

needs_gpu = pytest.mark.skipif(not ON_GPU, reason="needs a GPU: see docs/internals/cuda.md")


@pytest.fixture
def standin(monkeypatch):
    """The stand-in's controls. rhgnn's device code now takes the CPU for an unopened GPU."""
    if not STANDIN.exists():
        pytest.skip("`make test` builds the stand-in driver")
    driver = ctypes.CDLL(str(STANDIN))
    driver.standin_reset(0, 0)
    monkeypatch.setattr(choice, "DRIVER", str(STANDIN))
    monkeypatch.setattr(choice, "has_kernels", lambda device: True)
    monkeypatch.setattr(choice, "_chosen", {})
    monkeypatch.setattr(streams, "current", lambda device: 7)
    return driver


class Generator:
    """The state of a CUDA generator, for the stand-in."""

    def __init__(self, seed=0, offset=0):
        self.seed, self.offset = seed, offset

    def initial_seed(self):
        return self.seed

    def get_offset(self):
        return self.offset

    def set_offset(self, offset):
        assert offset % 4 == 0
        self.offset = offset


@pytest.fixture
def kernels(request):
    """The kernels of DEVICE. Without a GPU, plain CPU tensors take them through the stand-in."""
    if ON_GPU:
        yield choice.kernels_for(torch.empty(0, device=DEVICE))
        return
    request.getfixturevalue("standin")
    choice._chosen[CPU] = found = Cuda(CPU, choice.DRIVER)
    found.generator = Generator()
    with pretend.taking_the_cpu_for_a_device():
        yield found


@functools.cache
def standin_kernels():
    return Cuda(CPU, str(STANDIN))


class Place:
    """A device, and whether the kernels or the fallback serve it."""

    def __init__(self, device, has_kernels, pretence=None):
        self.device, self.has_kernels, self.pretence = device, has_kernels, pretence

    def put(self, value):
        return value.to(self.device) if isinstance(value, torch.Tensor) else value

    @contextlib.contextmanager
    def counting_uploads(self):
        """Fails if the host waits for the device, and yields a list of what it copies there."""
        uploads, upload = [], streams.upload
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(streams, "upload", lambda *both: uploads.append(both) or upload(*both))
            if self.pretence:
                self.pretence.waits.clear()
                yield uploads
                assert self.pretence.waits == []
                return
            torch.cuda.set_sync_debug_mode("error")
            try:
                yield uploads
            finally:
                torch.cuda.set_sync_debug_mode("default")

    @contextlib.contextmanager
    def counting_waits(self):
        """Yields a list that afterwards has an item for each time that the host has waited."""
        if self.pretence:
            self.pretence.waits = waits = []
            yield waits
            self.pretence.waits = []
        else:
            with cuda_graphs.watching_for_waits() as waits:
                yield waits

    def captured(self, function):
        """Warms a function up and captures it. That gives its results, and what refills them."""
        for _ in range(3):
            function()
        if not self.pretence:
            graph = torch.cuda.CUDAGraph()
            with (
                torch.cuda.device(self.device),
                torch.cuda.graph(graph, stream=torch.cuda.Stream()),
            ):
                return function(), graph.replay
        graph = Recording()
        with graph.frozen_launches(), self.counting_waits() as waits:
            self.pretence.beneath = graph
            try:
                results = function()
            finally:
                self.pretence.beneath = contextlib.nullcontext()
        assert waits == []
        return results, graph.replay

    @contextlib.contextmanager
    def never_waiting(self):
        """Fails if the host waits for the device, or copies anything to it."""
        with pytest.MonkeyPatch.context() as patch, self.counting_uploads():
            # Every copy of rhgnn's own asks this first.
            patch.setattr(streams, "refuse_capture", lambda _: pytest.fail("copied to the device"))
            yield


def _host_seeds(*args, usual=torch.randint, **options):
    """Dropout's seeds from the CPU's generator, so that a GPU drops what the CPU does."""
    if args != (2**62, ()):
        return usual(*args, **options)
    return torch.full((), int(usual(*args, device="cpu")), **options)


def _places():
    # The last GPU is not the current one, if there are several.
    indices = sorted({0, torch.cuda.device_count() - 1}) if ON_GPU else [0]
    return [*(f"kernels-{index}" for index in indices), "fallback-0"]


@pytest.fixture(params=_places())
def place(request, monkeypatch):
    yield from placed(request, monkeypatch)


def placed(request, monkeypatch):
    back_end, index = request.param.split("-")
    has_kernels = back_end == "kernels"
    rhgnn.empty_cache()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "rhgnn cannot use its kernels")
        if ON_GPU:
            device = torch.device("cuda", int(index))
            monkeypatch.setattr(torch, "randint", _host_seeds)
            monkeypatch.setattr(routing._OWN, "replay", False)  # as on the pretend device
            if not has_kernels:
                monkeypatch.setattr(choice, "_chosen", {device: None})
            assert (choice.kernels_for(torch.empty(0, device=device)) is not None) == has_kernels
            yield Place(device, has_kernels)
            return
        if has_kernels:
            request.getfixturevalue("standin")
        monkeypatch.setattr(choice, "has_kernels", lambda device: True)
        found = standin_kernels() if has_kernels else None
        monkeypatch.setattr(choice, "_chosen", dict.fromkeys((CPU, pretend.DEVICE), found))
        monkeypatch.setattr(torch, "tensor", pretend.tensor)
        for module in (scatter, device_nearest):
            monkeypatch.setattr(module, "is_intercepted", lambda: False)
        monkeypatch.setattr(placement, "_is_uploaded_to", lambda device: device == pretend.DEVICE)
        with pretend.Pretence() as pretence:
            monkeypatch.setattr(cache, "first_equal_on_device", pretence.first_equal)
            yield Place(pretend.DEVICE, has_kernels, pretence)


@pytest.fixture
def capturing(place, at_any_size, monkeypatch):
    let_capture_see(place, monkeypatch)


def let_capture_see(place, monkeypatch):
    """The pretend device's tensors are a subclass, which capture would leave alone."""
    if place.pretence:
        internals = types.SimpleNamespace(
            **{**vars(torch_internals), "is_ordinary": lambda _: True}
        )
        monkeypatch.setattr(session, "torch_internals", internals)
        monkeypatch.setattr(session, "_KNOWN_TYPES", session._KNOWN_TYPES | {pretend.Elsewhere})


@pytest.fixture
def replaying(place, capturing, monkeypatch):
    return with_graphs(place, monkeypatch)


def with_graphs(place, monkeypatch):
    """The pretend device gets CUDA graphs, and a generator of its own. It gives their controls."""
    monkeypatch.setattr(routing._OWN, "replay", True)
    monkeypatch.setattr(torch, "randint", _RANDINT)
    return RecordingCuda(place.pretence).install(monkeypatch) if place.pretence else None

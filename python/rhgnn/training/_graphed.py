"""A training step's forward and backward pass, which a GPU replays as one CUDA graph."""

import contextlib
import warnings
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, cuda, nn

from rhgnn._native.torch_internals import abandon_graph_pool
from rhgnn._ops import compare
from rhgnn._ops.backends import choice

# The first step runs the plain plan, the second makes the searched one, and the third is steady.
_EAGER_STEPS = 3
_WAIT_WARNING = "called a synchronizing CUDA operation"
_MODE_WARNING = "Synchronization debug mode"


def _is_on_gpu(features: Tensor) -> bool:
    return features.is_cuda


def _has_kernels(features: Tensor) -> bool:
    return _is_on_gpu(features) and choice.kernels_for(features) is not None


class Gradients:
    """Each call sets the network's gradients to those of ``loss()``, and returns that loss.

    ``is_steady`` says that ``loss`` reads the same tensors every time, in the same mode, and
    ``features`` among them.
    The optimiser stays outside the graph, so its state and learning rate are as on the CPU.
    """

    def __init__(
        self,
        loss: Callable[[], Tensor],
        network: nn.Module,
        features: Tensor,
        is_steady: bool = True,
    ) -> None:
        self._loss, self._network, self._device = loss, network, features.device
        # Autograd and cuBLAS keep state by stream, so the warm-up runs where the capture will.
        self._stream = cuda.Stream(features.device) if _is_on_gpu(features) else None
        # Torch's sparse products wait for the device in ways that it does not report.
        self._may_capture = is_steady and (
            features.layout == torch.strided or _has_kernels(features)
        )
        self._steps = 0
        self._replay: Callable[[], Tensor] | None = None

    @property
    def is_graphed(self) -> bool:
        return self._replay is not None

    def __call__(self) -> Tensor:
        if (stream := self._stream) is None:
            return self._eager()
        with cuda.device(self._device):
            if self._may_capture and self._steps == _EAGER_STEPS:
                self._replay = self._capture(stream)
            self._steps += 1
            # A checkpoint holds the CPU's generator, which thereby decides the device's too.
            cuda.manual_seed(int(torch.randint(2**62, (), device="cpu")))
            if self._replay is not None:
                return self._replay()
            if not self._may_capture or self._steps != _EAGER_STEPS:
                return self._eager_on(stream)
            with _watching_for_waits() as waits:
                loss = self._eager_on(stream)
            # Inside a graph, the cache's comparisons are left to the device.
            self._may_capture = set(waits) <= {compare.__file__}
            return loss

    def _eager(self) -> Tensor:
        self._network.zero_grad()
        loss = self._loss()
        loss.backward()
        return loss.detach()

    def _eager_on(self, stream: cuda.Stream) -> Tensor:
        stream.wait_stream(cuda.current_stream())
        with cuda.stream(stream):
            loss = self._eager()
        cuda.current_stream().wait_stream(stream)
        return loss

    def _capture(self, stream: cuda.Stream) -> Callable[[], Tensor] | None:
        graph, generator = cuda.CUDAGraph(), cuda.default_generators[cuda.current_device()]
        spare, pool = generator.clone_state(), cuda.graph_pool_handle()
        try:
            # The outer block restores the current stream even if the capture fails to end.
            with cuda.stream(stream), cuda.graph(graph, pool, stream=stream):
                loss = self._eager()
        except RuntimeError as error:
            # A capture that fails to end leaves the generator refusing to draw outside of one,
            # and the allocator serving the stream from the graph's pool.
            generator.graphsafe_set_state(spare)
            abandon_graph_pool(cuda.current_device(), pool)
            cause = str(error.__context__ or error).strip().partition("\n")[0]
            warnings.warn(f"training goes on without a CUDA graph: {cause}", stacklevel=2)
            return None
        grads = [(parameter, parameter.grad) for parameter in self._network.parameters()]

        def replay() -> Tensor:
            graph.replay()
            for parameter, grad in grads:
                parameter.grad = grad
            return loss.clone()

        return replay


@contextlib.contextmanager
def _watching_for_waits() -> Iterator[list[str]]:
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

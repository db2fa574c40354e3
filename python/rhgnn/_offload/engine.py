"""What an offloaded model keeps between calls, and its place in autograd."""

import contextlib
import os
import threading
import traceback
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .._core.step import Step
from .._native.torch_internals import is_checkpointed, retains_graph
from .._sparse import Incidences
from .budget import divided
from .counters import Counters
from .features import Matrix
from .itinerary import Itinerary
from .layer import tensors_of
from .passes import Passes
from .pipeline import Pipeline
from .schedule import Scheduling
from .transport import transport_for

# A training and an evaluation hypergraph, and one more, alternate without being scheduled again.
_ITINERARIES = 3


class Engine:
    def __init__(
        self, device: torch.device, budget: int, scheduling: Scheduling, folder: str | None
    ) -> None:
        self.device, self.budget, self.scheduling, self.folder = device, budget, scheduling, folder
        self.counters = Counters()
        self._restart()

    def _restart(self) -> None:
        self._process, self._lock = os.getpid(), threading.RLock()
        self._recent: dict[tuple[Incidences, bytes], Itinerary] = {}
        self.pipeline = Pipeline(transport_for(self.device), self.counters)

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.device, self.budget, self.scheduling, self.folder)

    def itinerary(self, structure: Incidences, steps: list[Step]) -> Itinerary:
        transport = self.pipeline.transport
        budget = divided(self.budget, steps, transport is None, structure.graph())
        if (itinerary := self._recent.pop(key := (structure, bytes(budget)), None)) is None:
            self.pipeline.release()  # the search gets its memory
            itinerary = Itinerary(structure, budget, self.scheduling, self.folder, transport)
        self._recent = dict([(key, itinerary), *self._recent.items()][:_ITINERARIES])
        return itinerary

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """One pass at a time has the device. If it fails, all that was held for it is let go."""
        if self._process != os.getpid():
            self._restart()  # another thread of the parent may have been in the middle of a pass
        full_precision = torch.autocast(self.device.type, enabled=False)
        # Buffers made here are reused by later calls, so they must not be inference tensors.
        with self._lock, torch.inference_mode(False), torch.no_grad(), full_precision:
            try:
                yield
            except BaseException as error:
                self._recent = {}
                traceback.clear_frames(error.__traceback__)
                self.pipeline.release()
                if isinstance(error, torch.OutOfMemoryError):
                    raise torch.OutOfMemoryError(
                        f"{self.device} ran out of memory within the budget of {self.budget:,} "
                        "bytes, so less than that is free. Give offload a smaller memory"
                    ) from error
                raise
            held = sum(each.store.nbytes + each.results.nbytes for each in self._recent.values())
            self.counters.host_bytes = max(self.counters.host_bytes, held)

    def __call__(self, steps: list[Step], matrix: Matrix, structure: Incidences) -> Tensor:
        tensors = [matrix, *(tensor for step in steps for tensor in tensors_of(step))]
        tracked = torch.is_grad_enabled() and any(
            isinstance(tensor, Tensor) and tensor.requires_grad for tensor in tensors
        )
        return _Streamed.apply(self, steps, structure, tracked, *tensors)


class _Streamed(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, engine: Engine, steps: list[Step], structure: Incidences, tracked: bool,
        *tensors: Any,
    ) -> Tensor:  # fmt: skip
        def run() -> Tensor:
            itinerary = engine.itinerary(structure, steps)
            passes = Passes(steps, tensors[0], itinerary, engine.pipeline)
            result, saved = passes.forward(tracked)
            # The activations hang on a tensor for a checkpoint to drop and make again. Other hooks
            # may swap that for a copy, which would lose them.
            carrier = torch.empty(1, device="cpu")
            vars(carrier.untyped_storage())["_rhgnn_saved"] = saved
            ctx.engine, ctx.passes, ctx.saved = engine, passes, None if is_checkpointed() else saved
            # The inputs are saved for autograd to notice if one changes before the backward pass.
            ctx.save_for_backward(carrier, *(t for t in tensors if isinstance(t, Tensor)))
            return result

        # run() has a frame of its own, so that after an error `working` can free its tensors.
        with engine.working():
            return run()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        engine, passes, carrier = ctx.engine, ctx.passes, ctx.saved_tensors[0]
        saved = ctx.saved or carrier.untyped_storage()._rhgnn_saved
        grad = grad if grad.layout == torch.strided else grad.to_dense()
        with engine.working():
            passes.pipeline = engine.pipeline  # which is a new one in a forked child
            grads = passes.backward(grad, saved, ctx.needs_input_grad[4])
        if not retains_graph():
            ctx.passes = ctx.saved = None  # a loss that is kept must not keep their memory
        return None, None, None, None, *grads

"""A run whose whole epoch a GPU replays as one CUDA graph, beside those of other runs."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from rhgnn import _ops
from rhgnn._native import cuda_graphs, torch_internals
from rhgnn._ops.backends.choice import kernels_for
from rhgnn.training._errors import warn
from rhgnn.training._learner import VertexLearner, device_seed
from rhgnn.training._networks import check_width
from rhgnn.training._outputs import Destination

# These make the plans and the optimiser's state, and find out whether the features are sparse.
_EAGER_EPOCHS = 2


class GraphedLearner(VertexLearner):
    """For rhgnn's own models, whose Python does the same in every epoch.

    Only the graph runs on the lane. All else is on the current stream, between two replays.
    """

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._due = 0  # the number of epochs before the capture, or 0 if there will be none
        self._graph: Any = None
        self._results: list[Tensor] = []  # of `_epoch`, which each replay refills
        self._host_generator, self._lacks_details = torch.Generator("cpu"), False

    @contextlib.contextmanager
    def replaying(self, lane: int) -> Iterator[None]:
        self._lane = cuda_graphs.Lane(self._features.device, lane)
        # A graph would skip hooks, and keep the casts that autocast has cached.
        is_plain = not (torch_internals.has_global_hooks() or torch.is_autocast_enabled("cuda"))
        # Torch's own sparse products wait for the device in ways that it does not report.
        if is_plain and (self._features.layout == torch.strided or kernels_for(self._features)):
            self._due = len(self.run.losses) + _EAGER_EPOCHS
        try:
            yield
            self._add_details()
        finally:
            self._lane.join()  # An abandoned epoch must end before its tensors are used again.
            self._due, self._graph, self._results = 0, None, []

    def launch(self) -> None:
        if len(self.run.losses) == self._due:
            self._try_to_capture()
        if self._graph is not None:
            self.launched_at = time.perf_counter()
            seed = device_seed(self._host_generator.set_state(self._rng))
            self._rng = self._host_generator.get_state()
            self._lane.replay(self._graph, seed)

    @contextlib.contextmanager
    def drawing(self) -> Iterator[None]:
        with super().drawing() if self._graph is None else contextlib.nullcontext():
            yield

    def step(self) -> float:
        if self._graph is None:
            return super().step()
        self._lane.join()
        loss, *self._tallies = self._results[0].cpu().tolist()
        return loss

    def evaluate(self) -> tuple[float | None, float | None]:
        if self._graph is None:
            return super().evaluate()
        val, test = self._tallies[:2], self._tallies[2:]
        return self._task.score_of(val), self._task.score_of(test) if test else None

    def record_details(self) -> None:
        """They take several waits, so they are left until the run is saved or over."""
        if self._graph is None:
            return super().record_details()
        self._tested, self._lacks_details = (self._results[1].clone(), self._targets[2]), True

    def _add_details(self) -> None:
        if self._lacks_details:
            super().record_details()
        self._lacks_details = False

    def keep_best(self) -> None:
        if self._graph is None:
            return super().keep_best()
        copies = torch_internals.copies([*self._weights.values()])
        self._best = dict(zip(self._weights, copies, strict=True))

    def save(self, to: Destination) -> None:
        self._add_details()
        super().save(to)

    def _outputs(self, features: Tensor) -> Tensor:
        if not self._due:
            return super()._outputs(features)
        # A tape of the model's own call would be recorded in vain.
        rows = torch_internals.call_unrouted(self.network, (features, self._hg), {})
        return check_width(rows, self.shape[0], len(self.run.class_names))

    def _epoch(self) -> list[Tensor]:
        """The loss and the tallies as one vector, and the test rows. The host reads nothing."""
        loss = self._step().double()[None]
        self._optimizer.zero_grad()
        if not self.validates:
            return [loss]
        parts = zip(rows := self._evaluated(), self._targets[1:], strict=True)
        tallies = [self._task.tally(part, targets) for part, targets in parts if len(part)]
        return [torch.cat([loss, *tallies]), rows[1]]

    def _try_to_capture(self) -> None:
        """Leaves the run as it was, with a graph if one has given what an eager epoch does."""
        self._weights = self._model.state_dict()
        moments = (tensor for each in self._optimizer.state.values() for tensor in each.values())
        state = [*self._weights.values(), *moments]
        (group,) = self._optimizer.param_groups

        def epoch(is_captured: bool) -> list[Tensor]:
            group["capturable"] = is_captured  # A fused step always is, but torch asks.
            return self._epoch()

        # The next run's features must fit too.
        spare = sum(array.nbytes for array in torch_internals.arrays(self._features))
        # Our ops wait to compare features, which inside a graph they leave to the device.
        device, queued = self._features.device, tuple(_ops.__path__)
        try:
            with torch.random.fork_rng([]), self._lane.capturing():
                self._graph, self._results = cuda_graphs.capture_checked(
                    device, cuda_graphs.new_pool(), epoch, state, spare, queued, self._lane
                )
        except cuda_graphs.UnsuitableError:
            pass  # The model's calls are replayed instead, where they can be.
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0]
            warn(f"training goes on without a CUDA graph of its epoch: {cause}")
        finally:
            group["capturable"] = False
        self.is_replayed = self._graph is not None
        self._due = self._due if self.is_replayed else 0

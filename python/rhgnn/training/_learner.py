"""A model with its data and optimiser, and how it trains in one process."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from rhgnn._data.dataset import SPLITS
from rhgnn._native import cuda_graphs
from rhgnn.training import _checkpoint as checkpoint
from rhgnn.training._features import dropped
from rhgnn.training._networks import check_width, other_generators
from rhgnn.training._outputs import Destination
from rhgnn.training._roster import Roster
from rhgnn.training._run import Run
from rhgnn.training._settings import CUSTOM
from rhgnn.training._split import TEST, TRAIN, VAL
from rhgnn.training._tasks import Task, task_of


def own_generator() -> contextlib.AbstractContextManager[None]:
    """Puts torch's generators back afterwards, so that the user's next draw is unchanged."""
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    return torch.random.fork_rng(list(devices), device_type="cuda")


def device_seed(generator: torch.Generator | None = None) -> int:
    """A checkpoint holds the CPU's generator, which decides a GPU's draws by seeding each epoch."""
    return int(torch.randint(2**62, (), generator=generator, device="cpu"))


class Learner(ABC):
    """A run that is ready for its next epoch. Every rank of a job gets the same answers from it.

    ``hg`` has ``num_v`` and ``num_e``, and ``sizes`` counts each part of the split.
    """

    speaks = True  # On a grid, only the first rank prints.
    module: nn.Module  # The network as it was built, before it was streamed or sharded.
    is_replayed = False  # whether its epochs have become a CUDA graph
    launched_at: float | None = None  # when the last of those began

    def __init__(
        self, network: Any, hg: Any, run: Run, roster: Roster | None, sizes: dict[str, int]
    ) -> None:
        self.network, self.run, self.sizes, self._roster = network, run, sizes, roster
        run.sizes = sizes
        self.shape, self.validates = (hg.num_v, hg.num_e), sizes["val"] > 0
        lr, decay = run.settings["lr"], run.settings["weight_decay"]
        # The fused step is quicker, but a user's parameters and a grid's may not suit it.
        is_plain = all(type(parameter) is nn.Parameter for parameter in network.parameters())
        fused = is_plain and run.settings["model"] != CUSTOM
        self._optimizer = torch.optim.Adam(
            network.parameters(), lr=lr, weight_decay=decay, fused=fused or None
        )
        self._model = network
        self._best: dict[str, Tensor] | None = None
        self._rng = torch.get_rng_state()

    @contextlib.contextmanager
    def drawing(self) -> Iterator[None]:
        """Gives torch's generator this run's state, whatever other runs have drawn meanwhile."""
        with own_generator(), other_generators(self.run):
            torch.set_rng_state(self._rng)
            yield
            self._rng = torch.get_rng_state()

    def replaying(self, lane: int) -> contextlib.AbstractContextManager[None]:
        """Surrounds the epochs. Runs with different lanes may use a GPU at the same time."""
        return contextlib.nullcontext()

    def launch(self) -> None:  # noqa: B027
        """Starts the next epoch, if it can run without the host. `step` then only waits for it."""

    def step(self) -> float:
        """Trains for one epoch, and returns the loss."""
        if cuda_graphs.is_available(device := next(self.network.parameters()).device):
            cuda_graphs.generator(device).manual_seed(device_seed())
        return self._step().item()

    def _step(self) -> Tensor:
        self._optimizer.zero_grad()
        with torch.enable_grad():
            (loss := self._loss()).backward()
        self._optimizer.step()
        return loss.detach()

    @abstractmethod
    def _loss(self) -> Tensor:
        """Runs the network in training mode."""

    @abstractmethod
    def evaluate(self) -> tuple[float | None, float | None]:
        """The validation and test scores; None for a part that is empty."""

    @abstractmethod
    def details(self) -> dict[str, float]:
        """A Run's ``test_details``, for the last evaluation, which had a test score."""

    def record_details(self) -> None:
        self.run.test_details = self.details()

    def keep_best(self) -> None:
        """Remembers the weights as the ones to predict with."""
        self._best = {k: v.to("cpu", copy=True) for k, v in self._model.state_dict().items()}

    def trained(self) -> nn.Module:
        """Ends the run, and returns the network with the weights to predict with."""
        if self._best is not None:
            self._model.load_state_dict(self._best)
        self.module.zero_grad()
        return self.module.eval()

    def state(self) -> checkpoint.Checkpoint:
        states = self._model.state_dict(), self._best, self._optimizer.state_dict()
        return checkpoint.Checkpoint(self.run, *states, self._rng, self._roster)

    def save(self, to: Destination) -> None:
        """Replaces the checkpoint, which stays whole if this is cut short."""
        with to.replacing():
            checkpoint.write(to.path, self.state())

    def restore(self, saved: checkpoint.Checkpoint) -> None:
        """Takes on a checkpoint's weights, optimiser and generator."""
        self._model.load_state_dict(saved.weights)
        groups = self._optimizer.state_dict()["param_groups"]  # which say whether it is fused here
        self._optimizer.load_state_dict({**saved.optimizer, "param_groups": groups})
        self._best, self._rng = saved.best, saved.rng


class VertexLearner(Learner):
    """Learns a task on vertices, with a network and features that are already where it runs."""

    def __init__(
        self, network: Any, hg: Any, run: Run, roster: Roster | None, features: Tensor,
        targets: Tensor, parts: Any, *, task: Task | None = None,
    ) -> None:  # fmt: skip
        self._task, self._features, self._hg = task or task_of(run), features, hg
        ids = [(torch.as_tensor(parts) == part).nonzero()[:, 0] for part in (TRAIN, VAL, TEST)]
        sizes = self._task.total(torch.tensor([len(part) for part in ids])).tolist()
        super().__init__(network, hg, run, roster, dict(zip(SPLITS, sizes, strict=True)))
        if not run.losses:
            self._task.start(targets[ids[0]])
        self._ids = [part.to(features.device) for part in ids]
        self._targets = [targets[part].to(features.device) for part in ids]

    def _outputs(self, features: Tensor) -> Tensor:
        rows = self.network(features, self._hg)
        return check_width(rows, self.shape[0], len(self.run.class_names))

    def _loss(self) -> Tensor:
        self.network.train()
        rows = self._outputs(dropped(self._features, self.run.settings["input_dropout"]))
        return self._task.loss(rows[self._ids[0]], self._targets[0])

    @torch.no_grad()
    def _evaluated(self) -> tuple[Tensor, Tensor]:
        """The rows of the validation vertices, and those of the test vertices."""
        self.network.eval()
        rows = self._outputs(self._features)
        return rows[self._ids[1]], rows[self._ids[2]]

    def evaluate(self) -> tuple[float | None, float | None]:
        validated, tested = self._evaluated()
        self._tested = tested, self._targets[2]
        val = self._task.score(validated, self._targets[1]) if self.validates else None
        return val, self._task.score(*self._tested) if self.sizes["test"] else None

    def details(self) -> dict[str, float]:
        return self._task.details(*self._tested, self._targets[0])

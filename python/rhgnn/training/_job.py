"""A call of `rhgnn.train` or of the command, from its settings to its finished runs."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from torch import nn

from rhgnn.training import _checkpoint, _sharded
from rhgnn.training._errors import option
from rhgnn.training._fit import fit, progress_bar, resume
from rhgnn.training._hyperedges import HyperedgeProblem
from rhgnn.training._learner import Learner, own_generator
from rhgnn.training._networks import build_network
from rhgnn.training._outputs import Destination, check_output
from rhgnn.training._problem import Problem
from rhgnn.training._run import Run
from rhgnn.training._settings import Settings, checked, settled
from rhgnn.training._source import Source
from rhgnn.training._workers import spread


class Outcome(NamedTuple):
    """What is told of a run, wherever it trained. Only the one that speaks prints it."""

    run: Run
    shape: tuple[int, int]
    speaks: bool
    place: dict[str, Any]  # the grid, or the counts of a streamed run
    network: nn.Module | None  # with the best weights, if the job keeps them


class Job:
    """``keeps`` asks for each run's trained network. ``copies`` spares a user's own module."""

    def __init__(
        self, source: Source, given: Mapping[str, Any], keeps: bool = False, copies: bool = False
    ) -> None:
        self.source, self._given, self._keeps = source, checked(given), keeps
        # These lack what a checkpoint or the task decides, until `settle` has run.
        self.settings = settings = Settings(**self._given)
        self._seeds = range(settings.runs or 1)
        self._copies, self._destination = copies or len(self._seeds) > 1, None
        if settings.save is not None:
            inputs = [*source.files, settings.machine]
            check_output(option("save").rstrip("="), settings.save, inputs, saves=True)
            self._destination = Destination(settings.save, settings.resume, settings.overwrite)

    def settle(self) -> tuple[Settings, _checkpoint.Checkpoint | None]:
        saved = None if self.settings.resume is None else _checkpoint.read(self.settings.resume)
        self.settings = settled(self._given, saved.run if saved else None)
        if saved is not None:
            self.source.follow(saved.run)
        return self.settings, saved

    def learners(self) -> Iterator[Learner]:
        """A run for each seed, made when it is asked for. Each has its own generator's state."""
        return self._learners(*self.settle())

    def _learners(
        self, settings: Settings, saved: _checkpoint.Checkpoint | None
    ) -> Iterator[Learner]:
        kind = HyperedgeProblem if settings.task == "hyperedge" else Problem
        problem = kind(self.source, settings, saved)
        for i in self._seeds:
            run = problem.run if saved else problem.run.with_seed(settings.seed + i)
            with own_generator():
                network = build_network(run, settings.model, self._copies)
                learner = problem.learner(run, network)
                learner.module = network
                if saved is not None:
                    resume(learner, saved, settings)
            yield learner
            del learner, network  # before the next run's are made

    def outcomes(self, starting: Callable[[Outcome], None] = lambda _: None) -> Iterator[Outcome]:
        """Trains the runs here, in workers or on a grid, and yields each when it is over."""
        is_sharded = _sharded.is_asked_for(self.source, self.settings)
        if (self.settings.workers or 1) > 1 and len(self._seeds) > 1 and not is_sharded:
            yield from self._in_workers(starting)
            return
        with _sharded.joined(self.settings, is_sharded):
            if is_sharded:
                with own_generator():
                    learners = iter([_sharded.learner_of(self.source, self.settings, self.settle)])
            else:
                learners = self.learners()
            for learner in fit(
                learners, self.settings, self._destination, self._keeps,
                lambda learner: starting(self._outcome(learner, None)),
            ):  # fmt: skip
                outcome = self._outcome(learner, learner.trained() if self._keeps else None)
                del learner  # before the next run's is made
                yield outcome

    def _outcome(self, learner: Learner, trained: nn.Module | None) -> Outcome:
        network, streamed = learner.network, ("bytes_moved", "peak_bytes")
        place = {k: getattr(network.counters, k) for k in streamed if self.settings.memory}
        if _sharded.is_asked_for(self.source, self.settings):
            place = {"grid": str(network.grid)}
        return Outcome(learner.run, learner.shape, learner.speaks, place, trained)

    def _in_workers(self, starting: Callable[[Outcome], None]) -> Iterator[Outcome]:
        settings, _ = self.settle()
        self.source.read_for(settings)
        alone = {**self._given, "runs": None, "progress": False}
        tasks = (
            (self.source, alone | {"seed": settings.seed + i}, self._keeps) for i in self._seeds
        )
        with progress_bar(len(self._seeds), "run", settings.progress) as bar:
            for outcome in spread(_alone, tasks, settings.workers):
                bar.update()
                starting(outcome)
                yield outcome


def _alone(source: Source, given: Mapping[str, Any], keeps: bool) -> Outcome:
    (outcome,) = Job(source, given, keeps, copies=True).outcomes()
    return outcome

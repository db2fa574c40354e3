"""A call of `rhgnn.train` or of the command, from its settings to its finished runs."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rhgnn.training import _checkpoint, _sharded
from rhgnn.training._errors import option
from rhgnn.training._fit import fit, resume
from rhgnn.training._hyperedges import HyperedgeProblem
from rhgnn.training._learner import Learner, own_generator
from rhgnn.training._networks import build_network
from rhgnn.training._outputs import Destination, check_output
from rhgnn.training._problem import Problem
from rhgnn.training._settings import Settings, checked, settled
from rhgnn.training._source import Source


class Job:
    """With ``keeps``, each run remembers its best weights even if it saves none."""

    def __init__(self, source: Source, given: Mapping[str, Any], keeps: bool = False) -> None:
        self.source, self._given, self._keeps = source, checked(given), keeps
        # These lack what a checkpoint or the task decides, until `settle` has run.
        self.settings = settings = Settings(**self._given)
        self._destination = None
        if settings.save is not None:
            check_output(
                option("save").rstrip("="),
                settings.save,
                [*source.files, settings.machine],
                saves=True,
            )
            self._destination = Destination(settings.save, settings.resume, settings.overwrite)

    def settle(self) -> tuple[Settings, _checkpoint.Checkpoint | None]:
        saved = None if self.settings.resume is None else _checkpoint.read(self.settings.resume)
        self.settings = settled(self._given, saved.run if saved else None)
        if saved is not None:
            self.source.follow(saved.run)
        return self.settings, saved

    def learners(self) -> Iterator[Learner]:
        """A run for each seed, made when it is asked for. Each has its own generator's state."""
        settings, saved = self.settle()
        kind = HyperedgeProblem if settings.task == "hyperedge" else Problem
        problem = kind(self.source, settings, saved)
        for seed in range(settings.seed, settings.seed + (settings.runs or 1)):
            run = problem.run if saved else problem.run.with_seed(seed)
            with own_generator():
                network = build_network(run, settings.model, copies=(settings.runs or 1) > 1)
                learner = problem.learner(run, network)
                learner.module = network
                if saved is not None:
                    resume(learner, saved, settings)
            yield learner
            del learner, network  # before the next run's are made

    def finished(self, starting: Callable[[Learner], None] = lambda _: None) -> Iterator[Learner]:
        """Trains the runs one after another, here or on a grid, and yields each when it is over."""
        is_sharded = _sharded.is_asked_for(self.source, self.settings)
        with _sharded.joined(self.settings, is_sharded):
            if is_sharded:
                with own_generator():
                    learners = iter([_sharded.learner_of(self.source, self.settings, self.settle)])
            for learner in learners if is_sharded else self.learners():
                starting(learner)
                fit(learner, self.settings, self._destination, self._keeps)
                yield learner
                del learner  # before the next run's is made

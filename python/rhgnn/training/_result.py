"""What `rhgnn.train` returns."""

from typing import Any

from torch import nn

from rhgnn.training import _reports as reports
from rhgnn.training._predictor import Predictor
from rhgnn.training._run import Run
from rhgnn.training._settings import Settings
from rhgnn.training._tables import Table
from rhgnn.training._tasks import task_of


def is_better(run: Run, other: Run) -> bool:
    """Test scores have no say."""
    if run.val_score is None or other.val_score is None:
        return False
    return task_of(run).sign * (run.val_score - other.val_score) > 0


class Result(Predictor):
    """The scores of all the runs, and the model of the one with the best validation score.

    Attributes:
        test: The task's main measure, as a `Score`, or None if nothing was tested.
        val: Likewise for validation.
        baseline: What a model must beat on the test.
        scores: Every `Score` by name, such as ``"test_macro_f1"``.
        history: A `Table` of the chosen run's loss and validation score in each epoch.
        runs: A dict for each run, as ``rhgnn train --json`` prints it.
        settings: The `Settings`, with what the data decided.
    """

    def __init__(self, runs: list[Run], best: Run, network: nn.Module, settings: Settings) -> None:
        super().__init__(best, network)
        self._runs, self.scores, main = runs, reports.scores_of(runs), self._task.measures[0]
        self.test, self.val, self.baseline = (
            self.scores.get(f"{part}_{main}") for part in ("test", "val", "baseline")
        )
        self.runs = [reports.result(run) for run in runs]
        decided = {k: best.settings[k] for k in ("self_loops", "standardize", "weight_decay")}
        self.settings = Settings(**vars(settings) | decided)
        # A resumed run may have gained its first validation vertices after some epochs.
        validated = [None] * (len(best.losses) - len(best.val_scores)) + [*best.val_scores]
        epochs = range(1, len(best.losses) + 1)
        self.history = Table({"epoch": epochs, "loss": best.losses, f"val_{main}": validated})

    def table(self) -> Table:
        """A row for each score."""
        titles = reports.titles_of(self._run)
        runs = f", {len(self._runs)} runs" if len(self._runs) > 1 else ""
        names = [titles[key] for key in self.scores]
        return Table({"score": names, self._run.settings["model"] + runs: [*self.scores.values()]})

    def plot(self) -> Any:
        """A figure of every run's loss and validation score, the chosen run in colour."""
        from rhgnn._analysis.plot import pyplot, show_once

        figure, both = pyplot.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
        name = reports.MEASURES[self._task.measures[0]][0]
        for run in self._runs:
            style = {"color": "#0072B2", "zorder": 3} if run is self._run else {"color": "#BBBBBB"}
            for axes, values in zip(both, (run.losses, run.val_scores), strict=True):
                last = len(run.losses)
                axes.plot(range(last - len(values) + 1, last + 1), values, **style)
        for axes, title in zip(both, ("training loss", f"validation {name}"), strict=True):
            axes.axvline(self._run.best_epoch, color="#D55E00", linestyle=":")
            axes.set(xlabel="epoch", ylabel=title)
        both[1].set_visible(bool(self._run.val_scores))
        return show_once(figure)

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()

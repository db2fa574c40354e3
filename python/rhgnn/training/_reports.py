"""A run's results, as text and as JSON."""

import statistics
from collections.abc import Sequence
from typing import Any

from rhgnn.training._errors import option, warn
from rhgnn.training._run import Run
from rhgnn.training._tasks import task_of

# By its key in JSON: a measure's name in text, and its format.
MEASURES = {
    "accuracy": ("accuracy", ".2%"),
    "macro_f1": ("macro-F1", ".2%"),
    "micro_f1": ("micro-F1", ".2%"),
    "rmse": ("RMSE", ".5g"),
    "mae": ("mean absolute error", ".5g"),
    "r2": ("R²", ".4f"),
    "auc": ("AUC", ".4f"),
    "average_precision": ("average precision", ".4f"),
}

# The settings that the data may decide, and what the introduction calls them.
PREPARATIONS = {"self_loops": "self-loops", "standardize": "standardised columns"}


def shown(measure: str, value: float) -> str:
    return format(value, MEASURES[measure][1])


def _named(measure: str, value: float) -> str:
    return f"{MEASURES[measure][0]} {shown(measure, value)}"


def scores(run: Run) -> dict[str, tuple[str, str, Any]]:
    """The title, measure and value of each score, by its key in JSON. The value may be None."""
    task, details = task_of(run), run.test_details
    main, *others = task.measures
    return {
        f"test_{main}": ("test", main, run.test_score),
        **{f"test_{name}": ("test", name, details.get(name)) for name in others},
        f"val_{main}": ("validation", main, run.val_score),
        f"baseline_{main}": (f"baseline ({task.baseline})", main, details.get("baseline")),
    }


def result(run: Run) -> dict[str, Any]:
    return {
        **{name: run.settings[name] for name in ("task", "model", "seed")},
        **{name: bool(run.settings[name]) for name in PREPARATIONS},
        **{key: value for key, (_, _, value) in scores(run).items()},
        "best_epoch": run.best_epoch,
        "epoch_ms": run.epoch_ms,
        "losses": run.losses,
        task_of(run).history: run.val_scores,
        "split": run.sizes,
    }


def headline(run: Run) -> str:
    task, chosen = task_of(run), "the last"
    main, test = task.measures[0], f"no test {task.items}"
    if run.val_score is not None:
        chosen = f"best validation {MEASURES[main][0]}, {shown(main, run.val_score)}"
    if run.test_score is not None:
        test = f"test {_named(main, run.test_score)}"
    return f"{test} at epoch {run.best_epoch} ({chosen}); {run.epoch_ms:.1f} ms an epoch"


def summary(run: Run) -> str:
    if not run.test_details:
        return headline(run)
    _, *tested, _, (title, main, baseline) = scores(run).values()
    others = ", ".join(_named(name, value) for _, name, value in tested if value is not None)
    return f"{headline(run)}\ntest {others}; {title} {_named(main, baseline)}"


class Score(float):
    """The mean of a measure over some runs.

    Attributes:
        values: Each run's score.
        std: Their sample standard deviation, or None for one run.
        measure: Its name, such as ``"accuracy"``.
    """

    def __new__(cls, values: Sequence[float], measure: str) -> "Score":
        return super().__new__(cls, statistics.fmean(values))

    def __init__(self, values: Sequence[float], measure: str) -> None:
        self.values, self.measure = list(values), measure
        self.std = statistics.stdev(values) if len(values) > 1 else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Score, (self.values, self.measure)

    def __repr__(self) -> str:
        parts = [float(self)] if self.std is None else [float(self), self.std]
        return " ± ".join(shown(self.measure, part) for part in parts)


def scores_of(runs: Sequence[Run]) -> dict[str, Score]:
    """By their keys in JSON. A score that no run has is left out."""
    found, each = dict[str, Score](), [scores(run) for run in runs]
    for key, (_, measure, _) in each[0].items():
        if known := [value for own in each if (value := own[key][2]) is not None]:
            found[key] = Score(known, measure)
    return found


def averages(runs: Sequence[Run]) -> dict[str, float | None]:
    """Each score's mean and sample standard deviation, as JSON has them."""
    found, flat = scores_of(runs), dict[str, float | None]()
    for key in scores(runs[0]):
        score = flat[f"{key}_mean"] = found.get(key)
        flat[f"{key}_std"] = None if score is None else score.std
    return flat


def summary_of_all(runs: Sequence[Run]) -> str:
    titles = titles_of(runs[0])
    lines = (f"  {titles[k]} {v}" for k, v in scores_of(runs).items() if v.std is not None)
    return "\n".join([f"over {len(runs)} runs:", *lines])


def titles_of(run: Run) -> dict[str, str]:
    return {key: f"{title} {MEASURES[m][0]}" for key, (title, m, _) in scores(run).items()}


def warn_unless_learned(runs: Sequence[Run]) -> None:
    """Warns if, on average, the runs do not beat the baseline."""
    task, found = task_of(runs[0]), scores_of(runs)
    main = task.measures[0]
    ours, baseline = found.get(f"test_{main}"), found.get(f"baseline_{main}")
    if ours is not None and baseline is not None and task.sign * (ours - baseline) <= 0:
        warn(
            f"the model's test {_named(main, ours)} does not beat the {shown(main, baseline)} of "
            f"the baseline, {task.baseline}. Try more epochs, another model or learning rate, "
            f"{option('standardize', True)}, or other features."
        )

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


def averages(runs: Sequence[Run]) -> dict[str, Any]:
    """Each score's mean and sample standard deviation, over the runs that have it."""
    found = dict[str, float | None]()
    for key in scores(runs[0]):
        known = [value for run in runs if (value := scores(run)[key][2]) is not None]
        found[f"{key}_mean"] = statistics.fmean(known) if known else None
        found[f"{key}_std"] = statistics.stdev(known) if len(known) > 1 else None
    return found


def summary_of_all(runs: Sequence[Run]) -> str:
    found, lines = averages(runs), [f"over {len(runs)} runs:"]
    for key, (title, measure, _) in scores(runs[0]).items():
        mean, deviation = found[f"{key}_mean"], found[f"{key}_std"]
        if deviation is not None:
            lines.append(f"  {title} {_named(measure, mean)} ± {shown(measure, deviation)}")
    return "\n".join(lines)


def warn_unless_learned(runs: Sequence[Run]) -> None:
    """Warns if, on average, the runs do not beat the baseline."""
    task, found = task_of(runs[0]), averages(runs)
    main = task.measures[0]
    ours, baseline = found[f"test_{main}_mean"], found[f"baseline_{main}_mean"]
    if ours is not None and baseline is not None and task.sign * (ours - baseline) <= 0:
        warn(
            f"the model's test {_named(main, ours)} does not beat the {shown(main, baseline)} of "
            f"the baseline, {task.baseline}. Try more epochs, another model or learning rate, "
            f"{option('standardize', True)}, or other features."
        )

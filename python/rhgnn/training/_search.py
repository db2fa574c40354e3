"""Tunes a model's settings with Optuna, on validation scores alone."""

from collections.abc import Mapping
from typing import Any

import torch

from rhgnn._data.errors import extra
from rhgnn.training._errors import UsageError, option
from rhgnn.training._records import Records
from rhgnn.training._settings import DEFAULTS, Settings, checked, is_taken, settled
from rhgnn.training._source import Source
from rhgnn.training._split import VAL, random_split
from rhgnn.training._tasks import task_of
from rhgnn.training._values import shares_of

# A list holds choices, and a tuple the ends of a range.
SPACE: dict[str, Any] = {
    "lr": (0.001, 0.05),
    "weight_decay": [0.0, 1e-5, 1e-4, 5e-4, 5e-3],
    "hidden": [64, 128, 256],
    "layers": [1, 2, 3],
    "dropout": [0.0, 0.2, 0.5, 0.7],
}
_RANDOM_TRIALS = 5
# The others choose what is scored, or only where the run goes.
_TUNABLE = {*DEFAULTS, "epochs", "patience"} - {"task", "model", "split", "negatives", "seed"}


def checked_space(space: Mapping[str, Any] | None, models: list[Any]) -> Mapping[str, Any]:
    for name, values in (space or {}).items():
        is_listed = isinstance(values, list | tuple) and values
        kinds = {type(checked({name: v}).get(name)) for v in (values if is_listed else [None])}
        if not is_listed or (
            isinstance(values, tuple) and (len(values) != 2 or kinds - {int, float})
        ):
            cause = "must be a list of choices, or a (low, high) tuple of numbers"
            raise UsageError(f"space[{name!r}] {cause}")
        if name not in _TUNABLE or not any(is_taken(name, model) for model in models):
            raise UsageError(f"space[{name!r}] is nothing that can be tuned in these models")
    return SPACE if space is None else space


def draws_split(source: Source, given: Mapping[str, Any]) -> bool:
    """Whether each seed has its own split, so that another seed's search has seen its test."""
    settings = settled(given)
    return bool(settings.split) or not source.read_for(settings).masks


def tuned(
    source: Source, given: Mapping[str, Any], records: Records, trials: int,
    space: Mapping[str, Any],
) -> dict[str, Any]:  # fmt: skip
    """The best values for the settings that were not given. The first trial has the defaults.

    The sampler is seeded and the trials are recorded, so a resumed search retraces its steps.
    """
    optuna, settings = extra(option("search"), "compare", "optuna"), settled(given)
    if settings.split and not shares_of(settings.split)[1]:
        raise UsageError(f"{option('search')} needs a {option('split')} with a validation share")
    free = {k: v for k, v in space.items() if k not in given and is_taken(k, settings.model)}
    if space == SPACE and not isinstance(settings.model, str):
        free.pop("hidden", None)  # which a user's own model may not read
    held_out = None if settings.split else _with_validation(source, settings)

    def score(values: Mapping[str, Any]) -> float:
        run = records.run(held_out or source, {**given, **checked(values)}).run
        assert run.val_score is not None
        # The runs that follow will have no validation, and so keep their last epoch.
        return task_of(run).sign * (run.val_scores[-1] if held_out else run.val_score)

    level, scored = optuna.logging.get_verbosity(), [(score({}), dict[str, Any]())]
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        seed = settings.seed % 2**32
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for _ in range(trials - 1):
            trial = study.ask()
            values = {name: _suggested(trial, name, among) for name, among in free.items()}
            try:
                scored.append((score(values), values))
                study.tell(trial, scored[-1][0])
            except ValueError:  # The run diverged, or the model refuses this combination.
                study.tell(trial, state=optuna.trial.TrialState.FAIL)
    finally:
        optuna.logging.set_verbosity(level)
    return checked(max(scored, key=lambda pair: pair[0])[1])


def _suggested(trial: Any, name: str, among: Any) -> Any:
    if isinstance(among, list):
        return trial.suggest_categorical(name, among)
    low, high = sorted(checked({name: end})[name] for end in among)
    suggest = trial.suggest_int if isinstance(low, int) else trial.suggest_float
    return suggest(name, low, high, log=0 < 10 * low <= high)


def _with_validation(source: Source, settings: Settings) -> Source | None:
    """If the data's split has no validation, a quarter of its training vertices stand in."""
    data = source.read_for(settings)
    if data.labels is None or "train" not in data.masks:
        return None
    if "val" in data.masks and data.masks["val"].any():
        return None
    trained = data.masks["train"].bool()
    classes = data.labels if settings.task == "classification" else 0 * data.labels
    parts = random_split(classes.where(trained, -1).numpy(), "75/25/0", settings.seed, source.name)
    val = torch.from_numpy(parts >= VAL)
    return source.with_masks({"train": trained & ~val, "val": val})

"""`rhgnn.compare`."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rhgnn._atomic import FilePath
from rhgnn._data.errors import extra
from rhgnn.training._comparison import Cell, Comparison
from rhgnn.training._errors import UsageError, option, warn
from rhgnn.training._fit import progress_bar
from rhgnn.training._outputs import check_output
from rhgnn.training._placement import device_of
from rhgnn.training._records import Records
from rhgnn.training._search import checked_space, draws_split, tuned
from rhgnn.training._settings import ONE_RUN, checked, is_taken, settled
from rhgnn.training._source import Source, without_reading
from rhgnn.training._values import COUNT
from rhgnn.training._workers import spread

# These shape the whole comparison, and no single run.
_WHOLE = ("runs", "workers", "progress")
_TABLES = ("comparison.md", "comparison.tex", "comparison.csv")


def compare(
    data: Any, models: Any, *, search: int | None = None, space: Mapping[str, Any] | None = None,
    folder: FilePath | None = None, **settings: Any,
) -> Comparison:  # fmt: skip
    """Trains every model on every data set, which is read and planned once.

    A cell that fails gives a warning, and the others go on.

    Args:
        data: A list of what `rhgnn.train` takes, or a dict of them by name.
        models: Likewise. An entry may also be a dict of its own settings, such as
            ``{"model": "edhnn", "hidden": 256}``. Your modules are copied, and stay as they are.
        search: Tunes each cell with so many trials, on validation scores. Where each seed draws its
            own split, each is tuned on its own. If the split has no validation, the trials hold out
            a quarter of the training vertices.
        space: What is tuned: for each setting, a list of choices or a ``(low, high)`` tuple. The
            default is ``lr``, ``weight_decay``, ``hidden``, ``layers`` and ``dropout``. A setting
            that you give is never tuned.
        folder: Gets each finished run and the tables. A later call, such as after a kill, trains
            only the runs that it lacks.
        **settings: As for `rhgnn.train`, such as ``runs`` and ``workers``. One such as ``heads``
            goes to the models that take it.

    Example:
        >>> rhgnn.compare(["cooking200"], ["mlp", "hgnn"], runs=10, folder="runs").to_latex()
    """
    shared = checked(without_reading(settings))
    runs, workers, progress = (shared.pop(name, None) for name in _WHOLE)
    plans, task = _plans(_by_name(models, "models"), shared), shared.get("task", "classification")
    sources = {name: Source(each, settings) for name, each in _by_name(data, "data").items()}
    for source in sources.values():
        source.check_exists()
    if search is not None:
        search = COUNT(search)
        extra(option("search"), "compare", "optuna")
    elif space is not None:
        raise UsageError("space= needs search=, the number of trials")
    space = checked_space(space, [plan["model"] for plan in plans.values()])
    records, count = _records(folder, sources), runs or 1

    cells = {(name, model): Cell() for name in sources for model in plans}
    with progress_bar(len(cells) * count, "run", progress is not False) as bar:
        for name in list(sources):
            source = sources.pop(name)  # so that only one set is in memory
            bar.set_description_str(name)
            _, error = _attempt(source, Source.read, task, True, "memory" in shared)
            todo, searches = list[Any](), list[Any]()
            for model, plan in plans.items():
                (cell := cells[name, model]).error = error
                seeds = [(cell, plan | {"seed": plan.get("seed", 0) + i}) for i in range(count)]
                todo.append(seeds)
                if search and not error:
                    searches += seeds if draws_split(source, plan) else seeds[:1]
            bar.total += len(searches) * (search or 0)
            tasks = ((source, tuned, given, records, search, space) for _, given in searches)
            for (cell, _), found in zip(searches, spread(_attempt, tasks, workers), strict=True):
                cell.tuned.append(found[0] or {})
                cell.error = cell.error or found[1]
                bar.update(search)
            todo = [
                (cell, given | (cell.tuned[i % len(cell.tuned)] if search else {}))
                for seeds in todo for i, (cell, given) in enumerate(seeds) if not cell.error
            ]  # fmt: skip
            jobs = _jobs(todo, is_shared=not workers or workers == 1)
            done = spread(_attempt, ((source, records.runs, *job[1:]) for job in jobs), workers)
            for (cell, _, size), (found, error) in zip(jobs, done, strict=True):
                cell._records += found or []
                cell.error = cell.error or error
                bar.update(size)
    if all(cell.error for cell in cells.values()):
        raise ValueError(next(iter(cells.values())).error)
    comparison = Comparison(cells, task)
    if folder is not None:
        markdown, latex, csv = (Path(folder, file) for file in _TABLES)
        comparison.to_markdown(markdown)
        comparison.to_latex(latex)
        comparison.to_csv(csv)
    for (name, model), cell in cells.items():
        if cell.error:
            warn(f"{model} failed on {name}: {cell.error}")
    return comparison


def _jobs(todo: list[Any], is_shared: bool) -> list[tuple[Cell, dict[str, Any], int]]:
    """Each job's cell, settings and runs. On a GPU, runs that differ only in seed are one job."""
    jobs = list[Any]()
    for cell, given in todo:
        last, first, size = jobs[-1] if jobs else (None, given, 0)
        is_next = last is cell and given == first | {"seed": first["seed"] + size}
        if is_next and is_shared and device_of(settled(given).device).type != "cpu":
            jobs[-1] = cell, first, size + 1
        else:
            jobs.append((cell, given, 1))
    return jobs


def _attempt(
    source: Source, function: Callable[..., Any], *arguments: Any
) -> tuple[Any, str | None]:
    try:
        return function(source, *arguments), None
    except Exception as error:  # A user's own module may raise anything.
        is_refusal = isinstance(error, ValueError) and str(error)
        return None, str(error) if is_refusal else f"{type(error).__name__}: {error}"


def _by_name(given: Any, what: str) -> dict[str, Any]:
    if isinstance(given, Mapping):
        named = {str(name): each for name, each in given.items()}
    else:
        entries = given if isinstance(given, list | tuple) else [given]
        named = {_name_of(each): each for each in entries}
        if len(named) < len(entries):
            raise UsageError(f"two of the {what} have one name. Name them, in a dict.")
    if not named:
        raise UsageError(f"there are no {what} to compare")
    return named


def _name_of(given: Any) -> str:
    if isinstance(given, Mapping):
        return _name_of(given.get("model", "hgnn"))
    if isinstance(given, str | os.PathLike):
        return Path(given).stem
    return str(getattr(given, "__name__", None) or getattr(given, "name", type(given).__name__))


def _plans(models: dict[str, Any], shared: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each model's settings. Mistakes in them are found before anything is trained."""
    plans = dict[str, dict[str, Any]]()
    for name, entry in models.items():
        own = checked({"model": name, **entry} if isinstance(entry, Mapping) else {"model": entry})
        for key in (own.keys() & {"task", *_WHOLE}) | ((own.keys() | shared.keys()) & {*ONE_RUN}):
            place = "a comparison" if key in ONE_RUN else "one model of a comparison"
            raise UsageError(f"{option(key)} does not apply to {place}")
        plans[name] = {k: v for k, v in shared.items() if is_taken(k, own["model"])} | own
        device_of(settled(plans[name]).device)
    for key in shared.keys() - {key for plan in plans.values() for key in plan}:
        raise UsageError(f"{option(key)} applies to none of these models")
    return plans


def _records(folder: FilePath | None, sources: dict[str, Source]) -> Records:
    if folder is None:
        return Records(None)
    (finished := Path(folder, "finished")).mkdir(parents=True, exist_ok=True)
    for name in _TABLES:
        inputs = (file for source in sources.values() for file in source.files)
        check_output("the table", Path(folder, name), inputs)
    return Records(finished)

"""What `rhgnn.compare` returns."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rhgnn._atomic import FilePath, output
from rhgnn.training._records import Record
from rhgnn.training._reports import MEASURES, Score, result, scores_of
from rhgnn.training._tables import Table
from rhgnn.training._tasks import TASKS


@dataclass
class Cell:
    """One model on one data set.

    Attributes:
        tuned: The settings that a search chose, for each seed, or just once for a fixed split.
        error: Why it failed. It then has no scores, as its other runs would flatter it.
    """

    tuned: list[dict[str, Any]] = field(default_factory=list)
    error: str | None = None
    _records: list[Record] = field(default_factory=list, repr=False)

    @property
    def scores(self) -> dict[str, Score]:
        """As `Result.scores`."""
        return {} if self.error else scores_of([record.run for record in self._records])

    @property
    def runs(self) -> list[dict[str, Any]]:
        """As `Result.runs`."""
        return [result(record.run) for record in self._records]

    @property
    def seconds(self) -> float | None:
        """The median time of a run, with its evaluations."""
        return None if self.error else statistics.median(each.seconds for each in self._records)


class Comparison:
    """Displays as a table. ``comparison["cooking200", "hgnn"]`` is that cell's test `Score`.

    Attributes:
        cells: A `Cell` for each pair of a data set's name and a model's.
    """

    def __init__(self, cells: dict[tuple[str, str], Cell], task: str) -> None:
        self.cells, self._task = cells, TASKS[task]

    def __getitem__(self, key: tuple[str, str]) -> Score | None:
        return self.cells[key].scores.get(f"test_{self._task.measures[0]}")

    def table(self, measure: str | None = None, time: bool = True) -> Table:
        """A row for each model and one for the baseline, with test scores and a run's seconds."""
        main, measure = self._task.measures[0], measure or self._task.measures[0]
        if measure not in self._task.measures:
            raise ValueError(f"the measures are {', '.join(self._task.measures)}, not {measure!r}")
        sets, models = (list(dict.fromkeys(names)) for names in zip(*self.cells, strict=True))
        baseline = [self._task.baseline] * (measure == main)
        table = Table({f"test {MEASURES[measure][0]}": [*models, *baseline]})
        for name in sets:
            cells = [self.cells[name, model] for model in models]
            scores = ["failed" if c.error else c.scores.get(f"test_{measure}") for c in cells]
            scores += [_baseline(cells, f"baseline_{main}") for _ in baseline]
            columns: dict[str, Any] = {name: scores}
            if time:
                times = [c.seconds and f"{c.seconds:.2f} s" for c in cells]
                columns[f"{name}, time"] = [*times, *[None] * len(baseline)]
            for title, column in columns.items():
                while title in table:  # A set may have the name of another column.
                    title += " "
                table[title] = column
        return table

    def to_markdown(self, path: FilePath | None = None, **choices: Any) -> str:
        """Returns ``table(**choices)`` as Markdown, and writes it to any path."""
        return _written(self.table(**choices).to_markdown(), path)

    def to_latex(self, path: FilePath | None = None, **choices: Any) -> str:
        """Likewise, as a ``tabular`` with the rules of the booktabs package."""
        return _written(self.table(**choices).to_latex(), path)

    def to_csv(self, path: FilePath) -> None:
        """Writes a row for each cell, with every score's mean and deviation as plain numbers."""
        cells = list(self.cells.values())
        scores, table = [cell.scores for cell in cells], Table()
        table["data"], table["model"] = zip(*self.cells, strict=True)
        table["runs"] = [0 if cell.error else len(cell.runs) for cell in cells]
        for key in dict.fromkeys(key for each in scores for key in each):
            table[f"{key}_mean"] = [float(each[key]) if key in each else None for each in scores]
            table[f"{key}_std"] = [each[key].std if key in each else None for each in scores]
        table["seconds"] = [cell.seconds for cell in cells]
        table["tuned"] = [json.dumps(cell.tuned) if cell.tuned else None for cell in cells]
        table["error"] = [cell.error for cell in cells]
        table.to_csv(path)

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def _baseline(cells: Sequence[Cell], key: str) -> Score | str | None:
    found = [cell.scores[key] for cell in cells if key in cell.scores]
    if any(score.values != found[0].values for score in found):
        return "differs by split"
    return found[0] if found else None


def _written(text: str, path: FilePath | None) -> str:
    if path is not None:
        with output(path) as file:
            file.write(f"{text}\n".encode())
    return text

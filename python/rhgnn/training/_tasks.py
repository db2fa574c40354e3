"""A class for each task: its targets, its loss, its measures, and what `predict` writes."""

import math
import re
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rhgnn import Dataset
from rhgnn.tasks import _targets
from rhgnn.tasks._metrics import class_counts, f1_of_counts
from rhgnn.training._errors import option, warn
from rhgnn.training._run import Run


class Task:
    """``rows`` are the model's output for some vertices, and ``targets`` the truth about them."""

    measures: tuple[str, ...]  # The first chooses the best epoch, and the others are only tested.
    history: str  # the key of the validation scores
    baseline: str  # what a model must beat
    outputs: str  # describes the model's output, given its number of columns
    items = "vertices"
    sign = 1  # -1 if a lower score is better
    keyword = "labels"  # says how the labels are written

    def __init__(self, run: Run) -> None:
        self.run = run

    @staticmethod
    def targets_of(data: Dataset, separator: str | None, decimal: str) -> tuple[Tensor, list[str]]:
        """What the loss takes, and the names of the model's output columns."""
        raise NotImplementedError

    def total(self, counts: Tensor) -> Tensor:
        """Adds up the counts of all the processes that train."""
        return counts.cpu()

    def mean(self, values: Tensor) -> float:
        """The mean of the values of all the processes that train."""
        total, count = self.total(_sum_and_count(values)).tolist()
        return total / count

    def start(self, trained: Tensor) -> None:
        """Adapts a new run to its training targets."""

    def loss(self, rows: Tensor, targets: Tensor) -> Tensor:
        raise NotImplementedError

    def tally(self, rows: Tensor, targets: Tensor) -> Tensor:
        """The two sums that decide the score. The host does not wait for them."""
        raise NotImplementedError

    def score_of(self, tally: list[float]) -> float:
        return tally[0] / (tally[1] or 1)

    def score(self, rows: Tensor, targets: Tensor) -> float:
        return self.score_of(self.total(self.tally(rows, targets)).tolist())

    def details(self, rows: Tensor, targets: Tensor, trained: Tensor) -> dict[str, float]:
        """A Run's ``test_details``. The baseline is a constant guess."""
        raise NotImplementedError

    def values(self, rows: Tensor) -> Tensor:
        """What the rows stand for: probabilities, or numbers in the labels' unit."""
        return rows

    def columns(self, rows: Tensor, top: int) -> dict[str, Any]:
        """The table of predictions, with the ``top`` likeliest classes of each vertex."""
        raise NotImplementedError

    def _ranked(self, probabilities: Tensor, top: int, title: str) -> dict[str, Any]:
        names, columns = list(map(as_cell, self.run.class_names)), dict[str, Any]()
        values, classes = probabilities.sort(dim=1, descending=True, stable=True)
        for rank in range(min(top, len(names))):
            suffix = f"_{rank + 1}" if rank else ""
            columns[title + suffix] = [names[c] for c in classes[:, rank].tolist()]
            columns["probability" + suffix] = values[:, rank].numpy()
        return columns


def _sum_and_count(values: Tensor) -> Tensor:
    total = values.sum(dtype=torch.float64)
    return torch.stack([total, torch.full_like(total, values.numel())])


def as_cell(label: str) -> str | float:
    """A negative number as a number, since text that starts with a minus gets an apostrophe."""
    if re.fullmatch(r"-[1-9][0-9]{0,17}", label):
        return int(label)
    return float(label) if re.fullmatch(r"-[0-9]+\.[0-9]+", label) else label


class Classification(Task):
    measures, history = ("accuracy", "macro_f1"), "val_accuracies"
    baseline, outputs = "the majority class", "{} classes"

    @staticmethod
    def targets_of(data: Dataset, separator: str | None, decimal: str) -> tuple[Tensor, list[str]]:
        return _targets.distinct_labels(data)[::-1]

    def loss(self, rows: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(rows, targets)

    def tally(self, rows: Tensor, targets: Tensor) -> Tensor:
        return _sum_and_count(rows.argmax(1) == targets)

    def details(self, rows: Tensor, targets: Tensor, trained: Tensor) -> dict[str, float]:
        counts = self.total(class_counts(rows.argmax(1), targets, rows.shape[1]))
        baseline = int(counts[2].max()) / int(counts[2].sum())
        return {"macro_f1": f1_of_counts(counts), "baseline": baseline}

    def values(self, rows: Tensor) -> Tensor:
        return rows.softmax(1)

    def columns(self, rows: Tensor, top: int) -> dict[str, Any]:
        return self._ranked(self.values(rows), top, "class")


class Multilabel(Task):
    measures, history = ("micro_f1", "macro_f1"), "val_micro_f1s"
    baseline, outputs, keyword = "the commonest labels", "{} labels", "label_separator"

    @staticmethod
    def targets_of(data: Dataset, separator: str | None, decimal: str) -> tuple[Tensor, list[str]]:
        return _targets.label_sets(data, separator)

    def loss(self, rows: Tensor, targets: Tensor) -> Tensor:
        # Summed over the labels: a mean would shrink with their number, against the weight decay.
        return functional.binary_cross_entropy_with_logits(rows, targets) * rows.shape[1]

    def tally(self, rows: Tensor, targets: Tensor) -> Tensor:
        hits, predicted, actual = self._counts(rows, targets).sum(1)
        return torch.stack([2 * hits, predicted + actual])

    def _counts(self, rows: Tensor, targets: Tensor) -> Tensor:
        """As ``class_counts`` has them, for each label."""
        predicted, actual = rows > 0, targets > 0
        return torch.stack([predicted & actual, predicted, actual]).sum(1)

    def details(self, rows: Tensor, targets: Tensor, trained: Tensor) -> dict[str, float]:
        counts, labels = self.total(trained.sum(0)).sort(descending=True, stable=True)
        guesses = self.total(torch.tensor(len(trained))) * torch.arange(1, len(counts) + 1)
        # As many of the commonest labels as give the best micro-F1 in training.
        constant = torch.zeros_like(targets)
        constant[:, labels[: int((counts.cumsum(0) / (guesses + counts.sum())).argmax()) + 1]] = 1
        macro = f1_of_counts(self.total(self._counts(rows, targets)))
        return {"macro_f1": macro, "baseline": self.score(constant, targets)}

    def values(self, rows: Tensor) -> Tensor:
        return rows.sigmoid()

    def columns(self, rows: Tensor, top: int) -> dict[str, Any]:
        ranked = self._ranked(self.values(rows), top, "label") if top > 1 else {}
        names = np.array(self.run.class_names, object)
        return {"labels": ["|".join(names[row]) for row in (rows > 0).numpy()], **ranked}


class Regression(Task):
    measures, history, sign = ("rmse", "mae", "r2"), "val_rmses", -1
    baseline, outputs, keyword = "the training mean", "a number to predict", "decimal"

    @staticmethod
    def targets_of(data: Dataset, separator: str | None, decimal: str) -> tuple[Tensor, list[str]]:
        return _targets.numeric_labels(data, decimal), ["value"]

    def start(self, trained: Tensor) -> None:
        self.run.offset, variance = self._moments(trained)
        self.run.scale = math.sqrt(variance) or 1.0

    def _moments(self, values: Tensor) -> tuple[float, float]:
        """The mean and the variance. A second pass makes that exactly 0 for equal values."""
        mean = self.mean(values := values.double())
        mean += self.mean(values - mean)
        return mean, self.mean((values - mean).square())

    def values(self, rows: Tensor) -> Tensor:
        return self.run.offset + self.run.scale * rows[:, 0].double()

    def loss(self, rows: Tensor, targets: Tensor) -> Tensor:
        standard = (targets - self.run.offset) / self.run.scale
        return functional.mse_loss(rows[:, 0], standard.to(rows.dtype))

    def tally(self, rows: Tensor, targets: Tensor) -> Tensor:
        return _sum_and_count((self.values(rows) - targets).square())

    def score_of(self, tally: list[float]) -> float:
        return math.sqrt(super().score_of(tally))

    def details(self, rows: Tensor, targets: Tensor, trained: Tensor) -> dict[str, float]:
        errors = self.values(rows) - targets
        details = {
            "mae": self.mean(errors.abs()),
            "baseline": math.sqrt(self.mean((self.mean(trained) - targets).square())),
        }
        if variance := self._moments(targets)[1]:
            details["r2"] = 1 - self.mean(errors.square()) / variance
        return details

    def columns(self, rows: Tensor, top: int) -> dict[str, Any]:
        return {"value": self.values(rows).numpy()}


class Hyperedge(Task):
    """Its learner draws its own targets, and so has its loss and its measures."""

    measures, history = ("auc", "average_precision"), "val_aucs"
    baseline, outputs, items = "a count of degrees", "hyperedges to predict", "hyperedges"


TASKS = {k.__name__.lower(): k for k in (Classification, Multilabel, Regression, Hyperedge)}


def task_of(run: Run) -> Task:
    return TASKS[run.settings["task"]](run)


def warn_about_labels(names: list[str], labelled: int) -> None:
    """Warns if the classes look like quantities, or like lists of labels."""
    numbers = [_targets.number_in(name.replace(",", ".")) for name in names]
    numbers = [number for number in numbers if math.isfinite(number)]
    if 2 * len(numbers) > len(names):
        has_gaps = max(numbers) - min(numbers) >= 2 * len(numbers)
        are_many = (len(names) >= 20 and 4 * len(names) > labelled) or (
            len(names) >= 50 and has_gaps
        )
        if are_many or not all(number.is_integer() for number in numbers):
            _warn(names, names[len(names) // 2], "quantities", "regression")
        return
    for mark in _targets.separators_in(names):
        lists = [name for name in names if mark in name]
        items = {item for name in lists for item in _targets.items_in(name, mark)}
        # Unlike the parts of "Paris, France", a list's items also stand alone, or make many lists.
        if len(items) < len(lists) or not items.isdisjoint(names):
            return _warn(names, lists[0], "lists", "multilabel")


def _warn(names: list[str], example: str, kind: str, task: str) -> None:
    warn(
        f"each of {len(names):,} distinct labels, such as {example!r}, is taken as a class. "
        f"If they are {kind}, pass {option('task', task)}."
    )

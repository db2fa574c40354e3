"""Where the data comes from. It is read once the task and any checkpoint are known."""

import copy
import os
import uuid
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from rhgnn import Hypergraph, datasets
from rhgnn._data import Dataset, read
from rhgnn._data.options import Options
from rhgnn._data.reading import KEYWORDS, SETTINGS
from rhgnn.training._errors import UsageError, option
from rhgnn.training._foreign import dataset_of, merged
from rhgnn.training._outputs import MANIFEST
from rhgnn.training._run import Run
from rhgnn.training._settings import Settings

# The keywords of `rhgnn.read` that are not decided by the task.
READING = [name for name in KEYWORDS if name not in ("directed", "mmap", "raw_labels")]
JOINS = ("features", "labels")


def without_reading(keywords: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if name not in (*JOINS, *READING)}


class Source:
    """A file with its keywords for `rhgnn.read`, a data set's name, or data that is in memory."""

    def __init__(self, given: Any, keywords: Mapping[str, Any]) -> None:
        self._given, self._read = given, dict[Any, Dataset]()
        self.keywords = {k: v for k in (*JOINS, *READING) if (v := keywords.get(k)) is not None}
        self.path = Path(given) if isinstance(given, str | os.PathLike) else None
        self.name = str(self.path or "the data")
        # A folder of that name may hold the set's results, or dhg's copy of it.
        is_taken = os.path.isfile(self.name) or os.path.exists(Path(self.name, MANIFEST))
        self._is_named = self.name in datasets.NAMES and not is_taken
        self.path = None if self._is_named else self.path
        # Workers know a source again by its token. A comparison hashes the data once.
        self.token, self.digest = uuid.uuid4().hex, ""
        # What the runs on this data share: the hypergraph for each setting of self_loops.
        self.hypergraphs = dict[bool | None, Hypergraph]()
        for name in () if self.path else self.keywords.keys() - {"decimal", "keep_leaks", "merge"}:
            raise UsageError(f"{option(name)} is for reading a file, and {self.name} is not one")

    @property
    def files(self) -> list[Path | None]:
        return [self.path, *(Path(self.keywords[name]) for name in JOINS if name in self.keywords)]

    def check_exists(self) -> None:
        if self.path is not None and not os.path.lexists(self.path):
            known = f". The data sets are {', '.join(datasets.NAMES)}."
            is_word = self.name == self.path.stem
            raise ValueError(
                f"{self.name}: cannot be read: No such file or directory{known * is_word}"
            )

    def with_masks(self, masks: dict[str, Tensor]) -> "Source":
        """A copy with another split of the data that has been read."""
        other = copy.copy(self)
        other._read = {key: replace(data, masks=masks) for key, data in self._read.items()}
        other.token, other.digest = uuid.uuid4().hex, ""
        return other

    def name_of(self, join: str) -> str:
        """The file that the features or the labels come from."""
        return str(self.keywords.get(join, self.name))

    @property
    def recorded(self) -> dict[str, Any]:
        """A Run's ``reading``."""
        return {name: self.keywords.get(name) for name in SETTINGS}

    def follow(self, run: Run) -> None:
        """Makes the run's way of reading the default. A keyword may still describe a new file."""
        self.keywords = {k: v for k, v in run.reading.items() if v is not None} | self.keywords

    def read(self, task: str | None = None, labelled: bool = True, mmap: bool = False) -> Dataset:
        """``labelled`` says that labels are used. With ``mmap``, features may stay on disk."""
        raw = labelled and task in ("multilabel", "regression")
        mmap = mmap and str(self.keywords.get("features")).lower().endswith(".npy")
        if (raw, mmap) not in self._read:
            with warnings.catch_warnings():
                if task not in (None, "classification"):
                    warnings.filterwarnings("ignore", ".*each distinct label is a class")
                if self.path is not None:
                    data = self._read_file(raw, mmap)
                else:
                    data = dataset_of(
                        datasets.load(self.name) if self._is_named else self._given, raw
                    )
                    data = merged(data) if self.keywords.get("merge") else data
            self._read[raw, mmap] = data
        return self._read[raw, mmap]

    def read_for(self, settings: Settings) -> Dataset:
        return self.read(settings.task, mmap=settings.memory is not None)

    def _read_file(self, raw: bool, mmap: bool) -> Dataset:
        try:
            Options(KEYWORDS, **{k: v for k, v in self.keywords.items() if k not in JOINS})
        except ValueError as error:
            name, _, rest = str(error).partition(" ")
            raise UsageError(f"{option(name) if name in READING else name} {rest}") from error
        try:
            return read(self.name, mmap=mmap, raw_labels=raw, **self.keywords)
        except OSError as error:
            self.check_exists()
            cause = error.strerror or error
            raise ValueError(f"{error.filename or self.name}: cannot be read: {cause}") from error

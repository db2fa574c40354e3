"""Where the data comes from. It is read once the task and any checkpoint are known."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rhgnn import Hypergraph
from rhgnn._data import Dataset, read
from rhgnn._data.options import Options
from rhgnn._data.reading import KEYWORDS, SETTINGS
from rhgnn.training._errors import UsageError, option
from rhgnn.training._foreign import dataset_of
from rhgnn.training._run import Run

# The keywords of `rhgnn.read` that are not decided by the task.
READING = [name for name in KEYWORDS if name not in ("directed", "mmap", "raw_labels")]
JOINS = ("features", "labels")


class Source:
    """A file with its keywords for `rhgnn.read`, or data that is in memory. None is no keyword."""

    def __init__(self, given: Any, keywords: Mapping[str, Any]) -> None:
        self._given, self._read = given, dict[Any, Dataset]()
        self.keywords = {k: v for k in (*JOINS, *READING) if (v := keywords.get(k)) is not None}
        self.path = Path(given) if isinstance(given, str | os.PathLike) else None
        self.name = str(self.path or "the data")
        # What the runs on this data share: the hypergraph for each setting of self_loops.
        self.hypergraphs = dict[bool | None, Hypergraph]()
        for name in () if self.path else self.keywords.keys() - {"decimal", "keep_leaks"}:
            raise UsageError(f"{name}= is for reading a file, but the data is already in memory")

    @property
    def files(self) -> list[Path | None]:
        return [self.path, *(Path(self.keywords[name]) for name in JOINS if name in self.keywords)]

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
        if (raw, mmap) not in self._read:
            with warnings.catch_warnings():
                if task not in (None, "classification"):
                    warnings.filterwarnings("ignore", ".*each distinct label is a class")
                is_file = self.path is not None
                data = self._read_file(raw, mmap) if is_file else dataset_of(self._given, raw)
            self._read[raw, mmap] = data
        return self._read[raw, mmap]

    def _read_file(self, raw: bool, mmap: bool) -> Dataset:
        mmap = mmap and str(self.keywords.get("features")).lower().endswith(".npy")
        try:
            Options(KEYWORDS, **{k: v for k, v in self.keywords.items() if k not in JOINS})
        except ValueError as error:
            name, _, rest = str(error).partition(" ")
            raise UsageError(f"{option(name) if name in READING else name} {rest}") from error
        try:
            return read(self.name, mmap=mmap, raw_labels=raw, **self.keywords)
        except OSError as error:
            cause = error.strerror or error
            raise ValueError(f"{error.filename or self.name}: cannot be read: {cause}") from error

"""Writes columns as a table."""

from collections.abc import Iterator, Mapping
from typing import Any, TextIO

import numpy as np
import torch

from .._atomic import output
from . import names, parquet
from .errors import FileError, FilePath
from .source import suffix_of

_CELLS = 1 << 17  # written at a time


def write_table(target: FilePath | TextIO, columns: Mapping[str, Any]) -> None:
    """Writes TSV or Parquet if the suffix says so, and otherwise CSV. A file is atomic.

    In text, a string that a spreadsheet would run as a formula gets an apostrophe before it,
    which our readers take off again.
    """
    arrays = {
        name: values.numpy(force=True) if isinstance(values, torch.Tensor) else values
        for name, values in columns.items()
    }
    if len({len(values) for values in arrays.values()}) != 1:
        raise ValueError("a table needs columns, all of one length")
    if not isinstance(target, str) and hasattr(target, "write"):
        target.writelines(_chunks(arrays, ","))  # type: ignore[union-attr]
        return
    suffix = suffix_of(target)
    if suffix in (".xlsx", ".xls", ".ods", ".json", ".npy", ".npz"):
        raise FileError(target, "a table can be written as .csv, .tsv or .parquet")
    if suffix in (".parquet", ".pq"):
        parquet.write(target, arrays)
        return
    with output(target) as file:
        for chunk in _chunks(arrays, separator_of(target)):
            file.write(chunk.encode())


def separator_of(path: FilePath) -> str:
    return "\t" if suffix_of(path) in (".tsv", ".tab") else ","


def _chunks(columns: Mapping[str, Any], separator: str) -> Iterator[str]:
    yield separator.join(map(names.cell, columns)) + "\n"
    step = max(_CELLS // len(columns), 1)
    for at in range(0, len(next(iter(columns.values()))), step):
        parts = [_texts(values[at : at + step]) for values in columns.values()]
        yield "\n".join(map(separator.join, zip(*parts, strict=True))) + "\n"


def _texts(values: Any) -> list[str]:
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return list(values.astype(str).tolist())  # the shortest digits that give a float32 back
    return list(map(str if isinstance(values, range) else names.cell, values))

"""Columns under a header, from text or from Parquet."""

import abc
from collections.abc import Sequence

import numpy as np

from . import headers
from .cells import Cells, Index, Sheet
from .errors import FileError, FilePath, counted, option, quote, warn
from .options import Column


class Table(abc.ABC):
    """A column without a header has "" as one."""

    def __init__(self, path: FilePath, header: list[str], size: int) -> None:
        self.path, self.header, self.size = path, header, size

    @abc.abstractmethod
    def column(self, column: int) -> Cells: ...

    def typed(self, column: int) -> Index | None:
        """The column as numbers, with NaN for none, if the file stores it so."""
        return None

    def lists(self, column: int) -> tuple[Index, Cells] | None:
        """The row of each member, and the members, if the file stores lists in the column."""
        return None

    @abc.abstractmethod
    def place(self, cause: str, row: int) -> tuple[str, int | None]:
        """A message about a row, and its line."""

    def error(self, cause: str, row: int | None = None) -> FileError:
        return FileError(self.path, *((cause, None) if row is None else self.place(cause, row)))

    def warn(self, cause: str, row: int | None = None) -> None:
        warn(self.path, *((cause, None) if row is None else self.place(cause, row)))

    def find(self, wanted: Column, name: str) -> int:
        return headers.find(self.path, self.header, wanted, name)

    def title(self, column: int) -> str:
        return f"column {quote(self.header[column] or column + 1)}"

    def others(self, taken: Sequence[int | None]) -> list[int]:
        """The remaining columns that have a header or a value."""
        rest = [c for c in range(len(self.header)) if c not in taken]
        return [c for c in rest if self.header[c] or self.column(c).filled().any()]


class TextTable(Table):
    def __init__(self, body: Sheet, header: list[str] | None) -> None:
        self._body = body
        if header is None:
            header = [""] * int(body.widths().max(initial=0))
        elif (row := _overflow(body, len(header))) is not None:
            raise body.error(
                f"has {counted(len(body.row(row)), 'cell')}, but the header has {len(header)}. "
                f"Put quotation marks around a value that holds the separator, or see "
                f"{option('separator')}",
                row,
            )
        # Each column costs as much as the longest, so a few long rows must not set the width.
        if header.count("") * len(body) > 16 * (body.starts[-1] - body.starts[0]) + 2**20:
            raise FileError(body.path, f"has {len(header):,} columns, but most rows have far fewer")
        super().__init__(body.path, [text.strip() for text in header], len(body))

    def column(self, column: int) -> Cells:
        return self._body.column(column)

    def place(self, cause: str, row: int) -> tuple[str, int | None]:
        return cause, self._body.line(row)


def _overflow(body: Sheet, width: int) -> int | None:
    """The first row that has a value beyond so many columns."""
    rows = np.flatnonzero(body.widths() > width)
    rows = rows[body.bounds[body.starts[rows + 1]] > body.bounds[body.starts[rows] + width]]
    return int(rows[0]) if len(rows) else None

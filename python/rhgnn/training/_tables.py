"""Tables of results and predictions, as files and as text."""

import html
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TextIO

import numpy as np

from rhgnn._atomic import FilePath, output
from rhgnn._data import FileError, names, parquet
from rhgnn._data.source import separator_of, suffix_of

_CELLS = 1 << 17  # written at a time
_SHOWN_ROWS = 40
_LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}",
    "±": r"$\pm$", "²": "$^2$", **{mark: f"\\{mark}" for mark in "&%$#_{}"},
}  # fmt: skip


class Table(dict[str, Any]):
    """Columns by name, which display as a table. ``pandas.DataFrame(table)`` converts it."""

    def to_csv(self, path: FilePath) -> None:
        """Writes CSV, or TSV or Parquet if the suffix says so."""
        write_table(path, self)

    def to_markdown(self) -> str:
        return self._aligned(self._rows(lambda text: re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", text)))

    def to_latex(self) -> str:
        """A ``tabular``, with the rules of the booktabs package."""
        rows = self._rows(lambda text: text.translate(str.maketrans(_LATEX)))
        head, *body = (" & ".join(row) + r" \\" for row in rows)
        begin = rf"\begin{{tabular}}{{l{'r' * (len(self) - 1)}}}"
        return "\n".join(
            [begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
        )

    def _rows(self, escape: Callable[[str], str], most: int | None = None) -> list[list[str]]:
        columns = [[name, *values[:most]] for name, values in self.items()]
        if most and any(len(values) > most for values in self.values()):
            columns = [[*column, "..."] for column in columns]
        texts = (
            [" ".join(str("" if c is None else c).split()) for c in cells] for cells in columns
        )
        return [[escape(_printable(text)) for text in row] for row in zip(*texts, strict=True)]

    @staticmethod
    def _aligned(rows: list[list[str]]) -> str:
        widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
        rows = [rows[0], ["-" * width for width in widths], *rows[1:]] if rows else []
        return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)

    def __repr__(self) -> str:
        return self._aligned(self._rows(str, _SHOWN_ROWS))

    def _repr_html_(self) -> str:
        rows = self._rows(html.escape, _SHOWN_ROWS)
        cells = (
            "".join(f"<{t}>{c}</{t}>" for c in row)
            for row, t in zip(rows, ["th"] + ["td"] * len(rows), strict=False)
        )
        body = "".join(f"<tr>{row}</tr>" for row in cells)
        # Jupyter would otherwise typeset whatever stands between two dollar signs.
        return f'<table class="tex2jax_ignore mathjax_ignore">{body}</table>'


def _printable(text: str) -> str:
    """Control codes would act on a terminal, and stop LaTeX."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda c: ascii(c[0])[1:-1], text)


def write_table(target: FilePath | TextIO, columns: Mapping[str, Any]) -> None:
    """Writes TSV or Parquet if the suffix says so, and otherwise CSV. A file is atomic.

    In text, a string that a spreadsheet would run as a formula gets an apostrophe before it,
    which our readers take off again.
    """
    if len({len(values) for values in columns.values()}) != 1:
        raise ValueError("a table needs columns, all of one length")
    if not isinstance(target, str | os.PathLike):
        target.writelines(_chunks(columns, ","))
    elif suffix_of(target) in (".xlsx", ".xls", ".ods", ".json", ".npy", ".npz"):
        raise FileError(target, "a table can be written as .csv, .tsv or .parquet")
    elif suffix_of(target) in (".parquet", ".pq"):
        parquet.write(target, columns)
    else:
        with output(target) as file:
            file.writelines(map(str.encode, _chunks(columns, separator_of(target))))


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

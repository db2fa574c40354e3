"""The flags that say how to read a file, which every command takes."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rhgnn._cli.errors import UsageError, UserError

if TYPE_CHECKING:
    from rhgnn._data import Dataset

FORMATS = ("npz", "hif", "hgr", "mtx", "lines", "nverts", "table", "parquet")

_COLUMN = {"metavar": "COLUMN"}
_MARK = {"metavar": "MARK"}
# By the keyword of `rhgnn.read` that each sets.
_FLAGS: dict[str, tuple[str, dict[str, Any]]] = {
    "format": ("lines is a hyperedge a row, and table an incidence a row", {"choices": FORMATS}),
    "edge_column": ("the column that names the hyperedges", _COLUMN),
    "vertex_column": ("the column that names the vertices", _COLUMN),
    "weight_column": ("the column of hyperedge weights", _COLUMN),
    "member_separator": ("what separates the vertices, if one cell lists several", _MARK),
    "header": (
        "whether the first row names the columns",
        {"action": argparse.BooleanOptionalAction},
    ),
    "skip_rows": ("lines to pass over at the top", {"type": int, "metavar": "N"}),
    "id_base": ("the id of the first vertex", {"type": int, "choices": (0, 1)}),
    "as_names": ("take ids as names even if they are numbers", {"action": "store_true"}),
    "separator": ("what separates cells: a punctuation mark, tab or space", _MARK),
    "decimal": ("the decimal mark: a point or a comma", _MARK),
    "encoding": ("the encoding of text that is not Unicode, such as gbk", {"metavar": "NAME"}),
    "name_column": ("the column of vertex names in tables of features and labels", _COLUMN),
    "label_column": ("the column of labels, or the attribute of HIF's nodes", _COLUMN),
    "split_column": ("the column or attribute that says train, val or test", _COLUMN),
    "feature_columns": (
        "the columns to use as features (default: all that hold numbers)",
        {"type": lambda text: text.split(","), "metavar": "A,B,..."},
    ),
}


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "reading files",
        "Needed only where a file leaves doubt. A COLUMN is a header, or a number from 1.",
    )
    group.add_argument(
        "--no-merge", dest="merge", action="store_false", help="keep equal hyperedges apart"
    )
    for name, (text, settings) in _FLAGS.items():
        group.add_argument(f"--{name.replace('_', '-')}", help=text, **settings)


def read_file(
    path: Path, options: argparse.Namespace, *, features: Path | None = None,
    labels: Path | None = None, mmap: bool = False,
) -> "Dataset":  # fmt: skip
    from rhgnn._data import FileError, read
    from rhgnn._data.options import Options

    keywords = {name: getattr(options, name) for name in ("merge", *_FLAGS)}
    try:
        Options(**keywords)
    except ValueError as error:
        name, _, rest = str(error).partition(" ")
        flag = f"--{name.replace('_', '-')}" if name in keywords else name
        raise UsageError(f"{flag} {rest}") from error
    try:
        return read(path, features=features, labels=labels, mmap=mmap, **keywords)
    except FileError as error:
        raise UserError(str(error)) from error
    except OSError as error:
        cause = error.strerror or error
        raise UserError(f"{error.filename or path}: cannot be read: {cause}") from error

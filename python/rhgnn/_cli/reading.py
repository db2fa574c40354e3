"""The flags that say how to read a file, which every command takes."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rhgnn._cli.flags import flag_of
from rhgnn._data import read
from rhgnn._data.formats import FORMATS
from rhgnn._data.options import Column
from rhgnn.training._source import JOINS, READING, Source


def _column(text: str) -> Column:
    return int(text) if text.isdecimal() else text


def _columns(text: str) -> list[Column]:
    """A header may have a comma in it, so only the reader splits a list of words."""
    parts = [_column(part) for part in text.split(",")]
    return parts if any(isinstance(part, int) for part in parts) else [text]


_COLUMNS = {"type": _columns, "action": "extend", "metavar": "A,B,..."}
# How a keyword of `rhgnn.read` is parsed: by its name, or else by its type.
_PARSING: dict[Any, dict[str, Any]] = {
    "merge": {"action": argparse.BooleanOptionalAction},
    "format": {"choices": [format.name for format in FORMATS]},
    "id_base": {"type": int, "choices": (0, 1)},
    "negative_labels": {"choices": ("class", "unknown")},
    bool: {"action": "store_true"},
    bool | None: {"action": argparse.BooleanOptionalAction},
    int | None: {"type": int, "metavar": "N"},
    str | None: {},
    Column | None: {"type": _column, "metavar": "COLUMN"},
    Sequence[Column] | None: _COLUMNS,
    Column | Sequence[Column] | None: _COLUMNS,
}


def add_options(parser: argparse.ArgumentParser, joins: bool = True) -> None:
    """With ``joins``, the command takes files of features and labels too."""
    if joins:
        for name, array in (("features", "matrix"), ("labels", "vector")):
            text = f"a table of vertex names and {name}, or an .npy {array}"
            parser.add_argument(flag_of(name), type=Path, help=text)
    group = parser.add_argument_group(
        "reading files",
        "Needed only where a file leaves doubt. A COLUMN is a header, or a number from 1.",
    )
    manual = (read.__doc__ or "").replace("``raw_labels``", "--task multilabel").replace("``", "")
    texts = dict(re.findall(r"(?ms)^ +(\w+): (.*?)(?=\n +\w+: |\n\n)", manual))
    for name in READING:
        parsing = _PARSING.get(name, _PARSING[read.__annotations__[name]])
        # None shows that the flag was not given, so that a checkpoint may decide.
        group.add_argument(flag_of(name), help=texts.get(name), default=None, **parsing)


def keywords_in(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name, None) for name in (*JOINS, *READING)}


def source_of(options: argparse.Namespace) -> Source:
    return Source(options.file, keywords_in(options))

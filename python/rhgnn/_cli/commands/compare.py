"""`rhgnn compare`."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from rhgnn._cli import reading
from rhgnn._cli.errors import Parser
from rhgnn._cli.flags import COUNT, add_settings, settings_in
from rhgnn.training import compare
from rhgnn.training._settings import FIELDS, ONE_RUN

HELP = "train several models on several data sets, and print a table"
_SETTINGS = [name for name in FIELDS if name not in ("model", *ONE_RUN)]


def add_options(parser: ArgumentParser) -> None:
    parser.description = (
        "Train every model on every data set, and print the test scores' means and deviations as "
        "Markdown. The settings are those of `rhgnn train`."
    )
    add = parser.add_argument
    add("data", nargs="+", help="hypergraphs in any format, or the names of data sets")
    add(
        "--models", nargs="+", action="extend", required=True, metavar="MODEL",
        help="names, each with any flags of its own, as in: mlp 'edhnn --hidden 256'",
    )  # fmt: skip
    add("--search", type=COUNT, help="tune each model on each set with this many trials")
    add("--folder", type=Path, help="keep the runs and the tables here, and resume from it")
    add_settings(parser, _SETTINGS)
    reading.add_options(parser)


def run(options: Namespace) -> None:
    entries = [part for text in options.models for part in text.split(",") if part.strip()]
    models = [_model(entry) for entry in entries]
    stems, names = [Path(path).stem for path in options.data], [own["model"] for own in models]
    comparison = compare(
        dict(zip(_distinct(stems, options.data), options.data, strict=True)),
        dict(zip(_distinct(names, entries), models, strict=True)),
        search=options.search, folder=options.folder,
        **settings_in(options), **reading.keywords_in(options),
    )  # fmt: skip
    print(comparison.to_markdown())
    if failed := sum(cell.error is not None for cell in comparison.cells.values()):
        raise ValueError(f"{failed} of the {len(comparison.cells)} cells failed")


def _model(entry: str) -> dict[str, Any]:
    parser = Parser(prog="rhgnn compare", add_help=False, allow_abbrev=False)
    add_settings(parser, ["model", *_SETTINGS])
    return settings_in(parser.parse_args(["--model", *shlex.split(entry)]))


def _distinct(short: list[str], whole: list[str]) -> list[str]:
    return short if len(set(short)) == len(short) else whole

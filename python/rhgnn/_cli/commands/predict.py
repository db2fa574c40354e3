"""`rhgnn predict`."""

import argparse
import sys
from pathlib import Path
from typing import Any

from rhgnn._cli import candidates, reading
from rhgnn._cli.errors import UsageError
from rhgnn._cli.flags import COUNT, add_settings, inputs_of
from rhgnn.training import load
from rhgnn.training._outputs import check_output
from rhgnn.training._problem import labels_of
from rhgnn.training._source import Source
from rhgnn.training._tables import write_table
from rhgnn.training._tasks import as_cell

HELP = "write a trained model's predictions or embeddings"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Run a checkpoint's best epoch on a hypergraph, and write a table with a row for each "
        "vertex under its original name: its prediction, or its embedding. A model of hyperedges "
        "writes a row for each candidate."
    )
    add = parser.add_argument
    add("checkpoint", type=Path, help="from `rhgnn train --save`, or an exported model")
    add("file", type=Path, help="a hypergraph in any format")
    add("-o", "--output", type=Path, help=".csv, .tsv or .parquet (default: CSV, printed)")
    add("--embeddings", action="store_true", help="write what the last layer reads instead")
    add("--top", type=COUNT, help="write this many of each vertex's likeliest classes or labels")
    add("--known", action="store_true", help="add FILE's labels as a column; --labels adds its own")
    add("--same-vertices", action="store_true", help="numbers mean what they did in training")
    candidates.add_options(parser)
    add_settings(parser, ["device", "memory"])
    reading.add_options(parser)


def run(options: argparse.Namespace) -> None:
    if options.output is not None:
        check_output("--output", options.output, inputs_of(options))
    model, source = load(options.checkpoint), reading.source_of(options)
    options.task = model.task
    _check_flags(options)
    shows_labels = options.known or options.labels is not None
    data = model._read(source, shows_labels, options.memory)
    how = {name: getattr(options, name) for name in ("device", "memory", "same_vertices")}
    columns: dict[str, Any]
    if options.candidates is not None:
        sets, columns = candidates.read_candidates(options, data)
        columns["probability"] = model._outputs(data, source, how, sets).double().sigmoid().numpy()
    else:
        rows = model._outputs(data, source, how, embeds=options.embeddings)
        columns = {"vertex": data.vertex_names}
        if options.embeddings:
            columns |= {f"x{i}": column for i, column in enumerate(rows.numpy().T)}
        else:
            columns |= model._task.columns(rows, options.top or 1)
        if shows_labels:
            columns["known"] = _known(data, source)
    write_table(options.output or sys.stdout, columns)


def _check_flags(options: argparse.Namespace) -> None:
    trained = f"{options.checkpoint} was trained with --task {options.task}"
    if options.task == "hyperedge" and options.embeddings == (options.candidates is not None):
        raise UsageError(f"{trained}: give either --candidates or --embeddings")
    if options.task != "hyperedge" and (options.candidates or options.candidates_format):
        raise UsageError(f"--candidates needs a model of hyperedges, but {trained}")
    if options.top and (options.embeddings or options.task in ("regression", "hyperedge")):
        raise UsageError("--top ranks classes or labels, and this command writes neither")
    if options.candidates and (options.known or options.labels or options.memory):
        raise UsageError("--known, --labels and --memory do not work with --candidates")


def _known(data: Any, source: Source) -> list[str | float]:
    names, classes = data.class_names, labels_of(data, source).tolist()
    labels = ("" if c < 0 else c if names is None else names[c] for c in classes)
    return [as_cell(str(label)) for label in labels]

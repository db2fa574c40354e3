"""`rhgnn predict`."""

import argparse
import sys
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rhgnn._cli import checkpoint, placement, problem, reading
from rhgnn._cli.errors import UserError
from rhgnn._cli.networks import build_network, without_last_layer
from rhgnn._cli.run import Run
from rhgnn._cli.values import check_output

HELP = "write a trained model's class or embedding for each vertex"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Run a checkpoint's best epoch on a hypergraph, and write a table with a row for each "
        "vertex under its original name: the class and its probability, or the embedding."
    )
    add = parser.add_argument
    add("checkpoint", type=Path, help="from `rhgnn train --save`")
    add("file", type=Path, help="a hypergraph in any format")
    add("-o", "--output", type=Path, help=".csv, .tsv or .parquet (default: CSV, printed)")
    add("--embeddings", action="store_true", help="write what the last layer reads instead")
    placement.add_options(parser)
    problem.add_options(parser, labels=False)


def run(options: argparse.Namespace) -> None:
    from rhgnn._data import write_table

    if options.output is not None:
        check_output("--output", options.output, options.checkpoint, options.file, options.features)
    saved = checkpoint.read(options.checkpoint)
    data = reading.read_file(
        options.file, options, features=options.features, mmap=options.memory is not None
    )
    network = build_network(saved.run)
    network.load_state_dict(saved.best or saved.weights)
    if options.embeddings:
        network = without_last_layer(network, saved.run)
    network, features = placement.place(network, _features(data, saved.run, options), options)
    rows = _rows(network, features, data)

    columns: dict[str, Any] = {"vertex": data.vertex_names}
    if options.embeddings:
        columns |= {f"x{i}": column for i, column in enumerate(rows.numpy().T)}
    else:
        probabilities, classes = rows.softmax(1).max(1)
        columns["class"] = [saved.run.class_names[c] for c in classes.tolist()]
        columns["probability"] = probabilities.numpy()
    write_table(options.output or sys.stdout, columns)


@torch.no_grad()
def _rows(network: nn.Module, features: Tensor, data: Any) -> Tensor:
    rows = network.eval()(features, data.hypergraph).cpu()
    for v in (~rows.isfinite().all(1)).nonzero()[:1, 0].tolist():
        raise UserError(f"the result for vertex {data.vertex_names[v]} is not a finite number")
    return rows


def _features(data: Any, run: Run, options: argparse.Namespace) -> Tensor:
    """The features, with their columns in the order that the model was trained on."""
    place = {name: i for i, name in enumerate(run.columns or ())}
    if run.identity:
        if options.features is not None:
            raise UserError(f"{options.checkpoint} was trained without features; drop --features")
        columns = torch.tensor(
            [place.get(str(name), -1) for name in data.vertex_names], dtype=torch.int64
        )
        if unknown := (columns < 0).nonzero()[:, 0].tolist():
            first = f"{data.vertex_names[unknown[0]]!r}"
            if len(unknown) == len(columns):
                raise UserError(
                    f"{options.checkpoint} knows vertices by name, and none in {options.file} "
                    f"(such as {first}) is one of them"
                )
            warnings.warn(
                f"{len(unknown):,} vertices, such as {first}, were not in the training data, "
                "so their results come from their neighbours alone",
                stacklevel=1,
            )
        return problem.selector(columns, run.in_channels)

    if data.features is None:
        raise UserError(f"{options.checkpoint} was trained on features; name them with --features")
    source, names = options.features or options.file, problem.column_names(data)
    if data.features.shape[1] != run.in_channels:
        raise UserError(
            f"{source} has {data.features.shape[1]} feature columns, "
            f"but {options.checkpoint} was trained on {run.in_channels}"
        )
    if names is None or run.columns in (None, names):
        return data.features
    for name in sorted(set(place) - set(names))[:1]:
        raise UserError(f"{source} lacks the column {name!r}, which the model was trained on")
    return data.features.to_dense()[:, torch.tensor([place[name] for name in names]).argsort()]

"""`rhgnn analyze`."""

import argparse
import json
from pathlib import Path

import rhgnn
from rhgnn._cli.archive import Archive
from rhgnn._cli.dataset import read_hypergraph
from rhgnn._cli.values import COUNT

HELP = "show a hypergraph's overlap and its plan"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.description = "Show degrees, blocks, the plan chosen, and row loads before and after."
    add = parser.add_argument
    add("file", type=Path, help=".npz with num_v, indptr and indices")
    add("--width", type=COUNT, default=128, help="feature width (default: %(default)s)")
    add(
        "--strategy",
        choices=("auto", "plain", "paper", "shared"),
        default="auto",
        help="force one kind of plan (default: %(default)s)",
    )
    add("--json", action="store_true", help="print the report as one JSON object")


def run(options: argparse.Namespace) -> None:
    with Archive(options.file) as archive:
        hg = read_hypergraph(archive)
    with rhgnn.config(strategy=options.strategy):
        report = rhgnn.analyze(hg, width=options.width)
    print(json.dumps(report.as_dict()) if options.json else report)

"""`rhgnn analyze`."""

import argparse
import json
from pathlib import Path

import rhgnn
from rhgnn._cli import reading
from rhgnn._cli.flags import COUNT
from rhgnn._sparse.maps import STRATEGIES

HELP = "show a hypergraph's overlap and its plan"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.description = "Show degrees, blocks, the plan chosen, and row loads before and after."
    add = parser.add_argument
    add("file", type=Path, help="a hypergraph in any format")
    add("--width", type=COUNT, default=128, help="feature width (default: %(default)s)")
    add("--strategy", choices=STRATEGIES, default="auto", help="force one kind of plan")
    add("--json", action="store_true", help="print the report as one JSON object")
    reading.add_options(parser, joins=False)


def run(options: argparse.Namespace) -> None:
    hg = reading.source_of(options).read().hypergraph
    with rhgnn.config(strategy=options.strategy):
        report = rhgnn.analyze(hg, width=options.width)
    print(json.dumps(report.as_dict()) if options.json else report)

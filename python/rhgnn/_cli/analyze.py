"""`rhgnn analyze`."""

import argparse
import json

import rhgnn
from rhgnn._cli.archive import Archive
from rhgnn._cli.dataset import read_hypergraph


def run(options: argparse.Namespace) -> None:
    with Archive(options.file) as archive:
        hg = read_hypergraph(archive)
    with rhgnn.config(strategy=options.strategy):
        report = rhgnn.analyze(hg, width=options.width)
    print(json.dumps(report.as_dict()) if options.json else report)

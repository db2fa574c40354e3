"""`rhgnn convert`."""

import argparse
from pathlib import Path

from rhgnn._cli import reading
from rhgnn._cli.flags import inputs_of
from rhgnn._data import formats, write
from rhgnn._data.errors import counted
from rhgnn._data.formats import nverts
from rhgnn.training._outputs import check_output

HELP = "write a hypergraph in another format"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.description = "Convert a file. What the new format cannot hold is named in a warning."
    add = parser.add_argument
    add("file", type=Path, help="the hypergraph to read")
    add("target", type=Path, help="the file to write; its suffix chooses the format")
    written = [format.name for format in formats.WRITTEN]
    add("--to", choices=written, help="the format to write, whatever the suffix")
    reading.add_options(parser)


def run(options: argparse.Namespace) -> None:
    format = formats.to_write(options.target, options.to).name
    targets = nverts.pair(options.target) if format == "nverts" else [options.target]
    for target in filter(Path.exists, targets):
        check_output("the target", target, inputs_of(options))
    dataset = reading.source_of(options).read()
    try:
        write(options.target, dataset, format=format)
    except OSError as error:
        cause = error.strerror or error
        raise ValueError(f"{options.target}: cannot be written: {cause}") from error
    hg = dataset.hypergraph
    edges = counted(hg.num_e, "distinct hyperedge" if options.merge else "hyperedge")
    print(f"{options.target}: {counted(hg.num_v, 'vertex')}, {edges}")

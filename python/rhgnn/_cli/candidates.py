"""The file of sets that `rhgnn predict --candidates` scores."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from rhgnn import Hypergraph
from rhgnn._data.formats import FORMATS
from rhgnn._hypergraph.hypergraph import structure_of
from rhgnn._sparse import arrays
from rhgnn.training._source import Source

# Files that say what they are. In any other, two columns could be pairs or incidences.
_SELF_DESCRIBING = {".npz", ".mat", ".hif", ".json", ".hgr", ".mtx", ".gmt", ".parquet", ".pq"}


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--candidates", type=Path, help="sets of FILE's vertices, for a hyperedge model to score")
    add(
        "--candidates-format",
        choices=[f.name for f in FORMATS],
        help="default: lines, a set on each",
    )


def read_candidates(options: argparse.Namespace, data: Any) -> tuple[Hypergraph, dict[str, Any]]:
    """The sets, in their order and on the data's vertices, and the columns that name them."""
    path, kind = options.candidates, options.candidates_format
    if kind is None and _SELF_DESCRIBING.isdisjoint(map(str.lower, path.suffixes)):
        kind = "lines"
    # FILE's reading flags describe FILE, and only its encoding is likely to be shared.
    own: dict[str, Any] = {"format": kind, "header": False if kind == "lines" else None}
    if kind in ("lines", "table"):
        own |= {"encoding": options.encoding, "as_names": True}
    sets = Source(path, own).read()

    indptr, indices, _ = structure_of(sets.hypergraph).distinct.arrays()
    names, place = sets.vertex_names, {str(name): v for v, name in enumerate(data.vertex_names)}
    members = np.array([place.get(str(name), -1) for name in names], np.int64)[indices]
    for at in np.flatnonzero(members < 0)[:1]:
        hint = ". Each line is read as a set: see --candidates-format" * (kind == "lines")
        raise ValueError(
            f"{path}: candidate {indptr.searchsorted(at, 'right')} has the vertex "
            f"{str(names[indices[at]])!r}, which {options.file} lacks{hint}"
        )
    for small in np.flatnonzero(np.diff(indptr) < 2)[:1]:
        raise ValueError(f"{path}: candidate {small + 1} has fewer than two vertices")
    columns = {
        "candidate": sets.hyperedge_names or range(1, len(indptr)),
        "vertices": [
            "|".join(str(names[v]) for v in row) for row in arrays.tuples(indptr, indices)
        ],
    }
    return Hypergraph.from_csr(len(data.vertex_names), indptr, members, merge=False), columns

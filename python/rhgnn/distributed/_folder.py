"""The folder of shards: a manifest, and .npy arrays of which each rank maps one run."""

import contextlib
import glob
import json
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .._atomic import drafted
from .._hypergraph.files import FilePath
from .._hypergraph.hypergraph import Hypergraph, groups_of
from .._hypergraph.overrides import stock_structure_of
from .._native.abi import PIECES
from .._sparse.arrays import as_numpy
from .._sparse.maps import Scalings
from . import _stored
from ._arrangement import MAPS, Arrangement, arrange
from ._arrays import Arrays, describe, write_array
from ._features import Features

MANIFEST, _KEY, _VERSION = "shards.json", "rhgnn_shards", 2
_OF_EDGES = "edges", "weights", "listed"


def write_shards(
    folder: FilePath,
    hg: Hypergraph,
    features: Tensor | None = None,
    values: Mapping[str, Tensor] | None = None,
    *,
    order: str = "partition",
    notes: Any = None,
) -> None:
    """Partitions a hypergraph once, for any grid. Call it in one process.

    Args:
        folder: A new or empty folder, or one of shards, which is replaced once the new is whole.
        hg: The hypergraph.
        features: A dense or sparse matrix, for ``ShardedModel.local_features``.
        values: Tensors with a row for each vertex, such as labels and masks, for
            ``ShardedModel.local_rows``.
        order: ``"partition"`` minimises the cut. ``"random"`` is a plain double permutation.
        notes: Anything that JSON can hold, kept in ``shards.json``.
    """
    target, structure = Path(folder).resolve(), stock_structure_of(hg, "Sharding")
    check_replaceable(target)
    json.dumps(notes)
    matrix = None if features is None else Features.of(features, structure.num_v)
    given = {str(name): as_numpy(rows, name) for name, rows in (values or {}).items()}
    for name, rows in given.items():
        if rows.shape[:1] != (structure.num_v,) or rows.dtype.kind not in "biuf":
            raise ValueError(f"{name!r} needs numbers for each of the {structure.num_v} vertices")
    arranged = arrange(groups_of(hg).whole(), order, PIECES, ())
    arranged.count(structure, 0)

    with replacing(target) as draft:
        _write_arrays(draft, arranged, matrix, list(given.values()))
        manifest = {
            _KEY: _VERSION,
            "order": order,
            "num_e": arranged.num_e,
            "width": None if matrix is None else matrix.width,
            "values": list(given),
            "notes": notes,
            **describe(draft),
            "loads": arranged.loads,
            "censuses": arranged.censuses,
        }
        _stored.write_json(draft / MANIFEST, manifest)
        check_replaceable(target)


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yields an empty folder, which becomes ``target`` if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with drafted(target.parent, "") as draft:
        # A writer that is killed between the two renames leaves the only whole copy here.
        old = target.with_name(f".{target.name}{draft.stem}.old")
        draft.mkdir()
        yield draft
        try:
            if target.exists():
                target.rename(old)
            draft.rename(target)
        finally:
            if old.exists() and not target.exists():
                old.rename(target)
    for old in target.parent.glob(f".{glob.escape(target.name)}.rhgnn-*"):
        shutil.rmtree(old, ignore_errors=True)


def check_replaceable(folder: Path) -> None:
    present = set(os.listdir(folder)) if folder.exists() else set()
    if MANIFEST in present:
        present -= {MANIFEST, *_stored.read_json(folder / MANIFEST, _KEY, _VERSION)["bytes"]}
    if present:
        raise FileExistsError(f"{folder} holds {min(present)}, which is not a shard")


def _write_arrays(
    folder: Path, arranged: Arrangement, features: Features | None, values: list[NDArray[Any]]
) -> None:
    for name in ("vertices", "indptr", "hyperedges", "marks", *_OF_EDGES):
        if getattr(arranged, name) is not None:
            write_array(folder / f"{name}.npy", getattr(arranged, name))
    for name in (name for name, code in MAPS.items() if code in arranged.scalings):
        for part, scales in arranged.scalings[MAPS[name]]._asdict().items():
            write_array(folder / f"{name}.{part}.npy", scales)
    for i, rows in enumerate(values):
        write_array(folder / f"values.{i}.npy", rows, arranged.vertices)
    if features is not None and features.indptr is None:
        write_array(folder / "features.npy", features.values, arranged.vertices)
    elif features is not None:
        sparse = features.sparse_rows(arranged.vertices)
        for part, array in zip(("", ".indptr", ".columns"), sparse, strict=True):
            write_array(folder / f"features{part}.npy", array)


def open_shards(folder: FilePath) -> Arrangement:
    """Maps the arrays, and names any that is missing or cut short. See also ``check_part``."""
    path = Path(folder, MANIFEST)
    manifest = _stored.read_json(path, _KEY, _VERSION)
    try:
        return _arrangement(path.parent, manifest)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from error


def check_part(arranged: Arrangement, home: slice, codes: Collection[int] | None) -> None:
    """Checks all that a rank will read of a folder. A job's ranks check all of it between them."""
    # A rank may touch any hyperedge, so it checks their arrays whole: with no codes, all of those.
    whole = [f"{name}.edges" for name, code in MAPS.items() if codes is None or code in codes]
    if arranged.files is not None:
        arranged.files.check_part(home, [*whole, *_OF_EDGES] if codes is None else whole)


def _arrangement(folder: Path, manifest: dict[str, Any]) -> Arrangement:
    files = Arrays(folder, manifest)
    array = files.open
    vertices, marks = array("vertices", None, np.int32), array("marks", PIECES + 1, np.int64)
    num_v, num_e, width = len(vertices), manifest["num_e"], manifest["width"]
    files.check("marks", 0, len(marks))
    if marks[0] != 0 or marks[-1] != num_v or (np.diff(marks) < 0).any():
        raise ValueError(f"the shard {folder / 'marks.npy'} is damaged")
    features = None
    if "features.indptr" in files:
        entries = array("features")
        indptr = array("features.indptr", num_v + 1)
        features = Features(width, entries, indptr, array("features.columns", len(entries)))
    elif width is not None:
        features = Features(width, array("features", num_v))
    sizes = {"into": num_v, "edges": num_e, "out": num_v}
    return Arrangement(
        str(folder), manifest["order"], num_e, _stored.digest(manifest),
        vertices, array("indptr", num_v + 1, np.int64), array("hyperedges", None, np.int32), marks,
        {
            code: Scalings(*(array(f"{name}.{part}", n, np.float64) for part, n in sizes.items()))
            for name, code in MAPS.items()
            if f"{name}.edges" in files
        },
        manifest["loads"], manifest["censuses"], features,
        {name: array(f"values.{i}", num_v) for i, name in enumerate(manifest["values"])},
        manifest["notes"], files, **{name: array(name) for name in _OF_EDGES if name in files},
    )  # fmt: skip

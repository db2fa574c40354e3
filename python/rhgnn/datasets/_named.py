"""Loads a data set through dhg, or from a file of its name."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._atomic import FilePath
from .._data import Dataset, FileError, read
from .._data.dataset import SPLITS
from .._data.errors import extra, guarded
from .._hypergraph.hypergraph import Hypergraph

# From our names to dhg's classes.
_CLASSES = {
    "20news": "News20",
    "citeseer": "CocitationCiteseer",
    "cooking200": "Cooking200",
    "cora-coauthorship": "CoauthorshipCora",
    "cora-cocitation": "CocitationCora",
    "dblp": "CoauthorshipDBLP",
    "house-committees": "HouseCommittees",
    "pubmed": "CocitationPubmed",
    "recipe100k": "Recipe100k",
    "recipe200k": "Recipe200k",
    "tencent2k": "Tencent2k",
    "walmart": "WalmartTrips",
    "yelp": "YelpRestaurant",
    "yelp3k": "Yelp3k",
}
NAMES = tuple(sorted([*_CLASSES, "digits"]))


def load(name: str, root: FilePath | None = None) -> Dataset:
    """A published data set, with its split if it has one, and with its equal hyperedges kept.

    The features are as published, whereas dhg divides most sets' rows by their sums. A vertex that
    dhg lists for both validation and the test only tests.

    Args:
        name: One of ``rhgnn.datasets.NAMES``.
        root: A folder that already has the set, as ``NAME.npz`` or in dhg's layout. The default is
            the variable ``RHGNN_DATA``. Otherwise dhg downloads it to ``~/.cache/dhg``.

    Example:
        >>> data = rhgnn.datasets.load("cora-cocitation")
    """
    if name not in NAMES:
        raise ValueError(f"there is no data set {name!r}. The names are {', '.join(NAMES)}.")
    folder = root or os.environ.get("RHGNN_DATA")
    if folder and (file := Path(folder, f"{name}.npz")).exists():
        return read(file)
    if name == "digits":
        return _digits()
    kind = getattr(extra(name, "datasets", "dhg.data").data, _CLASSES[name])
    given = kind(folder)
    if folder and not given.data_root.is_dir():
        if root is not None:
            raise FileError(root, f"has neither {name}.npz nor dhg's folder {given.name}")
        given = kind()
    elif folder:
        given.fetch_files = partial(_check, given.data_root)
    offline = f"Without a network, put its files in {given.data_root}. dhg could not load it"
    with guarded(name, offline):
        return of_dhg(given, as_published=True)


def _check(folder: Path, files: list[dict[str, str]]) -> None:
    """Stands in for dhg's fetching, which would delete a user's file that has another checksum."""
    from dhg.utils import download

    for file in files:
        if not (path := folder / file["filename"]).is_file():
            raise FileError(path, "is missing from this copy of dhg's folder")
        if not download.check_file(path, file["md5"]):
            cause = (
                "is not the file that dhg published, and is not opened, as a pickle can run code"
            )
            raise FileError(
                path, f"{cause}. For data of your own, write NAME.npz with rhgnn.write."
            )


def _digits() -> Dataset:
    """The images that come with scikit-learn, each in a hyperedge with its nine nearest."""
    pixels, labels = extra("digits", "demo", "sklearn.datasets").datasets.load_digits(
        return_X_y=True
    )
    x = torch.from_numpy(pixels / pixels.max()).float()
    hg = Hypergraph.from_feature_kNN(x, 10, merge=False)
    return Dataset(hg, features=x, labels=torch.from_numpy(labels).long())


def of_dhg(given: Any, as_published: bool = False) -> Dataset:
    if not {"num_vertices", "edge_list"} <= set(given.content):
        raise ValueError(
            f"dhg's {given.name} is not one hypergraph: it has no edge_list of vertices"
        )
    found = {key: given[key] for key in given.content if key == "labels" or key.endswith("_mask")}
    masks = {part: found[key] for part in SPLITS if (key := f"{part}_mask") in found}
    if "val" in masks and "test" in masks:
        # To choose an epoch by the test vertices would flatter every score.
        masks["val"] = masks["val"] & ~masks["test"]
    features = None
    if "features" in given.content:
        features = _tensor(given.raw("features") if as_published else given["features"])
    hg = Hypergraph(given["num_vertices"], [list(e) for e in given["edge_list"]], merge=False)
    masks = {part: mask for part, mask in masks.items() if mask.any()}
    return Dataset(hg, features=features, labels=found.get("labels"), masks=masks)


def _tensor(matrix: Any) -> Tensor:
    if not hasattr(matrix, "tocsr"):
        return torch.as_tensor(np.asarray(matrix, np.float32))
    (rows := matrix.tocsr(copy=True)).sum_duplicates()
    indptr, indices = (torch.from_numpy(array).long() for array in (rows.indptr, rows.indices))
    return torch.sparse_csr_tensor(indptr, indices, rows.data, rows.shape, dtype=torch.float32)

"""`rhgnn.read`."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from . import formats
from .dataset import Dataset
from .errors import FilePath, option, warn
from .features import add_features
from .labels import add_labels
from .options import Column, Options
from .source import Source


def read(
    path: FilePath, *, format: str | None = None, merge: bool = True,
    features: FilePath | None = None, labels: FilePath | None = None,
    edge_column: Column | None = None, vertex_column: Column | None = None,
    weight_column: Column | None = None, member_separator: str | None = None,
    header: bool | None = None, skip_rows: int | None = None,
    id_base: int | None = None, as_names: bool = False,
    separator: str | None = None, decimal: str | None = None, encoding: str | None = None,
    name_column: Column | None = None, label_column: Column | None = None,
    split_column: Column | None = None, feature_columns: Sequence[Column] | None = None,
    mmap: bool = False,
) -> Dataset:  # fmt: skip
    """Reads a hypergraph, and any features and labels, without running code from the files.

    The options are found from the file where it leaves no doubt. A column is given by its header,
    or by its number from 1. What cannot be used is named in a warning.

    Args:
        path: The hypergraph's file, which may be gzipped.
        format: ``"npz"``, ``"hif"``, ``"hgr"``, ``"mtx"``, ``"lines"`` (a hyperedge a line),
            ``"nverts"``, ``"table"`` (an incidence a row) or ``"parquet"``.
        merge: ``False`` keeps equal hyperedges apart.
        features: A table that is joined by vertex name, or an ``.npy`` file with a row a vertex.
        labels: Likewise, or a text file with a label a line.
        edge_column: The column that names the hyperedges.
        vertex_column: The column that names the vertices.
        weight_column: The column of hyperedge weights.
        member_separator: What separates the vertices, if one cell lists several.
        header: Whether the first row names the columns.
        skip_rows: How many lines to pass over at the top.
        id_base: The id of the first vertex, 0 or 1. Ids that no hyperedge has are then isolated.
        as_names: Takes ids as names even if they are numbers.
        separator: What separates cells: a punctuation mark, ``"tab"`` or ``"space"``.
        decimal: The decimal mark, ``"."`` or ``","``.
        encoding: The encoding of text that is not Unicode.
        name_column: The column of vertex names in the tables of features and labels.
        label_column: The column of labels, or the attribute of HIF's nodes that holds them.
        split_column: The column or attribute that says train, val or test.
        feature_columns: The columns to use as features. The default is all that hold numbers.
        mmap: Leaves the features of an ``.npy`` file on disk.

    Raises:
        ValueError: A file is damaged or ambiguous. The message has its name and line.
        OSError: A file cannot be opened.

    Example:
        >>> data = rhgnn.read("baskets.csv", labels="labels.csv")
        >>> data.hypergraph, data.vertex_names[:2], data.class_names
        (Hypergraph(num_v=5, num_e=3), ['milk', 'bread'], ['bakery', 'dairy'])
    """
    given = locals()
    options = Options(**{field.name: given[field.name] for field in dataclasses.fields(Options)})
    own = options if labels is None else _for_hypergraph(options)
    dataset = formats.read(Source(path), own)
    for name, needed, there in (
        ("label_column", "labels", labels or dataset.labels is not None),
        ("split_column", "labels", labels or dataset.masks),
        ("name_column", "labels", labels or features),
        ("feature_columns", "features", features),
    ):
        if getattr(options, name) is not None and not there:
            warn(path, f"{option(name)} needs {option(needed)}, which may be this same file")
    taken: list[int] = []
    if labels is not None:
        dataset, taken = add_labels(dataset, Source(labels), options)
    if features is not None:
        shared = labels is not None and os.path.samefile(features, labels)
        dataset = add_features(dataset, Source(features), options, taken if shared else [])
    return dataset


def _for_hypergraph(options: Options) -> Options:
    return dataclasses.replace(options, label_column=None, split_column=None)


def with_features(dataset: Dataset, path: FilePath, **options: Any) -> Dataset:
    """A copy with the features of a file. The options are `read`'s."""
    return add_features(dataset, Source(path), Options(**options), [])


def with_labels(dataset: Dataset, path: FilePath, **options: Any) -> Dataset:
    """A copy with the labels of a file, and its split if it has one. The options are `read`'s."""
    return add_labels(dataset, Source(path), Options(**options))[0]

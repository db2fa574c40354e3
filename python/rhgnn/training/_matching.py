"""Finds, in new data, the feature columns or the vertices that a model was trained on."""

import torch
from torch import Tensor

from rhgnn import Dataset
from rhgnn._data.contents import is_numbering
from rhgnn.training._errors import option, warn
from rhgnn.training._features import column_names, selector
from rhgnn.training._run import Run
from rhgnn.training._source import Source


def matched_features(
    data: Dataset, run: Run, source: Source, trusted: bool
) -> tuple[Tensor, Tensor | None]:
    """The feature columns that the model was trained on, in their order, and their gaps."""
    if run.identity:
        return _learned_rows(data, run, source, trusted), None
    if data.features is None:
        raise ValueError(f"the model was trained on features; name them with {option('features')}")
    file, names = source.name_of("features"), column_names(data)
    features, missing = data.features, data.missing_features
    if names is not None and run.columns is not None and names != run.columns:
        place = {name: i for i, name in enumerate(names)}
        for name in (name for name in run.columns if name not in place):
            raise ValueError(
                f"{file} has {len(names)} feature columns, and lacks {name!r}, which the model "
                "was trained on"
            )
        chosen = [place[name] for name in run.columns]
        return features.to_dense()[:, chosen], None if missing is None else missing[:, chosen]
    if features.shape[1] != run.in_channels:
        raise ValueError(
            f"{file} has {features.shape[1]} feature columns, "
            f"but the model was trained on {run.in_channels}"
        )
    return features, missing


def _learned_rows(data: Dataset, run: Run, source: Source, trusted: bool) -> Tensor:
    """The features that give each vertex the row which the model learned under its name."""
    if "features" in source.keywords:
        raise ValueError(f"the model was trained without features; drop {option('features')}")
    names, place = data.vertex_names, {name: i for i, name in enumerate(run.columns or ())}
    columns = torch.tensor([place.get(str(name), -1) for name in names], dtype=torch.int64)
    unknown = (columns < 0).nonzero()[:, 0].tolist()
    if unknown and len(unknown) == len(names):
        raise ValueError(
            f"the model knows vertices by name, and none in {source.name} "
            f"(such as {names[0]!r}) is one of them"
        )
    # Taking a vertex out of a numbered hypergraph, or putting one in, renumbers the others.
    differs = bool(unknown) or len(names) != len(place)
    if differs and is_numbering(names) and not trusted:
        raise ValueError(
            f"the model learned a row for each of {len(place):,} vertices, but the "
            f"{len(names):,} in {source.name} have only numbers, which are not the same. Give "
            f"them their names, or pass {option('same_vertices', True)} if each number means what "
            "it did."
        )
    if unknown:
        warn(
            f"{len(unknown):,} vertices, such as {names[unknown[0]]!r}, were not in the training "
            "data, so their results come from their neighbours alone"
        )
    return selector(columns, run.in_channels)

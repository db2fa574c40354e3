"""Makes a Dataset of data that is in memory, leaving the user's own objects as they are."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rhgnn import Dataset, Hypergraph
from rhgnn._data.dataset import SPLITS
from rhgnn._hypergraph.hypergraph import structure_of
from rhgnn.datasets._named import of_dhg


def dataset_of(given: Any, raw: bool) -> Dataset:
    """``raw`` says that the labels are quantities or lists, so that a negative one is known."""
    given = of_dhg(given) if hasattr(type(given), "fetch_files") else given
    if isinstance(given, Dataset):
        data, labels = given, given.labels
        # Its whole numbers are classes, whatever the task.
        raw = raw and labels is not None and "float" in str(labels.dtype)
    elif hasattr(given, "num_v"):
        data, labels = Dataset(given), None
    elif hasattr(given, "num_nodes"):
        data, labels = _of_pyg(given), getattr(given, "y", None)
    else:
        raise TypeError(
            "expected an rhgnn.Dataset, a hypergraph, a path, a data set's name, a dhg data set or "
            f"a PyG Data, not {type(given).__name__}"
        )
    for name, mask in data.masks.items():
        if not all(value in (0, 1) for value in torch.as_tensor(mask).unique().tolist()):
            raise ValueError(f"the {name} mask must have a boolean for each vertex, and not ids")
    if isinstance(labels, np.ndarray) and labels.dtype.kind in "UO":
        raise TypeError("labels must be numbers. Number the classes, and name them in class_names.")
    hg, x = data.hypergraph, data.features
    if x is not None:
        x = torch.as_tensor(x).detach().cpu().float()
        x = x if x.layout == torch.strided else x.to_sparse_csr()
        if x.numel() and not (x if x.layout == torch.strided else x.values()).isfinite().all():
            raise ValueError("the features hold NaN or infinite values. Fill them in first.")
    data = replace(
        data, hypergraph=(hg if isinstance(hg, Hypergraph) else Hypergraph.from_dhg(hg)).clone(),
        features=x, masks={k: torch.as_tensor(v).cpu() != 0 for k, v in data.masks.items()},
    )  # fmt: skip
    return data if labels is None else _with_labels(data, torch.as_tensor(labels).cpu(), raw)


def merged(data: Dataset) -> Dataset:
    hg = data.hypergraph
    one_of_each = Hypergraph.from_csr(hg.num_v, *structure_of(hg).arrays(), hg.v_weight)
    return replace(data, hypergraph=one_of_each, hyperedge_names=None, incidence_weights=None)


def _of_pyg(given: Any) -> Dataset:
    index = getattr(given, "hyperedge_index", None)
    if index is None and (index := getattr(given, "edge_index", None)) is None:
        raise ValueError(
            "a PyG Data needs a hyperedge_index, whose columns are (vertex, hyperedge)"
        )
    if "hyperedge_index" not in given and type(given).__name__ != "HyperGraphData":
        raise ValueError(
            "this Data has only an edge_index, which may be a graph's. If its columns are (vertex, "
            "hyperedge), set data.hyperedge_index = data.edge_index."
        )
    weights = given.hyperedge_weight.detach().cpu() if "hyperedge_weight" in given else None
    num_e = None if weights is None else len(weights)
    hg = Hypergraph.from_hyperedge_index(index.cpu(), given.num_nodes, num_e, weights)
    masks = {name: given[f"{name}_mask"] for name in SPLITS if f"{name}_mask" in given}
    return Dataset(hg, features=given.x, masks=masks)


def _with_labels(data: Dataset, y: Tensor, raw: bool) -> Dataset:
    """Puts numbers and rows of 0 and 1 in the form that `rhgnn.read` gives. NaN is unknown."""
    y = y.detach().squeeze(1) if y.dim() == 2 else y.detach()
    if not raw and y.dim() == 2 and ((y != 0).sum(1) == 1).all() and (y.sum(1) == 1).all():
        y = y.byte().argmax(1)  # One-hot classes keep the order of their columns.
    if not raw and y.dim() == 1 and (whole := y.nan_to_num(-1).long()).eq(y.nan_to_num(-1)).all():
        if data.class_names is not None and whole.max() >= len(data.class_names):
            raise ValueError(f"class_names has no name for the label {int(whole.max())}")
        return replace(data, labels=whole)
    known = ~y.isnan().reshape(len(y), -1).any(1)
    distinct, places = np.unique(y[known].double().numpy(), axis=0, return_inverse=True)
    if y.dim() == 1:
        names = [repr(value).removesuffix(".0") for value in distinct.tolist()]
    elif y.dim() == 2 and np.isin(distinct, (0, 1)).all():
        digits = len(str(y.shape[1] - 1))  # so that the labels sort as the columns do
        names = [f"[{'|'.join(f'{c:0{digits}}' for c in np.flatnonzero(r))}]" for r in distinct]
    else:
        raise ValueError(f"labels of shape {tuple(y.shape)} must be a vector, or rows of 0 and 1")
    labels = torch.full((len(y),), -1)
    labels[known] = torch.from_numpy(places.reshape(-1))
    return replace(data, labels=labels, class_names=names)

"""The features as a model reads them."""

import torch
from torch import Tensor, nn

from rhgnn import Dataset
from rhgnn._core.epilogue import drop


def features_of(data: Dataset, normalize: bool) -> Tensor:
    """Without any, the identity."""
    if data.features is None:
        return selector(torch.arange(data.hypergraph.num_v), data.hypergraph.num_v)
    return normalized(data.features) if normalize else data.features


def column_names(data: Dataset) -> list[str] | None:
    names = data.vertex_names if data.features is None else data.feature_names
    return None if names is None else [str(name) for name in names]


def selector(columns: Tensor, width: int) -> Tensor:
    """The sparse matrix with a 1 in each row's column, and nothing where that is negative."""
    present = columns >= 0
    indptr = torch.cat([columns.new_zeros(1), present.cumsum(0)])
    ones = torch.ones(int(indptr[-1]))
    return torch.sparse_csr_tensor(indptr, columns[present], ones, (len(columns), width))


def normalized(x: Tensor) -> Tensor:
    """Each row over the sum of its absolute values. A row of zeros stays."""
    if x.layout == torch.strided:
        sums = x.abs().sum(1, keepdim=True, dtype=torch.float64)
        return (x / sums.masked_fill(sums == 0, 1)).to(x.dtype)
    x = x.to_sparse_csr()
    indptr, values = x.crow_indices(), x.values()
    rows = torch.repeat_interleave(indptr.diff())
    sums = torch.zeros(len(x), dtype=torch.float64).index_add_(0, rows, values.abs().double())
    values = (values / sums.masked_fill(sums == 0, 1)[rows]).to(x.dtype)
    return torch.sparse_csr_tensor(indptr, x.col_indices(), values, x.shape)


def dropped(x: Tensor, rate: float) -> Tensor:
    """The features of one training step."""
    return x if rate == 0 else drop(nn.Dropout(rate), x)

"""Dense or sparse features as arrays, of which a rank takes one block."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._core.checks import check_features
from .._sparse.arrays import as_numpy, checked_csr


class Features(NamedTuple):
    """A matrix in ``values``, or in CSR form if there is an ``indptr``."""

    width: int
    values: NDArray[Any]
    indptr: Any = None
    columns: Any = None

    @staticmethod
    def of(x: Tensor, num_v: int) -> "Features":
        check_features(x, num_v, "vertices")
        if x.layout == torch.strided:
            return Features(x.shape[1], as_numpy(x, "the features"))
        indptr, ids, values = (as_numpy(t, "the features") for t in checked_csr(x.detach().cpu()))
        return Features(x.shape[1], values, indptr, ids)

    @property
    def non_zeros(self) -> int:
        """0 for dense features."""
        return 0 if self.indptr is None else max(len(self.values), 1)

    def sparse_rows(self, vertices: NDArray[Any]) -> tuple[NDArray[Any], ...]:
        starts, ends = self.indptr[vertices], self.indptr[vertices + 1]
        indptr = np.concatenate([[0], np.cumsum(ends - starts, dtype=np.int64)])
        entries = np.repeat(starts - indptr[:-1], ends - starts) + np.arange(indptr[-1])
        return self.values[entries], indptr, self.columns[entries]

    def block(self, vertices: NDArray[Any], columns: slice) -> Tensor:
        if self.indptr is None:
            return torch.from_numpy(np.ascontiguousarray(self.values[vertices, columns]))
        values, indptr, ids = self.sparse_rows(vertices)
        if ((ids < 0) | (ids >= self.width)).any():
            raise ValueError(f"the sparse features have a column outside 0..{self.width - 1}")
        kept = np.flatnonzero((ids >= columns.start) & (ids < columns.stop))
        arrays = kept.searchsorted(indptr), ids[kept].astype(np.int64) - columns.start, values[kept]
        given: Any = *map(torch.from_numpy, arrays), (len(vertices), columns.stop - columns.start)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
            return torch.sparse_csr_tensor(*given, check_invariants=False)

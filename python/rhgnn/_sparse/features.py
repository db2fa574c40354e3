"""Go's private copy of the entries of a matrix on the CPU, sparse or mostly zero."""

from ctypes import byref

import torch
from torch import Tensor

from .._native.abi import FeatureSource
from .._native.library import Handle, Library, is_float64, library
from .._native.torch_internals import coo_entries
from . import kept


class Features(Handle):
    """Compressed rows, which never change."""

    def __init__(self, owner: Library, value: int) -> None:
        super().__init__(owner, value)
        self._scratch: dict[tuple[int, int], int] = {}
        self._is_finite: bool | None = None
        self.work = kept.WorkByGraph()

    def scratch_size(self, threads: int, width: int) -> int:
        """The elements that a product of this width needs, or its weight's gradient."""
        if (size := self._scratch.get((threads, width))) is None:
            size = self.owner.ask("project_scratch", threads, self.value, width)
            self._scratch[threads, width] = size
        return size

    def holds(self, x: Tensor) -> bool:
        """Whether they are the entries of a contiguous matrix of their dtype."""
        given = torch.get_num_threads(), self.value, *x.shape, x.data_ptr()
        return self.owner.alive and bool(self.owner.ask("features_hold", *given))

    def is_finite(self, like: Tensor) -> bool:
        if self._is_finite is None:
            self._is_finite = bool(coo_entries(self.as_coo(like))[1].sum().isfinite())
        return self._is_finite

    def as_coo(self, like: Tensor) -> Tensor:
        """A copy of the entries, for a matrix of this shape and dtype."""
        count = self.owner.ask("count_features", self.value)
        ids = torch.empty(2, count, dtype=torch.int64, device="cpu")
        values = torch.empty(count, dtype=like.dtype, device="cpu")
        pointers = ids.data_ptr(), values.data_ptr()
        self.owner.call("list_features", like.dtype == torch.float64, self.value, *pointers)
        return torch.sparse_coo_tensor(
            ids, values, like.shape, device="cpu", check_invariants=False
        )


def compress(
    x: Tensor, source: FeatureSource, rate: float = 0.0, seed: int = 0,
    earlier: Features | None = None,
) -> Features | None:  # fmt: skip
    """None for a dense x with too few zeros, and ``earlier`` if that has the same entries."""
    go, known = library(), earlier.value if earlier else 0
    given = torch.get_num_threads(), is_float64(x), byref(source), rate, seed, known
    value = go.ask("features", *given)
    return None if not value else earlier if value == known else Features(go, value)

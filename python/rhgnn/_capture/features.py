"""Dense input features that are mostly zeros.

They are too large to copy, and NumPy may write to them unseen. So a lazy tensor never refers to
them: it is made from a private list of their non-zeros, which costs the one pass that a sparse
product with them needs anyway.
"""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from .._native import tracing
from .._native.torch_internals import coo_entries
from .._ops.backends import compressed
from .calls import Call
from .lazy import Form, Node
from .session import Session

_SAMPLED_ROWS = 16


@tracing.untraced
def is_mostly_zero(x: Any) -> bool:
    """A guess from a few rows of a constant matrix. The product itself looks at them all."""
    if isinstance(x, Node) or x.requires_grad or x.dim() != 2 or x.shape[1] < 32 or not x.is_cpu:
        return False
    sample = x[:: len(x) // _SAMPLED_ROWS + 1]
    return 8 * int(sample.count_nonzero()) < sample.numel()


@dataclass
class Compressed(Form):
    """A private COO matrix, and the token for products with it."""

    matrix: Tensor
    token: Tensor

    def row_moments(self) -> tuple[Tensor, Tensor]:
        """Each row's mean, and the mean of its squares."""
        return _row_moments(self.matrix)


@tracing.whole
def _row_moments(matrix: Tensor) -> tuple[Tensor, Tensor]:
    (ids, values), (rows, columns) = coo_entries(matrix), matrix.shape
    sums = (values.new_zeros(rows).index_add_(0, ids[0], v) for v in (values, values.square()))
    return next(sums) / columns, next(sums) / columns


def lazy_copy(
    session: Session, x: Any, rate: float = 0.0, seed: Tensor | None = None
) -> Tensor | None:
    """A lazy tensor that equals x after this dropout, or None if x has too few zeros."""
    if not is_mostly_zero(x):
        return None
    session.check()
    if (read := _compressed(x, rate, seed)) is None:
        return None
    return session.defer(Compressed(*read), x.shape, x, Call(Tensor.to_dense, read[:1], {}))


@tracing.whole
def _compressed(x: Tensor, rate: float, seed: Tensor | None) -> tuple[Tensor, Tensor] | None:
    if (features := compressed.read(x, None, rate, 0 if seed is None else int(seed))) is None:
        return None
    return (matrix := features.as_coo(x)), compressed.token_for(matrix, features)

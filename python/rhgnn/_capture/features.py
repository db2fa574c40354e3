"""Dense input features that are mostly zeros.

They are too large to copy, and NumPy may write to them unseen. So a lazy tensor never refers to
them: it is made from a private list of their non-zeros, which costs the one pass that a sparse
product with them needs anyway. On a GPU that list is kept, and only dropout's values are new.
"""

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._core.epilogue import activated
from .._core.precision import widened
from .._core.sparse import Factor, weighted
from .._native import tracing
from .._native.torch_internals import coo_entries
from .._ops.activate import drop_entries
from .._ops.backends import compressed
from .._ops.resident import ends
from . import densified
from .calls import Call
from .lazy import Form, Node, form_of, is_row_major
from .session import Session, is_constant, is_cpu_matrix, is_dense

_SAMPLED_ROWS = 16


@tracing.untraced
def is_mostly_zero(x: Any) -> bool:
    """A guess from a few rows of a constant matrix. The product itself looks at them all."""
    if isinstance(x, Node) or x.requires_grad or not is_cpu_matrix(x) or x.shape[1] < 32:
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


@dataclass
class Entries(Form):
    """The entries of a matrix on a GPU. Their places are constant, and their values may vary."""

    factor: Factor

    def row_moments(self) -> tuple[Tensor, Tensor]:
        pairs, values = self.factor
        assert values is not None
        powers = torch.stack([values := widened(values), values.square()], 1)
        means = weighted(powers.new_ones(pairs.num_v, 2), pairs, powers) / pairs.num_v
        return means[:, 0], means[:, 1]

    def has_zeros(self, share: float, device: torch.device) -> bool:
        """Whether every row has at least this share of zeros, whatever the values are."""
        pairs = self.factor.pairs
        filled = Entries(Factor(pairs, torch.ones(pairs.count, device=device))).row_moments()[0]
        return bool(filled.max() <= 1 - share)


def on_device(session: Session, x: Any) -> Factor | None:
    """The entries of a matrix on a GPU, if they are known, or it is a constant of mostly zeros."""
    if isinstance(x, Node):
        return form.factor if (form := form_of(x, Entries)) else None
    if not is_dense(x) or x.is_cpu or x.dim() != 2 or x.shape[1] < 32 or not is_constant(x):
        return None
    session.check()
    return densified.read(session, x, plans=False)


def dropped_by_torch(session: Session, x: Any) -> Tensor | None:
    """The current call, a dropout. Torch's result is known to have no entry that x lacks."""
    if isinstance(x, Node) or (factor := on_device(session, x)) is None:
        return None
    columns, rows = ends(x, factor.pairs)
    y = session.call.run()
    # The mask is drawn, so from here on the call must not be left to torch.
    form, call = Entries(Factor(factor.pairs, y[rows, columns])), Call(Tensor.detach, (y,), {})
    lazy = session.attempt(session.defer, form, y.shape, y, call)
    return y if lazy is None else lazy


def lazy_copy(
    session: Session, x: Any, rate: float = 0.0, seed: Tensor | None = None
) -> Tensor | None:
    """A lazy tensor that equals x after this dropout, or None if x has too few zeros."""
    if (factor := on_device(session, x)) and factor.values is not None and is_row_major(x):
        call = Call(Tensor.detach, (x,), {})
        if rate:
            values = drop_entries(factor.values.float(), rate, seed, factor.pairs)
            drop = functools.partial(activated, relu=False, rate=rate, seed=seed)
            factor, call = Factor(factor.pairs, values), Call(drop, (x,), {})
        return session.defer(Entries(factor), x.shape, x, call)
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

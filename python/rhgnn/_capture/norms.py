"""A layer norm and the linear map after it, where the norm's result need not be written.

With r a row's reciprocal deviation, linear(layer_norm(z)) = r · z Cᵀ + c for a matrix C and a
vector c. So z can stay mostly zeros, or a concatenation of gathered rows.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._core.precision import FULL_PRECISION
from .._core.projection import project_entries, projected
from .._ops.project import project
from .calls import Call
from .dense import is_projection
from .features import Compressed, Entries, lazy_copy
from .gathers import Joined, Rows, Term
from .lazy import Form, Node, Operand, form_of, node_of, real
from .rowwise import fits_linear
from .rules import rule
from .session import Session, is_dense, is_like
from .terms import owned

# Where a row's squared mean is over so many times its variance, z Cᵀ would lose digits.
_MOST_OFFSET = 64


@dataclass
class Normalised(Form):
    input: Operand
    gain: Tensor | None
    shift: Tensor | None
    eps: float

    is_skippable = True

    def folded(self, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """C and c."""
        scaled = weight if self.gain is None else weight * self.gain
        if self.shift is not None:
            bias = functional.linear(self.shift, weight, bias)
        return scaled - scaled.mean(1, keepdim=True), bias

    def scales(self, mean: Tensor, variance: Tensor) -> Tensor | None:
        """r as a column, if it is safe to use. On a GPU, the caller sees to that with no wait."""
        variance = variance + self.eps
        is_safe = not mean.is_cpu or bool((mean.square() <= _MOST_OFFSET * variance).all())
        return variance.rsqrt().unsqueeze(1) if is_safe else None


class NormalisedRows(Normalised):
    is_per_incidence = True


@rule(functional.layer_norm)
def _layer_norm(
    session: Session, input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None,
    eps: Any = 1e-5,
) -> Tensor | None:  # fmt: skip
    if not is_dense(input) or input.dim() != 2 or input.dtype not in FULL_PRECISION:
        return None
    if not isinstance(normalized_shape, tuple | list) or (*normalized_shape,) != input.shape[1:]:
        return None
    given = [vector for vector in (weight, bias) if vector is not None]
    if any(type(v) is Node or not is_like(v, input) or v.shape != input.shape[1:] for v in given):
        return None
    joined, weight, bias = form_of(input, Joined), session.stable(weight), session.stable(bias)
    if joined and all(rows.plain() for rows, _ in joined.parts):
        return session.defer(NormalisedRows(input, weight, bias, eps), input.shape, input)
    if not form_of(input, Compressed | Entries):
        if (copy := lazy_copy(session, input)) is None:
            return None
        input = node_of(copy)
    call = Call(functional.layer_norm, (input, normalized_shape, weight, bias, eps), {})
    return session.defer(Normalised(input, weight, bias, eps), input.shape, input, call)


@dataclass
class _Folded(Form):
    """r · z Cᵀ + c, for compressed features z."""

    features: Compressed | Entries
    scales: Tensor
    centred: Tensor
    shift: Tensor | None

    def compute(self, node: Node) -> Tensor:
        if isinstance(features := self.features, Entries):
            z = project_entries(features.factor, self.centred, None)
        else:
            z = project(features.matrix, self.centred, features.token, None)
        return z * self.scales if self.shift is None else torch.addcmul(self.shift, z, self.scales)


@rule(functional.linear, needs_lazy=True, first=True)
def _linear(session: Session, input: Any, weight: Any, bias: Any = None) -> Tensor | None:
    if not (form := form_of(input, Normalised)) or Node in (type(weight), type(bias)):
        return None
    if not (is_projection if input.device.type == "cpu" else fits_linear)(input, weight, bias):
        return None
    session.check()
    input.check_unedited()
    if form.is_per_incidence:
        return _of_gathered_rows(session, form, weight, bias)
    features = form.input.form
    # A row with a share s of zeros has a squared mean of at most (1 - s) / s times its variance.
    if isinstance(features, Entries) and not features.has_zeros(1 / _MOST_OFFSET, input.device):
        return None
    mean, mean_square = features.row_moments()
    if (scales := form.scales(mean, mean_square - mean.square())) is None:
        return None
    session.note("norm and projection of mostly zeros")
    folded = _Folded(features, scales, *form.folded(weight, bias))
    return real(session.defer(folded, (len(scales), len(weight)), weight, contiguous=True))


def _of_gathered_rows(session: Session, form: Any, weight: Tensor, bias: Any) -> Tensor | None:
    parts, width = form.input.form.parts, form.input.shape[1]
    terms: list[Any] = [owned(rows.terms[0], torch.is_grad_enabled()) for rows, _ in parts]
    sources, moments = [real(term.source) for term in terms], []
    for source, term in zip(sources, terms, strict=True):
        own_mean = source.mean(1)
        own_variance = (source - own_mean.unsqueeze(1)).square().mean(1)
        gathered = (moment.index_select(0, term.index) for moment in (own_mean, own_variance))
        moments.append((source.shape[1] / width, *gathered))
    mean: Any = sum(share * own for share, own, _ in moments)
    variance: Any = sum(share * (v + (own - mean).square()) for share, own, v in moments)
    if (scales := form.scales(mean, variance)) is None:
        return None
    centred, shift = form.folded(weight, bias)
    pieces = centred.split([size for _, size in parts], 1)
    result = []
    for source, piece, term, (_, own, _) in zip(sources, pieces, terms, moments, strict=True):
        if source.is_cpu:
            result.append(Term(projected(source, piece, None), term.index, scales, is_own=True))
            continue
        # Each part loses its own mean first, so that no digits cancel. C's rows add up to 0, and
        # so only the differences between the means are left to add.
        z = functional.linear(source - source.mean(1, keepdim=True), piece)
        result.append(Term(z, term.index, scales, is_own=True))
        if term is not terms[0]:
            offsets = scales * (own - moments[0][1]).unsqueeze(1)
            result.append(Term(piece.sum(1).expand(len(source), -1), term.index, offsets))
    if shift is not None:
        result.append(Term(shift.expand(len(sources[-1]), -1), terms[-1].index))
    session.note("norm and linear map of gathered rows")
    shape = len(scales), len(weight)
    return session.defer(Rows(result, is_shortcut=True), shape, weight, contiguous=True)

"""Each incidence's dot product of two gathered rows, as attention scores are often made."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._core.sparse import dots
from .._native.torch_internals import reshaped
from .._sparse import Incidences
from . import indices
from .gathers import Term, plain_term
from .lazy import Form, Node, form_of, real
from .rules import MULTIPLY, rule
from .session import Session, is_like
from .terms import followed_by, needs_gradient, owned

# A bilinear map makes so many elements at most, for all of its outputs at once.
_MOST_PROJECTED = 1 << 26


@dataclass
class Multiplied(Form):
    """Two plain gathers of one shape, element by element."""

    first: Term
    second: Term

    is_per_incidence = True


@dataclass
class _Dots(Form):
    product: Multiplied
    pairs: Incidences
    bias: Tensor | None

    def compute(self, node: Node) -> Tensor:
        # Torch saves the gathered copies, and so lets the program edit the sources afterwards.
        a, b = (
            (real(t.source).clone() if node.requires_grad else real(t.source)).flatten(1)
            for t in (self.product.first, self.product.second)
        )
        y = reshaped(dots(a, b, self.pairs, math.prod(node.shape[1:])), node.shape)
        return y if self.bias is None else y + self.bias


def _dots(session: Session, product: Multiplied, shape: Any, bias: Tensor | None = None) -> Tensor:
    a, b = product.first, product.second
    assert b.index is not None
    pairs = indices.for_sums(session, a.index, b.index, a.source.shape[0], b.source.shape[0])
    session.note("dot products of gathered rows")
    return real(session.defer(_Dots(product, pairs, bias), shape, a.source, contiguous=True))


def _plain_terms(*operands: Any) -> list[Term] | None:
    terms = [term for operand in operands if (term := plain_term(operand))]
    return terms if len(terms) == len(operands) else None


@rule(*MULTIPLY, needs_lazy=True)
def _multiply(session: Session, input: Any, other: Any) -> Tensor | None:
    if not (terms := _plain_terms(input, other)):
        return None
    if (input.shape, input.dtype) != (other.shape, other.dtype):
        return None
    return session.defer(Multiplied(*terms), input.shape, input)


@rule("sum", needs_lazy=True)
def _sum(session: Session, input: Any, dim: Any = None, keepdim: Any = False) -> Tensor | None:
    if not (product := form_of(input, Multiplied)) or dim not in (-1, input.dim() - 1):
        return None
    return _dots(session, product, (*input.shape[:-1], 1) if keepdim else input.shape[:-1])


def _projected(x: Tensor, weight: Tensor) -> Tensor:
    """For each row and output, the row times that output's matrix."""
    return torch.einsum("ri,oij->roj", x, weight)


@rule("bilinear")
def _bilinear(
    session: Session, input1: Any, input2: Any, weight: Any, bias: Any = None
) -> Tensor | None:
    """A projection and a dot product. Torch's own kernel is many times slower than those two."""
    if not all(is_like(t, input1) for t in (input1, input2, weight)):
        return None
    if input1.dim() != 2 or weight.dim() != 3 or not weight.numel():
        return None
    count, (outputs, first, second) = input1.shape[0], weight.shape
    if (input1.shape[1], input2.shape) != (first, (count, second)):
        return None
    if bias is not None and not (is_like(bias, input1) and bias.shape == (outputs,)):
        return None
    if not count * first >= indices.SMALLEST or count * outputs * second > _MOST_PROJECTED:
        return None
    session.check()
    weight, bias = session.stable(real(weight)), session.stable(real(bias))
    if terms := _plain_terms(input1, input2):
        a = followed_by(
            owned(terms[0], needs_gradient(weight)), (outputs, second), _projected, weight
        )
        b = followed_by(owned(terms[1], False), (outputs * second,), Tensor.repeat, 1, outputs)
        return _dots(session, Multiplied(a, b), (count, outputs), bias)
    session.note("bilinear map")
    y = (_projected(real(input1), weight) * real(input2).unsqueeze(1)).sum(2).contiguous()
    return y if bias is None else y + bias

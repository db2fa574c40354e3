"""Constant matrices that the program makes dense, though few of their entries are not zero.

``H.to_dense()`` and ``torch.diag(d)`` stay lists of entries through transposes, scalings and
products with a diagonal, until they are summed, made sparse again, or multiply something. So
does what is made in those ways from a dense matrix that is known to be mostly zeros.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._core.precision import narrowed, widened
from .._core.sparse import Factor, factor_of
from .._native import tracing
from .._native.abi import LayerSpec
from .._native.torch_internals import coo_entries, edit_count, stored_values
from .._ops.backends import choice
from .._ops.placement import most_entries
from . import indices
from .calls import Call
from .lazy import Form, Node, form_of, node_of
from .rules import DIVIDE, DIVIDING, MULTIPLY, TRANSPOSE, is_number, rule, second_factor
from .session import UNSEEN, Session, is_constant, is_cpu_matrix, is_dense, is_like, is_plain
from .transposes import transposes

# With fewer elements than this, torch's dense product is as quick as a call of ours.
FEWEST = 1 << 16
_MOST_SHAPES, _SAMPLED_ROWS = 64, 16
# A matrix is read once for all of its products, which are taken to be so wide.
_USUAL_WIDTH = 128
_LAYOUTS = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)


def is_sparse(matrix: Any) -> bool:
    return (
        is_plain(matrix) and matrix.layout in _LAYOUTS and matrix.dim() == 2
        and not matrix.dense_dim() and is_dense(stored_values(matrix))
    )  # fmt: skip


def is_finite(tensor: Tensor) -> bool:
    """It may also say no where the numbers are so large that their sum is not."""
    return bool(widened(tensor.detach()).sum().isfinite())


def coo(ids: Tensor, values: Tensor, shape: Any) -> Tensor:
    return torch.sparse_coo_tensor(ids, values, shape, check_invariants=False)


@dataclass
class Densified(Form):
    """Entries that nothing edits. Those at one place add up."""

    ids: Tensor
    values: Tensor
    is_diagonal: bool = False


def _on_device(session: Session, matrix: Tensor, plans: bool) -> Factor | None:
    """A GPU's dense products are quick, so it reads only a very sparse matrix that recurs."""
    rows, columns = matrix.shape
    most = most_entries(LayerSpec(rows, in_width=columns, out_width=_USUAL_WIDTH))
    if not most or not choice.kernels_for(matrix) or (peaks := _peaks(matrix, most)) is None:
        return None
    if not indices.is_reused(session, peaks):
        session.step_aside("product with mostly zeros", UNSEEN)
    factor = factor_of(matrix, is_new=not plans)
    return factor if factor and factor.pairs.count <= most else None


@tracing.untraced
def _peaks(matrix: Tensor, most: int) -> Tensor | None:
    """Where some rows are largest, which tells matrices apart. None if they have too few zeros."""
    sample = matrix[:: len(matrix) // _SAMPLED_ROWS + 1]
    is_dense = int(sample.count_nonzero()) * len(matrix) > 2 * most * len(sample)
    return None if is_dense else sample.argmax(1)


def read(session: Session, matrix: Tensor, plans: bool = True) -> Factor | None:
    """A dense matrix is compared once a forward pass, unless NumPy could have changed it since.

    Without ``plans``, a GPU's entries stay there.
    """
    if matrix.layout != torch.strided:
        return factor_of(matrix)
    if not matrix.is_contiguous() and matrix.t().is_contiguous():
        return (factor := read(session, matrix.t(), plans)) and factor.t()
    place = matrix.untyped_storage(), matrix.storage_offset()
    key = *place, matrix.shape, matrix.stride(), matrix.dtype, edit_count(matrix), plans
    if key not in session.matrices or session.is_volatile(matrix):
        found = factor_of(matrix) if matrix.is_cpu else _on_device(session, matrix, plans)
        if found is None and not matrix.is_cpu:
            return None  # it may be any layer's input, which must not be kept alive
        session.matrices[key] = matrix, found
    sizes, shapes = frozenset(matrix.shape), session.habits.mostly_zero
    if (factor := session.matrices[key][1]) is None:
        shapes.discard(sizes)
    elif len(shapes) < _MOST_SHAPES:
        shapes.add(sizes)
    return factor


def _recurs(session: Session, matrix: Tensor) -> bool:
    """Reading a new matrix costs more than torch's pass over it, so this asks its storage."""
    noted = vars(matrix.untyped_storage())
    return noted.setdefault("_rhgnn_first_step", session.number) != session.number


def _stored_entries(matrix: Any) -> Densified | None:
    if not is_sparse(matrix) or not is_constant(matrix):
        return None
    ids, values = coo_entries(matrix.detach().to_sparse_coo())
    return Densified(ids.clone(), values.clone())


def _is_familiar(session: Session, matrix: Any) -> bool:
    """Whether the program holds it as a dense matrix, which is likely to be mostly zeros."""
    if isinstance(matrix, Node):
        return isinstance(matrix.form, Densified)
    known = session.habits.mostly_zero
    return (
        bool(known) and is_dense(matrix) and matrix.dim() == 2 and frozenset(matrix.shape) in known
    )


def _entries(session: Session, matrix: Any) -> Densified | None:
    if isinstance(matrix, Node):
        return form_of(matrix, Densified)
    if not is_dense(matrix):
        return _stored_entries(matrix)
    if matrix.dim() != 2 or not is_constant(matrix) or session.is_volatile(matrix):
        return None
    session.check()
    if (factor := read(session, matrix.detach())) is None or factor.values is None:
        return None
    ids: Any = factor.pairs.edges, factor.pairs.members
    return Densified(torch.stack(ids).to(matrix.device, torch.int64), factor.values)


def is_product_by_column(session: Session, right: Any) -> bool:
    """Whether torch makes this product from the transposes, which leaves it column-major."""
    return is_sparse(right) and (
        right.layout == torch.sparse_coo or session.call.func is torch.sparse.mm
    )


def _written_out(ids: Tensor, values: Tensor, shape: Any, by_column: bool) -> Tensor:
    matrix = coo(ids, values, shape)
    return matrix.t().to_dense().t().clone() if by_column else matrix.to_dense()


def _defer(session: Session, form: Densified, shape: Any, by_column: bool = False) -> Tensor:
    call = Call(_written_out, (form.ids, form.values, shape, by_column), {})
    lazy = session.defer(form, shape, form.values, call)
    node_of(lazy).is_row_major = not by_column
    return lazy


@rule("to_dense")
def _to_dense(session: Session, input: Any) -> Tensor | None:
    if isinstance(input, Node) or input.numel() < FEWEST or not (form := _stored_entries(input)):
        return None
    return _defer(session, form, input.shape)


@rule("diag", "diag_embed", "diagflat")
def _diag(session: Session, input: Any) -> Tensor | None:
    if isinstance(input, Node) or not is_dense(input) or input.dim() != 1:
        return None
    if (size := len(input)) ** 2 < FEWEST or not is_constant(input):
        return None
    ids = torch.arange(size, device=input.device).repeat(2, 1)
    return _defer(session, Densified(ids, input.detach().clone(), True), (size, size))


@rule(*TRANSPOSE, needs_lazy=True)
def _transpose(session: Session, input: Any = None, *args: Any, **kwargs: Any) -> Tensor | None:
    if not (form := form_of(input, Densified)) or not transposes(session, args, kwargs):
        return None
    swapped = Densified(form.ids.flip(0), form.values, form.is_diagonal)
    view = session.view(swapped, input.shape[::-1], input)
    node_of(view).is_row_major = False
    return view


@rule("sum")
def _degrees(session: Session, input: Any, dim: Any = None, keepdim: Any = False) -> Tensor | None:
    if type(dim) is not int or not -2 <= dim < 2 or not _is_familiar(session, input):
        return None
    if not (form := _entries(session, input)):
        return None
    session.check("sum of a matrix of mostly zeros")
    kept = 1 - dim % 2
    values = widened(form.values)
    sums = narrowed(
        values.new_zeros(input.shape[kept]).index_add_(0, form.ids[kept], values), input
    )
    return sums.unsqueeze(dim) if keepdim else sums


@rule("nonzero")
def _nonzero(session: Session, input: Any, as_tuple: Any = False) -> Any:
    """Comparing a matrix with its known entries is many times quicker than torch's search."""
    if isinstance(input, Node) or not is_cpu_matrix(input) or input.numel() < FEWEST:
        return None
    if not input.is_contiguous() or not is_constant(input) or not _recurs(session, input):
        return None
    session.check()
    if (factor := read(session, input.detach())) is None:
        return None
    session.note("search for the entries of a matrix")
    ids: Any = factor.pairs.edges, factor.pairs.members
    found = torch.stack(ids).long().t()
    return found.unbind(1) if as_tuple else found


@rule("to_sparse", "to_sparse_coo", "to_sparse_csr", "to_sparse_csc", needs_lazy=True)
def _to_sparse(session: Session, input: Any) -> Tensor | None:
    if not (form := form_of(input, Densified)):
        return None
    session.check("sparse matrix made dense, and sparse again")
    ids, values = coo_entries(coo(form.ids, form.values, input.shape).coalesce())
    kept = values.nonzero().squeeze(1)
    matrix = torch.sparse_coo_tensor(
        ids.index_select(1, kept), values.index_select(0, kept), input.shape,
        check_invariants=False, is_coalesced=True,
    )  # fmt: skip
    return session.call.func(matrix)


@rule(*MULTIPLY, *DIVIDE)
def _scale(session: Session, input: Any, other: Any) -> Tensor | None:
    """By a number, a row or a column that leaves the zeros as they are."""
    func = session.call.func
    if not _is_familiar(session, input):
        if func in DIVIDING or not _is_familiar(session, other):
            return None
        input, other = other, input
    if isinstance(other, Node):
        return None
    scales = (
        torch.full((), other, dtype=input.dtype, device=input.device) if is_number(other) else other
    )
    if not is_like(scales, input) or not is_constant(scales):
        return None
    rows, columns = input.shape
    if scales.shape not in ((), (1,), (1, 1), (columns,), (1, columns), (rows, 1)):
        return None
    apply = Tensor.div if func in DIVIDING else Tensor.mul
    if not is_finite(apply(torch.zeros_like(scales), scales)):
        return None
    if not (form := _entries(session, input)):
        return None
    values = apply(form.values, scales.expand(rows, columns)[form.ids[0], form.ids[1]])
    if not is_finite(values):
        return None
    call = Call(apply, (input, session.stable(other)), {})
    return session.defer(Densified(form.ids, values, form.is_diagonal), input.shape, input, call)


@rule("matmul", "mm", "__matmul__", "spmm", torch.sparse.mm, needs_lazy=True)
def _matmul(session: Session, input: Any, other: Any = None, mat2: Any = None) -> Tensor | None:
    """A product with a diagonal matrix scales the rows or the columns of the other."""
    operands = input, second_factor(other, mat2)
    forms = [form_of(operand, Densified) for operand in operands]
    side = next((i for i, form in enumerate(forms) if form and form.is_diagonal), None)
    if side is None or not (form := _entries(session, operands[1 - side])):
        return None
    scales, shape = forms[side].values, operands[1 - side].shape
    if (len(scales), scales.dtype) != (shape[side], form.values.dtype):
        return None
    values = form.values * scales.index_select(0, form.ids[side])
    if not (is_finite(scales) and is_finite(values)):
        return None
    session.check("product with a diagonal matrix")
    product = Densified(form.ids, values, form.is_diagonal)
    return _defer(session, product, shape, is_product_by_column(session, operands[1]))

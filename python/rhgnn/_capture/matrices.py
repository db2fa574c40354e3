"""Products with a matrix that is sparse, or constant and mostly zeros."""

import functools
from typing import Any

import torch
from torch import Tensor

from .._core.precision import narrowed, widened
from .._core.projection import zeros_times
from .._core.sparse import Factor, factor_of, product, weighted
from .._native.torch_internals import coo_entries, is_weight, reshaped, stored_values
from .._sparse import Incidences
from . import densified, indices, learned, zeros
from .calls import Call
from .chains import Added, DenseHop, Hop, Projected, Reduced
from .densified import Densified, coo, is_finite, is_sparse
from .gathers import as_source
from .layers import may_go_last
from .lazy import Node, form_of, is_row_major, node_of, real
from .rules import is_number, rule, second_factor, spellings
from .session import (
    UNSEEN,
    Session,
    is_constant,
    is_cpu_matrix,
    is_dense,
    is_like,
    is_plain,
    may_read,
)

# With fewer entries than this, torch's sparse product is as quick as a call of ours.
FEWEST_STORED = 1 << 9
PRODUCTS = "matmul", "mm", "__matmul__", "spmm", torch.sparse.mm
_DENSE_GRADIENT = "its gradient is dense, unlike torch.sparse.mm's"
_BROADCASTING = frozenset(spellings("matmul", "__matmul__"))


def _has_sparse_gradient(session: Session, matrix: Tensor) -> bool:
    """Whether torch gives it a gradient at its entries alone. Other spellings give a dense one."""
    is_coo = matrix.layout == torch.sparse_coo and matrix.is_cpu
    return is_coo and session.call.func is torch.sparse.mm


def _times_constant(pairs: Incidences, matrix: Tensor, values: Tensor, x: Tensor) -> Tensor:
    """The matrix is an operand so that a write to any of its arrays makes the product first."""
    return product(x, [Factor(pairs, values)])


def _times_learned(pairs: Incidences, matrix: Tensor, values: Tensor, x: Tensor) -> Tensor:
    return reshaped(weighted(x, pairs, values), (-1, x.shape[1]))


def _is_diagonal(matrix: Tensor) -> bool:
    """Whether its entries are (0, 0), (1, 1) and so on, to the last row."""
    size = stored_values(matrix).shape[0]
    if matrix.shape != (size, size) or not may_read(matrix):
        return False
    ids = coo_entries(matrix.detach().to_sparse_coo())[0]
    return ids.equal(torch.arange(size, device=ids.device).expand(2, size))


def is_new(session: Session, matrix: Tensor) -> bool:
    """Sorting a matrix's entries costs more than one product with it saves."""
    if matrix.layout == torch.sparse_coo:
        index = coo_entries(matrix)[0][1]
    else:
        index = matrix.col_indices() if matrix.layout == torch.sparse_csr else matrix.row_indices()
    return not indices.is_reused(session, index)


def pays_at_once(matrix: Tensor) -> bool:
    """Torch's product takes about as long for each entry as a gather does for a row of 32."""
    return matrix.is_cpu and 32 * stored_values(matrix).numel() >= indices.PAYS_AT_ONCE


def _sparse_product(session: Session, matrix: Tensor, x: Any) -> Tensor | None:
    operation, values = "product with a sparse matrix", stored_values(matrix)
    if values.numel() < FEWEST_STORED:
        return session.decline(operation, "it is too small to gain")
    # For learned values, torch's gradient is a dense product, which costs more than any reading.
    is_learned = matrix.requires_grad and torch.is_grad_enabled()
    session.habits.aggregates = True
    if (is_first := not is_learned and is_new(session, matrix)) and not pays_at_once(matrix):
        return session.decline(operation, UNSEEN)
    session.check()
    if is_learned and not _has_sparse_gradient(session, matrix):
        y = learned.times(session, matrix, x)
        session.note(operation, _DENSE_GRADIENT if y is None else None)
        return y
    x, shape = session.stable(as_source(x)), (matrix.shape[0], x.shape[1])
    form: Hop | Reduced
    if is_learned:
        matrix = matrix.coalesce()
        (target, source), values = matrix.indices(), session.stable(matrix.values()).unsqueeze(1)
        pairs = indices.for_sums(session, source, target, x.shape[0], shape[0])
        form, times = Reduced(x, pairs, values, "sum"), _times_learned
    else:
        if _is_diagonal(matrix) and is_row_major(x) and is_finite(values):
            session.note("product with a diagonal matrix")
            scaled = session.instead(Tensor.mul, x, column := values.detach().unsqueeze(1).clone())
            return real(x) * column if scaled is None else scaled
        if (factor := factor_of(matrix.detach(), is_first)) is None:
            return None
        pairs, values = factor.pairs, session.stable(factor.values)
        form, times = Hop(x, Factor(pairs, values)), _times_constant
    session.note(operation)
    call = Call(functools.partial(times, pairs), (matrix.detach(), values, x), {})
    return session.defer(form, shape, x, call, contiguous=True)


def _dense_product(session: Session, matrix: Tensor, x: Any) -> Tensor | None:
    """The matrix is dense in the program, though it may be a COO tensor here."""
    operation = "product with a dense matrix"
    if matrix.numel() < densified.FEWEST:
        return session.decline(operation, "it is too small to gain")
    session.check()
    if (factor := densified.read(session, matrix)) is None:
        return session.decline(operation, "too few of its entries are zero")
    session.habits.aggregates = True
    session.note(operation)
    if not matrix.is_cpu:
        return _on_device(session, factor, real(x))
    linear = form_of(x, Projected)
    if not linear or (linear.token is None and not may_go_last(linear.input, x.shape[1])):
        return zeros.times(factor, real(x))
    call = Call(functools.partial(zeros.times, factor), (x,), {})
    return session.defer(DenseHop(x, factor), (len(matrix), x.shape[1]), x, call, contiguous=True)


def _on_device(session: Session, factor: Factor, x: Tensor) -> Tensor:
    """An aggregation with a bias, which spreads a NaN as the matrix's zeros would."""
    row, shape = zeros_times(wide := widened(x)), (factor.pairs.num_e, x.shape[1])
    if wide is not x:  # the row's gradient could overflow in half precision
        return narrowed(product(wide, [factor], bias=row), x)
    call = Call(functools.partial(product, factors=[factor]), (x,), {})
    hop = node_of(session.defer(Hop(x, factor), shape, x, call, contiguous=True))
    return session.defer(Added(hop, row), shape, x, Call(Tensor.add, (hop, row), {}))


def _may_be_mostly_zero(matrix: Any) -> bool:
    if isinstance(matrix, Node):
        return form_of(matrix, Densified) is not None
    is_read = is_cpu_matrix(matrix) or (
        is_dense(matrix) and matrix.dim() == 2 and not matrix.is_cpu
    )
    return is_read and not is_weight(matrix) and is_constant(matrix)


def _fits(matrix: Any, x: Any, dim: int, summed: int = 1) -> bool:
    """Whether a dimension of the matrix can be summed with one of x."""
    if not is_dense(x) or not x.numel() or not -x.dim() <= dim < x.dim():
        return False
    return (matrix.shape[summed], matrix.dtype, matrix.device) == (x.shape[dim], x.dtype, x.device)


def _product(session: Session, matrix: Any, x: Any, transposed: bool = False) -> Tensor | None:
    """The matrix is sparse, or may be mostly zeros, and fits x, which has two dimensions."""
    stored = matrix
    if form := form_of(matrix, Densified):
        stored = coo(form.ids, form.values, matrix.shape)
    stored = stored.t() if transposed else stored
    if is_sparse(matrix):
        return _sparse_product(session, stored, x)
    return _dense_product(session, stored.detach(), x)


def _along(session: Session, matrix: Any, x: Any, dim: int, transposed: bool = False) -> Any:
    """The product along a dimension of x, with the matrix's rows as the result's first one."""
    is_large = is_sparse(matrix) or matrix.numel() >= densified.FEWEST
    if not is_large or not _fits(matrix, x, dim, int(not transposed)):
        return None
    moved = real(x).movedim(dim, 0)
    y = _product(session, matrix, moved.reshape(len(moved), -1), transposed)
    return None if y is None else reshaped(real(y), (-1, *moved.shape[1:]))


@rule(*PRODUCTS)
def _matmul(session: Session, input: Any, other: Any = None, mat2: Any = None) -> Tensor | None:
    other, broadcasts = second_factor(other, mat2), session.call.func in _BROADCASTING
    if is_sparse(other) or form_of(other, Densified):
        if not is_dense(input) or not (input.dim() == 2 or (broadcasts and type(other) is Node)):
            return None
        y = _along(session, other, input, -1, transposed=True)
        if y is None:
            return None
        is_by_column = densified.is_product_by_column(session, other)
        return y.t().clone() if is_by_column else y.movedim(0, -1).contiguous()
    if not is_dense(other):
        return None
    is_stored = is_sparse(input)
    if not is_stored and (is_weight(other) or not _may_be_mostly_zero(input)):
        return None  # a projection
    if other.dim() == 2:
        return _product(session, input, other) if _fits(input, other, 0) else None
    if not broadcasts or (is_stored and other.dim() > 2):
        return None
    dim = max(other.dim() - 2, 0)
    y = _along(session, input, other, dim)
    return None if y is None else y.movedim(0, dim).contiguous()


@rule("addmm", torch.sparse.addmm)
def _addmm(
    session: Session, input: Any, mat1: Any, mat2: Any, beta: Any = 1, alpha: Any = 1
) -> Tensor | None:
    if not (is_sparse(mat1) and _fits(mat1, mat2, 0) and mat2.dim() == 2):
        return None
    if not is_like(input, mat2, (mat1.shape[0], mat2.shape[1])):
        return None
    if not (is_number(alpha) and is_number(beta) and alpha and beta):
        return None  # torch does not read what it scales by zero
    if (y := _product(session, mat1, mat2)) is None:
        return None
    y = real(y) if alpha == 1 else real(y) * alpha
    return y.add(real(input), alpha=beta)


@rule("bmm")
def _bmm(session: Session, input: Any, mat2: Any) -> Tensor | None:
    """A batch of constant COO matrices is one matrix, with them along its diagonal."""
    if not is_plain(input) or input.layout != torch.sparse_coo or not may_read(input):
        return None
    if input.sparse_dim() != 3 or input.dim() != 3 or input.requires_grad or not is_dense(mat2):
        return None
    count, rows, columns = input.shape
    if mat2.shape[:-1] != (count, columns) or not _fits(input, mat2, 1, 2):
        return None
    ids, values = coo_entries(input)
    places = torch.stack([ids[1] + ids[0] * rows, ids[2] + ids[0] * columns])
    matrix = coo(places, values, (count * rows, count * columns))
    y = _product(session, matrix, real(mat2).flatten(0, 1))
    return None if y is None else reshaped(real(y), (count, rows, -1))


@rule("einsum")
def _einsum(session: Session, equation: Any = None, *operands: Any) -> Tensor | None:
    """The equations that sum one dimension of a matrix with one of the operand after it."""
    if not isinstance(equation, str) or len(operands) != 2 or not _may_be_mostly_zero(operands[0]):
        return None
    (matrix, x), (inputs, _, output) = operands, equation.replace(" ", "").partition("->")
    first, _, second = inputs.partition(",")
    kept, summed = set(first) & set(output), set(first) & set(second)
    if not (first + second + output).isalpha() or not is_dense(x) or len(second) != x.dim():
        return None
    if (len(first), len(kept), len(summed)) != (2, 1, 1) or len(set(second)) != len(second):
        return None
    (row,), (column,) = kept, summed
    letters = row + second.replace(column, "")
    if row == column or sorted(letters) != sorted(output):
        return None
    y = _along(session, matrix, x, second.index(column), transposed=first[0] == column)
    if y is None:
        return None
    laid_out = _memory_order(f"{first},{second}->{output}", x.dim())
    y = y.permute([*map(letters.index, laid_out)]).contiguous()
    return y.permute([*map(laid_out.index, output)])


@functools.lru_cache(256)
def _memory_order(equation: str, dims: int) -> str:
    """The result's letters as torch lays them out, outermost first."""
    operands = (torch.zeros([2] * count, device="cpu") for count in (2, dims))
    steps = torch.einsum(equation, *operands).stride()
    return "".join(letter for _, letter in sorted(zip(steps, equation[-dims:], strict=True)))[::-1]

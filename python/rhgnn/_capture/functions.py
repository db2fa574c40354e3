"""Products inside an ``autograd.Function``, as in the ``SparseMM`` that many models define.

Nothing there is recorded for a gradient, so each product is made at once. A Function whose
forward pass had one has its backward pass watched too, where the rules apply as they do anywhere.
"""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._core.sparse import dots, factor_of, product, weighted
from .._native import torch_internals
from .._native.torch_internals import is_weight
from .._ops.project import compress, project, weight_grad
from .._sparse.pairs import listed
from . import indices, matrices
from .calls import Call, leaves
from .dense import is_projection
from .densified import is_finite, is_sparse
from .features import is_mostly_zero
from .lazy import Form, form_of, real
from .matrices import PRODUCTS
from .replay.taped import Taped
from .rules import rule, second_factor
from .session import UNSEEN, Habits, Session, is_cpu_matrix, is_dense, local

# By its state, each dense matrix of mostly zeros that was read, with its token.
_Compressed = dict[Any, tuple[Tensor, Tensor]]
# A product is left lazy if it is so many times larger than its factors, or than the part used.
_LEAST_GROWTH = 4


def _is_special() -> bool:
    return torch_internals.is_any_autocast_enabled() or torch_internals.is_intercepted()


def _may_replace(matrix: Any, x: Any) -> bool:
    return (
        not torch.is_grad_enabled() and is_cpu_matrix(x) and x.numel() > 0
        and (is_sparse(matrix) or is_dense(matrix))
        and (matrix.shape[1:], matrix.dtype, matrix.device) == (x.shape[:1], x.dtype, x.device)
        and not _is_special()
    )  # fmt: skip


def _is_large(matrix: Tensor) -> bool:
    return torch_internals.stored_values(matrix).numel() >= matrices.FEWEST_STORED


def _state(matrix: Tensor) -> Any:
    return matrix.data_ptr(), matrix.shape, matrix.stride(), torch_internals.edit_count(matrix)


class _Backward(Session):
    def __init__(self, habits: Habits, number: int, compressed: _Compressed) -> None:
        super().__init__(habits, {})
        # An index that is new in the forward pass is no less so in the backward one.
        self.number, self.compressed = number, compressed

    def check(self, operation: str | None = None) -> None:
        if torch.is_grad_enabled() or _is_special():
            self.step_aside("call", "a backward pass records it for a gradient")

    def note(self, operation: str, reason: str | None = None) -> None:
        pass  # no module is running, to which the profile could ascribe it


@contextlib.contextmanager
def _watching(*args: Any) -> Iterator[None]:
    outer = local.session
    local.session = session = _Backward(*args)
    try:
        with session:
            yield
    finally:
        local.session = outer
        session.settle()


@rule(*PRODUCTS, first=True)
def _product(session: Session, input: Any, other: Any = None, mat2: Any = None) -> Tensor | None:
    other = second_factor(other, mat2)
    if not (torch_internals.in_function() or isinstance(session, _Backward)):
        return None
    if not _may_replace(input, other):
        return None
    if isinstance(session, _Backward):
        return _in_backward(session, real(input), real(other))
    context = torch_internals.running_function()
    origin = "" if context is None else torch_internals.function_of(context).__module__
    if origin.startswith("torch.") or torch_internals.has_saved_tensor_hooks():
        return None  # it is repeated unwatched, and should give the same bits then
    matrix, x, token = real(input), real(other), None
    if matrix.layout != torch.strided:
        operation, result = "product with a sparse matrix", _sparse_product(session, matrix, x)
    elif is_projection(matrix, x.t(), None) and not is_weight(matrix) and is_mostly_zero(matrix):
        operation, token = "projection of mostly zeros", compress(matrix.detach())
        result = project(matrix.detach(), x.detach().t(), token, None) if is_finite(x) else None
    else:
        return None
    if result is not None:
        session.habits.aggregates |= token is None
        session.note(operation)
        if context is not None:
            known = _watch_backward(session, context)
            if token is not None:
                known.setdefault(_state(matrix), (matrix.detach(), token))
    return result


def _sparse_product(session: Session, matrix: Tensor, x: Tensor) -> Tensor | None:
    if not _is_large(matrix):
        return None
    if (is_new := matrices.is_new(session, matrix)) and not matrices.pays_at_once(matrix):
        session.step_aside("product with a sparse matrix", UNSEEN)
    if (factor := factor_of(matrix.detach(), is_new)) is None or factor.values is None:
        return None
    # Learned values arrive here as constants, and an evaluation's come again in the next step.
    if is_new or not indices.is_reused(session, factor.values, steps=2):
        return weighted(x.detach(), factor.pairs, factor.values.unsqueeze(1))
    return product(x.detach(), [factor], saves=False)


def _show_arguments(kind: Any) -> None:
    """Has the Function leave lazy the gathered rows that were skipped, and that it is not given.

    Capture is not otherwise shown a Function's arguments, and so makes every tensor real.
    """

    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        usual = super(kind, cls).apply
        session = None if torch.compiler.is_compiling() else local.session
        if session is None or isinstance(session, Taped):
            return usual(*args, **kwargs)
        given, outer = set(map(id, leaves((args, kwargs)))), session.spared
        skipped = (node for node in session.held() if node.is_per_incidence and node.children)
        session.spared = [node for node in skipped if id(node.tensor()) not in given]
        try:
            return usual(*args, **kwargs)
        finally:
            session.spared = outer

    torch_internals.never_compile(apply)
    kind.apply = classmethod(apply)


def _watch_backward(session: Session, context: Any) -> _Compressed:
    if (compressed := vars(context).get("_rhgnn_compressed")) is None:
        compressed = context._rhgnn_compressed = _Compressed()
        watching = functools.partial(_watching, session.habits, session.number, compressed)
        torch_internals.around_backward(context, watching)
        if "apply" not in vars(kind := torch_internals.function_of(context)):
            _show_arguments(kind)
    return compressed


def _in_backward(session: _Backward, matrix: Tensor, x: Tensor) -> Tensor | None:
    if matrix.layout != torch.strided:
        return _sparse_product(session, matrix, x)
    if (known := session.compressed.get(_state(matrix.t()))) and is_finite(x):
        return weight_grad(known[0], x.contiguous(), known[1]).t().contiguous()
    shape = matrix.shape[0], x.shape[1]
    if shape[0] * shape[1] < max(indices.SMALLEST, _LEAST_GROWTH * (matrix.numel() + x.numel())):
        return None
    form = _Outer(session.stable(matrix), session.stable(x))
    call = Call(torch.mm, (form.left, form.right), {})
    return session.defer(form, shape, x, call, contiguous=True)


@dataclass
class _Outer(Form):
    """A product that is much larger than its factors, perhaps flattened.

    The gradient of a sparse matrix's values is often picked out of one.
    """

    left: Tensor
    right: Tensor


@rule("view", "reshape", "flatten", needs_lazy=True)
def _flatten(session: Session, input: Any, *sizes: Any) -> Tensor | None:
    if not (form := form_of(input, _Outer)) or sizes not in ((), (-1,), (input.numel(),)):
        return None
    is_valid = (session.call.func.__name__ == "flatten") == (not sizes)
    return session.view(form, (input.numel(),), input) if is_valid else None


@rule("__getitem__", needs_lazy=True, first=True)
def _pick(session: Session, input: Any, key: Any) -> Tensor | None:
    if not (form := form_of(input, _Outer)):
        return None
    ids, (rows, columns) = (
        key if type(key) is tuple else (key,),
        (len(form.left), form.right.shape[1]),
    )
    if len(ids) != input.dim() or not all(indices.is_index(each, input.device) for each in ids):
        return None
    if ids[0].shape != ids[-1].shape or not 0 < _LEAST_GROWTH * len(ids[0]) <= input.numel():
        return None
    if not all(map(indices.is_within, ids, input.shape)):
        return None
    if len(ids) == 1:
        ids = (row := ids[0] // columns), ids[0] - row * columns
    return dots(form.left, form.right.t(), listed(ids[0], ids[1], rows, columns), 1).squeeze(1)

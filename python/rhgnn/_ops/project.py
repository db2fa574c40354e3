"""x · weightᵀ into reused memory, as a sparse product where x is sparse or mostly zeros.

``compress`` reads x once and hangs the result on a token, which the products take. A token that
has lost its load, by being copied, only costs a second reading.
"""

from typing import Any

import torch
from torch import Tensor

from .._native import buffers
from .._native.graph import address
from .._native.library import Handle, library
from .registry import borrowed, define, is_precise

_DENSE, _CSR32, _CSR64, _COO = range(4)
_UNREAD = object()


def _read(x: Tensor, rows: Tensor | None) -> Handle | None:
    major: Tensor | None
    minor: Tensor | None
    if x.layout == torch.strided:
        layout, major, minor, values = _DENSE, None, None, x.contiguous()
    elif x.layout == torch.sparse_coo:
        layout, (major, minor), values = _COO, x._indices().contiguous(), x._values().contiguous()
    else:
        major, minor = x.crow_indices().contiguous(), x.col_indices().contiguous()
        layout, values = _CSR64 if major.dtype == torch.int64 else _CSR32, x.values().contiguous()
        if (major.shape, minor.shape, minor.dtype) != ((len(x) + 1,), values.shape, major.dtype):
            raise ValueError("the sparse features' indices do not match their shape and values")
    rows = None if rows is None else rows.to(torch.int32).contiguous()
    go = library()
    value = go.ask(
        "features", torch.get_num_threads(), is_precise(x), layout, *x.shape, values.numel(),
        address(major), address(minor), values.data_ptr(),
        -1 if rows is None else rows.numel(), address(rows),
    )  # fmt: skip
    return Handle(go, value) if value else None


def _compress(x: Tensor, rows: Tensor | None) -> Tensor:
    token = torch.zeros(1, dtype=torch.uint8, device="cpu")
    storage: Any = token.untyped_storage()
    storage._rhgnn_features = (x.shape, x.dtype, _count(x, rows)), _read(x, rows)
    return token


def _count(x: Tensor, rows: Tensor | None) -> int:
    return x.shape[0] if rows is None else rows.shape[0]


def features(x: Tensor, rows: Tensor | None, token: Tensor | None) -> Handle | None:
    """The compressed rows of x, or None if they are to be multiplied as they are."""
    if token is None:
        return None
    read_as, handle = getattr(token.untyped_storage(), "_rhgnn_features", (_UNREAD, None))
    if read_as != (x.shape, x.dtype, _count(x, rows)) or (handle and not handle.owner.alive):
        return _read(x, rows)
    return handle


compress = define(
    "compress(Tensor x, Tensor? rows) -> Tensor",
    _compress,
    lambda x, rows: torch.empty(1, dtype=torch.uint8, device=x.device),
)


def _multiply(sparse: Handle, backward: bool, width: int, given: Tensor, out: Tensor) -> Tensor:
    go, threads = sparse.owner, torch.get_num_threads()
    size, precise = go.ask("project_scratch", threads, sparse.value, width), is_precise(out)
    scratch = buffers.Scratch(size, precise)
    go.call(
        "project", threads, precise, sparse.value, backward, width, size,
        given.data_ptr(), out.data_ptr(), scratch.address,
    )  # fmt: skip
    return out


def _project(x: Tensor, weight: Tensor, rows: Tensor | None, token: Tensor | None) -> Tensor:
    width = weight.shape[0]
    out, sparse = buffers.empty(weight, _count(x, rows), width), features(x, rows, token)
    if sparse is None:
        return torch.mm(x if rows is None else x[rows], weight.t(), out=out)
    return _multiply(sparse, False, width, borrowed(weight, x, width, x.shape[1]), out)


def _weight_grad(x: Tensor, grad: Tensor, rows: Tensor | None, token: Tensor | None) -> Tensor:
    width, sparse = grad.shape[1], features(x, rows, token)
    if sparse is None:
        return torch.mm(grad.t(), x if rows is None else x[rows])
    grad = borrowed(grad, x, _count(x, rows), width)
    return _multiply(sparse, True, width, grad, buffers.empty(grad, width, x.shape[1]))


def _setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, other, rows, token = inputs
    wants_x, wants_other = ctx.needs_input_grad[:2]
    ctx.save_for_backward(x if wants_other else None, other if wants_x else None, rows, token)


# In both gradients: x has one only where it is dense and all its rows are used.
def _project_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    x, weight, rows, token = ctx.saved_tensors
    weight_part = None if x is None else weight_grad(x, grad, rows, token)
    return (
        None if weight is None else project(grad, weight.t(), None, None),
        weight_part,
        None,
        None,
    )


def _weight_grad_backward(ctx: Any, outer: Tensor) -> tuple[Any, ...]:
    x, grad, rows, token = ctx.saved_tensors
    grad_part = None if x is None else project(x, outer, rows, token)
    return None if grad is None else project(grad, outer.t(), None, None), grad_part, None, None


project = define(
    "project(Tensor x, Tensor weight, Tensor? rows, Tensor? token) -> Tensor",
    _project,
    lambda x, weight, rows, token: weight.new_empty(_count(x, rows), weight.shape[0]),
    _setup,
    _project_backward,
)

weight_grad = define(
    "weight_grad(Tensor x, Tensor grad, Tensor? rows, Tensor? token) -> Tensor",
    _weight_grad,
    lambda x, grad, rows, token: grad.new_empty(grad.shape[1], x.shape[1]),
    _setup,
    _weight_grad_backward,
)

"""ELU by Go's vector exponential."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._native import buffers, tracing
from .._native.graph import address
from .._native.library import library
from .._ops.checks import matching
from .._ops.definition import is_direct
from .dense import TORCH_IS_QUICK, is_large
from .gathers import Rows
from .lazy import form_of, is_row_major, real
from .rules import is_number, rule
from .session import Session


@rule(functional.elu)
def _elu(session: Session, input: Any, alpha: Any = 1.0, inplace: Any = False) -> Tensor | None:
    """Torch's own takes a quarter of an attention model's step."""
    if inplace or not is_number(alpha) or alpha != 1 or not session.habits.aggregates:
        return None
    if not is_large(input) or form_of(input, Rows):
        return None
    if input.device.type != "cpu":
        return session.decline("ELU", TORCH_IS_QUICK)
    if input.dtype != torch.float32 or not is_row_major(input) or library().kernels == "go":
        return None
    session.check("ELU")
    return _Elu.apply(real(input))


def _elu_by_go(x: Tensor, grad: Tensor | None) -> Tensor:
    x, out = x.contiguous(), buffers.empty(x, *x.shape)
    pointers = x.data_ptr(), address(grad), out.data_ptr()
    library().call("elu", torch.get_num_threads(), x.numel(), *pointers)
    return out


class _Elu(tracing.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        ctx.set_materialize_grads(False)
        return _elu_by_go(x, None)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor | None:
        if (grad := grads[0]) is None:
            return None
        (x,) = ctx.saved_tensors
        if torch.is_grad_enabled() or not is_direct(grad, x) or grad.layout != torch.strided:
            return torch.ops.aten.elu_backward(grad, 1, 1, 1, False, x)
        return _elu_by_go(matching(x, grad, "the saved input", *grad.shape), grad.contiguous())

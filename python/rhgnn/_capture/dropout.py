"""Draws the masks of an accelerated model's dropouts, at one bit an element.

Whose mask is drawn must not depend on whether a session is watching, as a call that is repeated
with the same generator has to give the same mask. So the choice is made below ``F.dropout``, from
the call alone, wherever the scope of an accelerated model reaches. A session only makes it lazy.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._core.epilogue import activated
from .._native import torch_internals
from .._ops.activate import draw_seed
from .._ops.backends import choice
from .calls import Call
from .chains import Dropped
from .dense import is_large
from .features import dropped_by_torch, lazy_copy
from .gathers import as_source
from .lazy import Node, is_row_major, real
from .rules import is_number, rule
from .session import Session

# A GPU takes longer over so many elements than the host takes to launch our kernel, which costs
# more than launching torch's. So a step that nothing replays loses no time by it.
FEWEST_ON_DEVICE = 1 << 23
# A launch has room for only so many columns.
_WIDEST = 1 << 22


class _Scope(threading.local):
    # The `dropout` option of the innermost accelerated module that is running, if any is.
    is_ours: bool | None = None
    everywhere = False  # that of `install`, which holds outside them too

    def draws_ours(self) -> bool:
        return self.everywhere if self.is_ours is None else self.is_ours


scope = _Scope()


@contextlib.contextmanager
def scoped(is_ours: bool | None) -> Iterator[None]:
    outer, scope.is_ours = scope.is_ours, is_ours
    try:
        yield
    finally:
        scope.is_ours = outer


def _is_eligible(x: Any, rate: Any) -> bool:
    if not (is_number(rate) and 0 < rate <= 1 and is_large(x)):
        return False
    if x.device.type == "cpu":
        return True
    fits = x.dim() == 2 and x.numel() >= FEWEST_ON_DEVICE and x.shape[1] <= _WIDEST
    return fits and choice.kernels_for(x) is not None


def _drop(x: Tensor, rate: float, seed: Tensor | None) -> Tensor:
    if is_row_major(x) and not torch_internals.in_forward_ad():
        return torch_internals.reshaped(activated(x.flatten(1), False, rate, seed), x.shape)
    # A product keeps the layout and the tangent, as torch's dropout does.
    ones = torch.ones(len(x), x.numel() // len(x), dtype=x.dtype, device=x.device)
    return x * activated(ones, False, rate, seed).view(x.shape)


def replacement(usual: Callable[..., Tensor], inplace: bool) -> Callable[..., Tensor]:
    """Stands in for the kernel that ``F.dropout`` calls."""

    def dropout(input: Any, p: Any, train: Any) -> Tensor:
        # Every dropout of the process comes here, and the compiler must see no other test.
        is_torchs = torch.compiler.is_compiling() or not (train and scope.draws_ours())
        if is_torchs or torch_internals.is_traced() or not _is_eligible(input, p):
            return usual(input, p, train)
        result = _drop(real(input), float(p), draw_seed(p, input))
        return input.copy_(result) if inplace else result

    torch_internals.never_compile(dropout, with_callees=True)
    return dropout


@rule(functional.dropout)
def _dropout(
    session: Session, input: Any, p: Any = 0.5, training: Any = True, inplace: Any = False
) -> Tensor | None:
    if is_number(p) and 0 <= p <= 1 and not (training and p):
        return input.tensor() if isinstance(input, Node) else None
    if torch_internals.is_traced():
        return None
    if not ((is_eligible := _is_eligible(input, p)) and scope.draws_ours()):
        if is_eligible:
            session.decline("dropout", "dropout=False keeps torch's masks")
        return None if inplace else dropped_by_torch(session, input)
    session.habits.drops = True
    session.note("dropout")
    if inplace or not is_row_major(input):
        return None
    input, rate = as_source(input), float(p)
    seed = draw_seed(p, input.stand_in() if isinstance(input, Node) else input)
    # The seed is drawn, so from here on the call must not be left to torch.
    drop = functools.partial(_drop, rate=rate, seed=seed)
    if isinstance(input, Node):
        form, call = Dropped(input, rate, seed), Call(drop, (input,), {})
        lazy = session.attempt(session.defer, form, input.shape, input, call)
    else:
        lazy = session.attempt(lazy_copy, session, input, rate, seed)
    return drop(real(input)) if lazy is None else lazy

"""Charges the time of a profiled model's calls, and of their backward passes, to source lines."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

from torch import Tensor

from .._native import torch_internals
from . import profile
from .lazy import node_of
from .profile import clocks
from .rules import DESCRIBING
from .session import Session

S = TypeVar("S", bound=Session)


class TimedSession(Session):
    """A line's time runs from its torch call to the next line's."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not torch_internals.is_compiler_on() and self.modules and func not in DESCRIBING:
            clocks.own.switch(profile.locate(self.modules))
        return super().__torch_function__(func, types, args, kwargs)

    def defer(self, *args: Any, **kwargs: Any) -> Any:
        """A lazy tensor's work belongs to the line that asked for it, whenever it is done."""
        node: Any = node_of(lazy := super().defer(*args, **kwargs))
        node.context = functools.partial(_charged, clocks.own.line, node.context)
        return lazy


torch_internals.never_compile(TimedSession.__torch_function__)


def timed(kind: type[S]) -> type[S]:
    """A class of session, which charges its time while a profile is being made."""
    return _with_timing(kind) if profile.active else kind  # type: ignore[arg-type]


@functools.cache
def _with_timing(kind: Any) -> Any:
    return type(kind.__name__, (TimedSession, kind), {})


def _charged(line: profile.Line | None, context: Callable[[], ExitStack]) -> ExitStack:
    stack = context()
    stack.enter_context(clocks.own.charging(line))
    return stack


def run_backward(call: Callable[..., Any], roots: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Each node's time goes to the line that made it, on whichever thread the node runs."""
    clock = clocks.own
    nodes = [root.grad_fn if isinstance(root, Tensor) else root.node for root in roots]
    seen = set()
    with clock.charging(clock.line), ExitStack() as hooks:
        while nodes:
            node = nodes.pop()
            # A leaf's node has no successors. Its time goes to the node that ran before it.
            if node is not None and node.next_functions and node not in seen:
                seen.add(node)
                line = clock.line_of(torch_internals.sequence_number(node))
                hooks.enter_context(node.register_prehook(functools.partial(_start, clock, line)))
                nodes += [successor for successor, _ in node.next_functions]
        return call(roots, *args, **kwargs)


def _start(clock: profile.Clock, line: profile.Line | None, _: Any) -> None:
    clock.switch(line, is_backward=True)

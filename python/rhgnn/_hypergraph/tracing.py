"""Keeps torch.compile out of the code that builds hypergraphs.

Torch's own decorators import its compiler, which takes seconds; these do not.
"""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

P = ParamSpec("P")
T = TypeVar("T")


def untraced(function: Callable[P, T]) -> Callable[P, T]:
    """``torch.compiler.disable``: traced NumPy arrays have no address to give to Go."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(function)(*args, **kwargs)
        return function(*args, **kwargs)

    return wrapper


def run_while_tracing(function: Callable[P, T]) -> Callable[P, T]:
    """``torch.compiler.assume_constant_result``: the tracer calls it, and the graph does not."""
    marked: Any = function
    marked._dynamo_marked_constant = True
    return function


# The tracer drops what a `comptime` function returns, so its answer goes by way of this list.
_answers: list[bool] = []


def _ask(context: Any) -> None:
    tensor = context.get_local("tensor")
    fake = tensor.as_fake()
    unedited = not fake.is_inference() and fake._version == 0
    _answers.append(unedited and "grapharg" in tensor.as_proxy().node.meta)


@run_while_tracing
def _answer() -> bool:
    return bool(_answers) and _answers.pop()


def is_graph_input(tensor: Tensor) -> bool:
    """While tracing: whether the compiled code is known to get this tensor, as is, from outside."""
    from torch._dynamo.comptime import comptime

    comptime(_ask)
    return _answer()

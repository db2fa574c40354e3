"""Keeps torch.compile out of the code that builds hypergraphs.

Torch's own decorators import its compiler, which takes seconds; these do not.
"""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch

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

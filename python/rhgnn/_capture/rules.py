"""The table of the torch calls that capture knows."""

import collections
from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

F = TypeVar("F", bound=Callable[..., Any])


class Rule(NamedTuple):
    """``apply(session, *args, **kwargs)`` gives a call's result, or None to leave it to torch.

    It has torch's names for its parameters, and gets a Node in the place of each lazy tensor.
    """

    apply: Callable[..., Any]
    needs_lazy: bool
    names: tuple[str, ...]  # of its parameters
    required: int
    takes_any_args: bool
    takes_any_kwargs: bool

    def takes(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Whether the call has no argument that the rule does not know, such as ``out``."""
        if len(args) > len(self.names) and not self.takes_any_args:
            return False
        if any(name not in kwargs for name in self.names[len(args) : self.required]):
            return False
        if self.takes_any_kwargs or not kwargs:
            return kwargs.get("out") is None
        return all(key in self.names[len(args) :] for key in kwargs)


RULES: dict[Any, list[Rule]] = collections.defaultdict(list)


def spellings(*names: str) -> list[Any]:
    """The functions and tensor methods of these names."""
    found = (getattr(owner, name, None) for name in names for owner in (torch, Tensor, functional))
    return list(dict.fromkeys(func for func in found if callable(func)))


def rule(*funcs: Any, needs_lazy: bool = False, first: bool = False) -> Callable[[F], F]:
    """Registers a rule for some functions, of which a string stands for its ``spellings``.

    Rules are tried in the order of their registration, unless one asks to be ``first``.
    """

    def register(apply: F) -> F:
        parameters = list(signature(apply).parameters.values())[1:]
        kinds = {p.kind for p in parameters}
        names = tuple(p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD)
        takes = Parameter.VAR_POSITIONAL in kinds, Parameter.VAR_KEYWORD in kinds
        required = sum(p.default is p.empty for p in parameters[: len(names)])
        new = Rule(apply, needs_lazy, names, required, *takes)
        for func in funcs:
            for each in spellings(func) if isinstance(func, str) else [func]:
                RULES[each].insert(0 if first else len(RULES[each]), new)
        return apply

    return register


def second_factor(other: Any, mat2: Any) -> Any:
    """Products name it in two ways. None if there is a third argument, such as a reduction."""
    return mat2 if other is None else other if mat2 is None else None


def is_number(operand: Any) -> bool:
    return type(operand) in (int, float) or isinstance(operand, np.integer | np.floating)


MULTIPLY = "mul", "multiply", "__mul__", "__rmul__"
DIVIDE = "div", "divide", "true_divide", "__truediv__"
ADD = "add", "__add__", "__radd__"
SUBTRACT = "sub", "subtract", "__sub__"
TRANSPOSE = "t", "transpose", "permute", *(getattr(Tensor, name).__get__ for name in ("T", "mT"))
DIVIDING = frozenset(spellings(*DIVIDE))

_OPERATORS = {"mul": "mul", "truediv": "div", "div": "div", "add": "add", "sub": "sub"}
# For an in-place call on a lazy tensor, the call that gives the same value as a new tensor.
OUT_OF_PLACE: dict[Any, Any] = {
    func: getattr(Tensor, name)
    for name in ("mul", "div", "true_divide", "add", "sub", "relu", "exp", "scatter", "scatter_add",
                 "index_add", "scatter_reduce", "index_reduce", "index_put")
    for func in spellings(f"{name}_")
} | {
    getattr(Tensor, f"__i{short}__"): getattr(Tensor, name)
    for short, name in _OPERATORS.items()
}  # fmt: skip

# Questions about a tensor that its values have no part in.
_PROPERTIES = "shape ndim dtype device layout is_cpu is_cuda is_meta is_sparse is_sparse_csr"
_METHODS = "size dim ndimension numel nelement __len__ is_floating_point is_complex element_size"
DESCRIBING = frozenset(
    [getattr(Tensor, name).__get__ for name in (*_PROPERTIES.split(), "is_nested")]
    + spellings(*_METHODS.split())
)

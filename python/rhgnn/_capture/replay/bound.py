"""A step of a trace, bound to the table of a replay's tensors."""

from typing import Any

from torch import Tensor

from ..calls import leaves, mapped
from . import state
from .trace import Step, Value

Table = list[Any]


class DivergedError(Exception):
    """This call of the model is not the recorded one. The argument says how."""


class BoundStep:
    def __init__(self, step: Step) -> None:
        self.step, self.modes = step, step.modes
        self.func, self.args, self.kwargs = step.call
        self.places = [(i, arg.number) for i, arg in enumerate(self.args) if type(arg) is Value]
        nested = sum(type(item) is Value for item in leaves((self.args, self.kwargs)))
        self.is_flat = nested == len(self.places)
        is_simple = not step.is_guard and step.sizes is None
        # Where its results go, unless they have to be checked.
        self.targets = [getattr(item, "number", -1) for item in step.results] if is_simple else None
        self.frees: list[int] = []

    def __call__(self, table: Table, modes: state.Modes | None) -> None:
        if self.is_flat:
            args, kwargs = [*self.args], self.kwargs
            for place, number in self.places:
                args[place] = table[number]
        else:
            args, kwargs = mapped(
                lambda item: table[item.number] if type(item) is Value else item,
                (self.args, self.kwargs),
            )
        if modes == self.modes:
            result = self.func(*args, **kwargs)
        else:
            with state.under(self.modes):
                result = self.func(*args, **kwargs)
        if self.targets is None:
            self._check(table, leaves([result]))
        elif isinstance(result, Tensor):
            table[self.targets[0]] = result
        else:
            for number, item in zip(self.targets, leaves([result]), strict=True):
                table[number] = item  # the last place takes what is no tensor
        for number in self.frees:
            table[number] = None

    def _check(self, table: Table, results: list[Any]) -> None:
        step = self.step
        if len(results) != len(step.results):
            raise DivergedError("its data ask for another route")
        for item, recorded in zip(results, step.results, strict=True):
            if type(recorded) is Value and isinstance(item, Tensor):
                table[recorded.number] = item
            elif type(item) is not type(recorded) or item != recorded:
                raise DivergedError("its data ask for another route")
        if step.sizes and step.sizes != [getattr(item, "shape", None) for item in results]:
            raise DivergedError("a size depends on its data")

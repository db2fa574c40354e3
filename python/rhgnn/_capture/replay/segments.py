"""Cuts deferred steps into the pieces that can each be one node of autograd, and one graph."""

import itertools
from typing import Any

import torch
from torch import Tensor

from ..._native import cuda_graphs
from . import state
from .bound import BoundStep, Table
from .folding import is_view, traffic
from .graphs import Graphs
from .trace import Memory, Step, Value

# A graph and the copies of its results cost about as much as so many launches.
_FEWEST_STEPS = 3
# A device takes longer over so many bytes than the host takes to launch the step.
_MOST_BYTES_PER_STEP = 128 << 20
# Passes that await their backward pass at once, and captures for inputs that have moved.
_MOST_GRAPHS, _MOST_CAPTURES = 4, 12


def _memories(values: Any) -> set[Memory]:
    return {memory for value in values for memory in value.memories}


def segments(
    steps: list[Step], later: set[Value], held: list[Value], constants: set[Value], device: Any
) -> list["Segment"]:
    """``later`` is what is needed after these steps, and ``held`` what the program gets of that.

    Every gradient through a tensor that the program holds must pass through that very tensor, so
    what is computed from one belongs to a later segment.
    """
    cuts = {0, len(steps)}
    for value in (value for value in held if value.history[0]):
        own = set(value.memories)
        places = [i for i, s in enumerate(steps) if value in s.made or own & _memories(s.written)]
        if places and any(own & _memories(step.inputs) for step in steps[places[-1] + 1 :]):
            cuts.add(places[-1] + 1)
    # A graph works on copies of what earlier segments made, so it cannot edit that.
    made: set[Memory] = set()
    for place, step in enumerate(steps):
        made = set() if place in cuts else made
        if any(not memory.is_external for memory in _memories(step.written) - made):
            cuts |= {place, place + 1}
        made |= _memories(step.made) - _memories(step.inputs)
    return [
        Segment(steps[a:b], later.union(*(s.inputs for s in steps[b:])), constants, device)
        for a, b in itertools.pairwise(sorted(cuts))
    ]


class Segment:
    """Runs its steps as CUDA graphs where it can, and otherwise one by one."""

    def __init__(
        self, steps: list[Step], later: set[Value], constants: set[Value], device: torch.device
    ) -> None:
        self.device, self.steps = device, [*map(BoundStep, steps)]
        made = [value for step in steps for value in step.made]
        used = dict.fromkeys(value for step in steps for value in step.inputs)
        inputs = [v for v in used if v not in made and v not in constants and v.device == device]
        # A copy of a view would be no view, so the views are taken of the graph's copies.
        wanted, self.views = {value for value in made if value in later}, list[BoundStep]()
        for place, step in reversed([*enumerate(steps)]):
            edited = _memories(value for each in steps[place:] for value in each.written)
            if wanted & {*step.made} and is_view(step) and not edited & _memories(step.made):
                wanted = wanted.difference(step.made).union(v for v in step.inputs if v in made)
                self.views.insert(0, self.steps[place])
        outputs = [value for value in made if value in wanted]
        self.inputs, self.outputs = ([v.number for v in each] for each in (inputs, outputs))
        edited = _memories(value for step in steps for value in step.written)
        self.edited = [i for i, value in enumerate(inputs) if edited.intersection(value.memories)]
        # The inputs that are copied in. A graph reads the others where they are.
        self.moving = {i for i, value in enumerate(inputs) if value not in value.own_roots}
        self.fixed = {*self.edited, *(i for i, value in enumerate(inputs) if not value.is_dense)}
        self.moving -= self.fixed
        self.launches = sum(not is_view(step) for step in steps)
        self.nbytes = 2 * sum(v.nbytes for s in steps if not is_view(s) for v in s.made)
        self.graphs: list[Graphs] = []
        self.captures = 0
        self.problem: str | None = None
        if self.launches < _FEWEST_STEPS:
            self.problem = "the host reads a result after every few calls"
        elif sum(map(traffic, steps)) > self.launches * _MOST_BYTES_PER_STEP:
            self.problem = "the device is the limit"
        elif len(_memories(outputs) - _memories(inputs)) != len(outputs) or any(
            not value.is_dense for value in outputs
        ):
            self.problem = "its results share memory, or are sparse"

    def __call__(self, table: Table, modes: state.Modes) -> None:
        given = [table[number] for number in self.inputs]
        if self.problem is not None or (graphs := self._idle_graphs(table, given)) is None:
            for step in self.steps:
                step(table, modes)
            return
        for number, result in zip(self.outputs, graphs.run(given), strict=True):
            table[number] = result
        for step in self.views:
            step(table, modes)

    def _idle_graphs(self, table: Table, given: list[Tensor]) -> Graphs | None:
        if self.graphs and (moved := self.graphs[0].moved(given)):
            self.moving |= moved - self.fixed
            self.graphs = []
        for graphs in self.graphs:
            if graphs.is_idle():
                return graphs if graphs.suits(given) else None
        self.graphs = [graphs for graphs in self.graphs if not graphs.is_given_away]
        if len(self.graphs) == _MOST_GRAPHS:
            return None

        def work(inputs: list[Tensor]) -> list[Tensor]:
            own = table.copy()
            for number, tensor in zip(self.inputs, inputs, strict=True):
                own[number] = tensor
            for step in self.steps:
                step(own, None)
            return [own[number] for number in self.outputs]

        self.captures += 1
        if self.captures > _MOST_CAPTURES:
            self.problem = "its graphs have had to be captured too often"
        elif not cuda_graphs.make_room(self.device, self.nbytes):
            self.problem = None if self.graphs else "the device is short of memory"
        else:
            try:
                self.graphs.append(Graphs(self.device, work, given, self.moving, self.edited))
                return self.graphs[-1] if self.graphs[-1].suits(given) else None
            except RuntimeError as error:
                if self.graphs and isinstance(error, cuda_graphs.UnsuitableError):
                    return None  # it is only this further pass that has found no room
                cause = str(error.__context__ or error).strip().partition("\n")[0]
                self.problem, self.graphs = f"it could not be captured: {cause}", []
        return None

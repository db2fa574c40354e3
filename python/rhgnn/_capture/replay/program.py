"""Decides at which of the program's calls each step of a trace is run again.

A step on the CPU runs at the call where it ran before, so it draws, reads and fails when torch
would. Steps on a GPU are deferred until the host needs something, and then run as CUDA graphs.
"""

import functools
from collections.abc import Callable

import torch

from ..._native import cuda_graphs
from . import state
from .bound import BoundStep, DivergedError, Table
from .folding import Folded, is_view
from .segments import Segment, segments
from .trace import Step, Tracer, Value


class Deferred:
    """Steps that run together, with the generator back where it was at their first draw.

    Each call that draws moves the generator on at once, so the program sees it as torch leaves it.
    """

    def __init__(self, device: torch.device, number: int) -> None:
        self.generator, self.number = cuda_graphs.generator(device), number
        self.steps: list[Step] = []
        self.parts: list[Segment] = []
        self.advance, self.frees = 0, list[int]()

    def skip(self, before: int, advance: int, table: Table, _: state.Modes) -> None:
        seed, offset = cuda_graphs.state_of(self.generator)
        if not before:
            table[self.number] = seed, offset
        elif table[self.number] != (seed, offset - before):
            raise DivergedError("it sets the generator between two draws")
        self.generator.set_offset(offset + advance)

    def __call__(self, table: Table, modes: state.Modes) -> None:
        if now := self.advance and cuda_graphs.state_of(self.generator):
            cuda_graphs.restore(self.generator, table[self.number])
        try:
            for part in self.parts:
                part(table, modes)
        finally:
            if now:
                cuda_graphs.restore(self.generator, now)
        for number in self.frees:
            table[number] = None


class Moment:
    """What a replay does at one of the program's calls, or at the end of a stretch."""

    def __init__(self) -> None:
        self.actions: list[Callable[[Table, state.Modes], None]] = []
        # What they change, and what a divergence therefore has to put back.
        self.generators: set[torch.Generator] = set()
        self.edited: list[int] = []
        # Whether any of them does work, and whether one may find that the call has diverged.
        self.needs_constants = self.has_guards = False


class Program:
    def __init__(self, trace: Tracer, folded: Folded, outputs: list[Value], calls: int) -> None:
        self.moments = [Moment() for _ in range(calls + 1)]
        self.compared, self.segments = folded.compared, list[Segment]()
        self.table: Table = [None] * len(trace.values)
        for value in folded.constants:
            self.table[value.number] = value.constant
        self.nbytes = sum(value.nbytes for value in folded.constants)
        self._constants, self._outputs = set(folded.constants), outputs
        self._last_use = {
            value: step for step in folded.steps for value in (*step.made, *step.inputs)
        }
        self._last_use.update(dict.fromkeys(outputs))  # type: ignore[arg-type]
        self.edited: set[Value] = set()  # of the program's own tensors
        self._pending: Deferred | None = None
        self.eager_steps = 0
        used = {value for step in folded.steps for value in step.inputs}
        self.unused = {value.number for value in outputs if value not in used}
        for step in folded.steps:
            self._add(step, trace)
        self._flush(calls, trace)
        self.table.append(None)
        for value in trace.values:
            value.constant = None

    def _add(self, step: Step, trace: Tracer) -> None:
        moment, device = self.moments[step.entry], trace.device
        moment.generators |= {torch.default_generator} if step.draws_on_host else set()
        if step.advance and device:
            moment.generators.add(cuda_graphs.generator(device))
        if device is None or not self._can_be_graphed(step, device):
            if device is not None and any(v.device == device for v in (*step.inputs, *step.made)):
                self._flush(step.entry, trace)
            self.eager_steps += not is_view(step)
            self._place(moment, BoundStep(step), [step], trace)
            return
        if self._pending is None:
            self._pending = Deferred(device, len(self.table))
            self.table.append(None)
        pending = self._pending
        pending.steps.append(step)
        self.compared |= {v for v in step.inputs if v.device != device and v not in self._constants}
        if step.advance:
            moment.actions.append(functools.partial(pending.skip, pending.advance, step.advance))
            pending.advance += step.advance

    def _can_be_graphed(self, step: Step, device: torch.device) -> bool:
        """A graph bakes what it reads on the host, so that must be constant.

        NumPy could edit it between the call and a deferred step.
        """
        values = *step.inputs, *step.made
        on_host = [value for value in values if value.device != device]
        if step.waits or step.is_guard or step.sizes or step.draws_on_host or on_host == [*values]:
            return False
        given = (value for value in on_host if value not in self._constants)
        return all(v in v.own_roots and not (v.varies() or v.is_shared) for v in given)

    def _flush(self, entry: int, trace: Tracer) -> None:
        if (pending := self._pending) is None:
            return
        inside, self._pending = set(pending.steps), None
        later = {value for value, step in self._last_use.items() if step not in inside}
        pending.parts = segments(pending.steps, later, self._outputs, self._constants, trace.device)
        self.segments += pending.parts
        self._place(self.moments[entry], pending, pending.steps, trace)

    def _place(
        self, moment: Moment, action: BoundStep | Deferred, steps: list[Step], trace: Tracer
    ) -> None:
        inside = set(steps)
        waiting = {v for s in self._pending.steps for v in s.inputs} if self._pending else set()
        last = {value for step in steps for value in (*step.made, *step.inputs)} - waiting
        action.frees = [value.number for value in last if self._last_use[value] in inside]
        memories = {memory for step in steps for v in step.written for memory in v.memories}
        edited = {v for v in trace.externals if not memories.isdisjoint(v.memories)} - self.edited
        moment.edited += [value.number for value in edited]
        self.edited |= edited
        moment.actions.append(action)
        moment.needs_constants = True
        moment.has_guards |= isinstance(action, BoundStep)

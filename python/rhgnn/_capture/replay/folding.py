"""Drops from a trace the steps whose results are constant, and those that nothing needs."""

from collections.abc import Sequence
from typing import NamedTuple

from .trace import CHANGING_STRUCTURE, Memory, Step, Tracer, Value

# A tensor this large is compared only if that saves several times as much work as it is.
_LARGE, _SAVING = 1 << 20, 4


class Folded(NamedTuple):
    steps: list[Step]
    constants: list[Value]
    compared: set[Value]  # the program's tensors that must stay as they are


def fold(trace: Tracer, outputs: list[Value], kept: Sequence[Value] = ()) -> Folded:
    """What a replay must run for these outputs. It has the trace refuse what cannot be kept.

    The ``kept`` values are needed too, but are not handed out.
    """
    trusted = {value for value in trace.externals if _may_be_compared(trace, value)}
    if not trace.read <= trusted:
        trace.refuse(CHANGING_STRUCTURE)
    constant = {step for step in trace.steps if not step.varies and step.roots <= trusted}
    folded, remade = _foldable(trace, set(constant), outputs)
    needed, steps, compared = {*outputs, *kept}, list[Step](), set(trace.read)
    memories = {memory for value in needed for memory in value.memories}
    for step in reversed(trace.steps):
        gives = _gives(step, needed, memories)
        # A constant's view is not kept, but if only its size is used, it need not be made either.
        if step in folded or (step in constant and not (gives or step.written)):
            compared |= step.roots if _is_check(step) or gives else set()
        elif _has_effect(step) or gives:
            steps.append(step)
            needed.update(step.inputs)
            memories.update(memory for value in step.inputs for memory in value.memories)
    handed_out = [memory for value in outputs for memory in value.memories]
    edited = [memory for step in steps for value in step.written for memory in value.memories]
    if any(memory.is_foreign for memory in (*handed_out, *edited)) or any(
        memory.is_exposed and not memory.is_external for memory in memories & remade
    ):
        trace.refuse("it returns or edits a tensor that rhgnn keeps")
    made = {value for step in steps for value in step.made}.union(trace.externals)
    return Folded(steps[::-1], [*needed - made], compared)


def _may_be_compared(trace: Tracer, value: Value) -> bool:
    if value.varies():
        return False
    steps = [step for step in trace.steps if not step.varies and value in step.roots]
    if value.nbytes < _LARGE or value in trace.read:
        return True
    if value.device.type != "cpu" and any(step.waits or _is_check(step) for step in steps):
        return True  # or else each would make the host wait in every replay
    return sum(map(traffic, steps)) >= _SAVING * value.nbytes


def is_view(step: Step) -> bool:
    """Whether it only gives other names to the memory of its inputs."""
    given = {memory for value in step.inputs for memory in value.memories}
    is_shared = all(given.issuperset(value.memories) for value in step.made)
    return is_shared and not (step.written or step.is_guard or step.waits)


def traffic(step: Step) -> int:
    """Roughly the bytes that it reads and writes."""
    return 0 if is_view(step) else sum(value.nbytes for value in (*step.inputs, *step.made))


def _foldable(
    trace: Tracer, folded: set[Step], outputs: list[Value]
) -> tuple[set[Step], set[Memory]]:
    """The constant steps whose results can be kept, and the memory that each replay makes anew.

    That is the program's own, whatever a replay writes, and what it reads before the last write.
    """
    remade = {memory for value in (*outputs, *trace.externals) for memory in value.memories}
    size = -1
    while size != len(remade):
        size = len(remade)
        for place, step in enumerate(trace.steps):
            given = {memory for value in step.inputs for memory in value.memories}
            made = {memory for value in step.made for memory in value.memories}
            written = {memory for value in step.written for memory in value.memories}
            if not remade.isdisjoint(made | written):
                folded.discard(step)
            if step not in folded:
                remade |= written | (made - given) | {m for m in given if m.last_write > place}
    return folded, remade


def _is_check(step: Step) -> bool:
    """Whether a decision may have been taken on its answer, or on a size that it has given."""
    return step.is_guard or (step.sizes is not None and (step.is_own or not is_view(step)))


def _has_effect(step: Step) -> bool:
    edits = any(memory.is_external for value in step.written for memory in value.memories)
    return edits or _is_check(step) or step.draws_on_host or bool(step.advance)


def _gives(step: Step, needed: set[Value], memories: set[Memory]) -> bool:
    edits = any(not memories.isdisjoint(value.memories) for value in step.written)
    return edits or not needed.isdisjoint(step.made)

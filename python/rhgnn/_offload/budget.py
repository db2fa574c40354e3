"""Reads a memory budget, and has Go divide it between the weights, the arena and temporaries."""

import math
import numbers
import re
from ctypes import byref

from .._core.step import Step
from .._native.abi import Budget
from .._native.graph import Graph
from .._native.library import library
from .._sparse import maps
from .layer import is_plain

_UNITS = {"": 1, "b": 1}
for _power, _prefix in enumerate("kmgt", 1):
    _UNITS |= {f"{_prefix}b": 1000**_power, f"{_prefix}ib": 1024**_power, _prefix: 1024**_power}

_VERTEX_SCALES = maps.IN_INVERSE | maps.IN_ROOT | maps.OUT_INVERSE | maps.OUT_ROOT


def parse_size(memory: int | str) -> int:
    """Bytes, from a number or from text such as "2GiB", "500 MB" or "1.5G"."""
    if isinstance(memory, str):
        match = re.fullmatch(r"\s*(\d{1,30}\.?\d*|\.\d+)\s*([a-z]*)\s*", memory.lower())
        if match and match[2] in _UNITS:
            return int(float(match[1]) * _UNITS[match[2]])
    elif isinstance(memory, numbers.Real) and memory is not True and 0 <= memory < math.inf:
        return int(memory)
    raise ValueError(f"memory must be a number of bytes or a size such as '2GiB', not {memory!r}")


def divided(memory: int, steps: list[Step], on_host: bool, graph: Graph | None = None) -> Budget:
    """The budget of a model on a hypergraph."""
    weights = [step.projection.weight for step in steps]
    codes = [step.code for step in steps if step.self_term is not None]
    budget = Budget(on_host=on_host, memory=min(memory, 2**62))
    budget.weights, budget.first_weight = sum(w.nbytes for w in weights), weights[0].nbytes
    budget.columns, budget.channels = weights[0].shape[1], sum(map(len, weights))
    budget.row = max(*map(len, weights), 1) * weights[0].itemsize
    budget.plain, budget.self_term = all(map(is_plain, steps)), bool(codes)
    budget.scaled_self_term = any(code & _VERTEX_SCALES for code in codes)
    library().call("divide_budget", byref(budget), graph.value if graph else 0, weights[0].itemsize)
    if memory < (least := budget.least):
        raise ValueError(
            f"a budget of {memory:,} bytes is too small for this model. The smallest that "
            f"would work is {least} bytes ({math.ceil(least / 1024)}KiB), and more is faster"
        )
    return budget

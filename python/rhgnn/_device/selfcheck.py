"""Compares every kernel with the CPU on a small problem. It leaves torch's generators alone."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._config import STRATEGIES
from .._hypergraph import arrays
from .._ops import maps
from .._ops.activate import activate
from .._ops.propagate import finish, gate
from .._ops.softmax import attend, softmax
from .._ops.weighted import argmax, dots, weighted_sum
from .._structure import Structure

# Relative to the largest element: a few roundings of the result.
_TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
# One width that moves in whole quads and takes two tiles, and one that does neither.
_WIDTHS = (132, 7)
_SEED, _RATE = 0x1234_5678_9ABC_DEF, 0.25
_NUM_V, _ISOLATED = 90, 5
_CODE = maps.MEAN | STRATEGIES.index("shared") << maps.STRATEGY_SHIFT

# A kernel's method, its arguments, and what the CPU makes of them.
Case = tuple[str, tuple[Any, ...], Any]


def _structure(random: np.random.RandomState) -> Structure:
    """It has a hyperedge that is cut, partial sums to share, hot rows and isolated vertices."""
    used = _NUM_V - _ISOLATED
    edges = [np.arange(used)]
    edges += [np.append(np.arange(6 + e % 4), random.randint(used, size=e % 5)) for e in range(24)]
    indptr = arrays.pointers_of(np.array([len(edge) for edge in edges]))
    members = arrays.normalise(_NUM_V, indptr, np.concatenate(edges))
    return Structure.of(_NUM_V, *members, random.uniform(0.5, 1, len(edges)))


def _cases(
    structure: Structure, random: np.random.RandomState, dtype: torch.dtype
) -> Iterator[Case]:
    """Inputs are float32 tensors that ``dtype`` holds exactly."""

    def draw(*shape: int) -> Tensor:
        return torch.from_numpy(random.randint(-32, 33, shape) / 32).float()

    graph, args, seed = structure.graph(), structure.args, torch.tensor(_SEED, device="cpu")
    n, m, k, active = graph.num_v, graph.num_e, graph.incidences, graph.num_active
    for width in _WIDTHS:
        x, y, bias, values = draw(n, width), draw(m, width), draw(width), draw(k)
        # It outweighs the rest, so that no rounding can change a sign, and with it the mask.
        residual = torch.where(draw(n, width) < 0, -3.0, 3.0).float()
        layer = bias, residual, _CODE, maps.MEAN, True, _RATE
        out, mask = finish(x, *layer, seed, n, *args)
        yield "finish", (x, graph, *layer, _SEED), (out, mask)
        back = mask, maps.MEAN, _RATE, True, active
        yield "gate", (x, graph, *back), gate(x, *back, *args)
        part = torch.arange(n, device="cpu") * 3, 5, True, _RATE
        yield "activate", (x, *part, _SEED), activate(x, *part, seed)
        yield "weighted_sum", (x, graph, values, True), weighted_sum(x, values, True, *args)
        yield "argmax", (x, graph, values, True), argmax(x, values, True, *args)
        yield "dots", (x, graph, y), dots(x, y, *args)
    if dtype == torch.float32:
        yield "softmax", (values, graph, True), softmax(values, True, *args)
        vertex, scoring = draw(n), (draw(m), False, 0.25, -0.1, 0.7, _RATE)
        yield "attend", (vertex, graph, *scoring, _SEED), attend(vertex, *scoring, seed, *args)


def _agrees(actual: Tensor, expected: Tensor, tolerance: float) -> bool:
    if not expected.is_floating_point():
        return torch.equal(actual.cpu(), expected)
    return bool((actual.cpu().float() - expected).abs().max() <= tolerance * expected.abs().max())


def _moved(argument: Any, device: torch.device, dtype: torch.dtype) -> Any:
    if not isinstance(argument, Tensor):
        return argument
    return argument.to(device, dtype if argument.is_floating_point() else argument.dtype)


def run(kernels: Any, device: torch.device) -> dict[str, bool]:
    """Whether each kernel, in each dtype, agrees. ``kernels`` may also be the fallback."""
    random, verdicts = np.random.RandomState(0), dict[str, bool]()
    structure = _structure(random)
    for dtype, tolerance in _TOLERANCES.items():
        for name, args, expected in _cases(structure, random, dtype):
            actual = getattr(kernels, name)(*(_moved(arg, device, dtype) for arg in args))
            pairs = (
                [(actual, expected)]
                if isinstance(actual, Tensor)
                else zip(actual, expected, strict=True)
            )
            agrees = all(_agrees(ours, theirs, tolerance) for ours, theirs in pairs)
            key = f"{name} in {str(dtype).removeprefix('torch.')}"
            verdicts[key] = verdicts.get(key, True) and agrees
    return verdicts


def complaint(verdicts: dict[str, bool]) -> str | None:
    wrong = [name for name, agrees in verdicts.items() if not agrees]
    return f"the results of {', '.join(wrong)} differ from the CPU's" if wrong else None

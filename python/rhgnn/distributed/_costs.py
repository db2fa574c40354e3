"""Asks Go's performance model which grid is fastest."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .._native import calls
from . import _stored
from ._arrangement import Arrangement
from ._grid import Grid

# What a machine file holds: the seconds for one unit of each kind of work in Go's grid.Terms.
Costs = dict[str, float]

_KEY, _VERSION = "rhgnn_machine", 1


def default_costs(device_type: str) -> Costs:
    return calls.ask("grid_machine", question=device_type)


class Sizes(NamedTuple):
    vertices: int
    hyperedges: int
    incidences: int
    loads: int = 0
    censuses: Sequence[dict[str, Any]] = ()

    @staticmethod
    def of(arranged: Arrangement) -> "Sizes":
        sizes = arranged.num_v, arranged.num_e, len(arranged.hyperedges)
        return Sizes(*sizes, arranged.loads, arranged.censuses)


class Prediction(NamedTuple):
    """Of one training step: the bytes that a rank sends on average, and that the fullest holds."""

    grid: Grid
    seconds: float
    traffic: float
    memory: float
    counted: bool


def rank_grids(
    sizes: Sizes, widths: Sequence[int], non_zeros: int, ranks: int, per_host: int,
    machine: Costs, itemsize: int = 4,
) -> list[Prediction]:  # fmt: skip
    """Every grid, the fastest first. ``non_zeros`` is 0 for dense features."""
    model = {"widths": list(widths), "non_zeros": non_zeros, "size": itemsize}
    job = {"hypergraph": sizes._asdict(), "machine": machine, "ranks": ranks, "per_host": per_host}
    found = calls.ask("grid_rank", question=model | job)
    return [Prediction(**{**entry, "grid": Grid(*entry["grid"])}) for entry in found]


def write_machine(path: Path, machine: Costs) -> None:
    _stored.write_json(path, {_KEY: _VERSION, **machine})


def read_machine(path: Path) -> Costs:
    # People put their own figures in it, and no constant can change a job's results.
    stored = _stored.read_json(path, _KEY, _VERSION, editable=True)
    for name in (names := default_costs("cpu")):
        if type(stored.get(name)) not in (int, float) or not 0 <= stored[name] < math.inf:
            raise ValueError(f"{path}: {name!r} must be a number of seconds, 0 or more")
    return {name: stored[name] for name in names}

"""The shape of a job, and how sizes are split along it."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple


class Grid(NamedTuple):
    """How many ways the vertices, the columns and the hyperedges are split."""

    r: int
    c: int
    p: int

    def __str__(self) -> str:
        return f"{self.r}x{self.c}x{self.p}"


def parse(grid: str | Sequence[int], ranks: int) -> Grid | None:
    """The grid that a user named, or None for ``"auto"``."""
    if grid == "auto":
        return None
    text = "x".join(map(str, grid)) if isinstance(grid, tuple | list) else str(grid)
    sizes = [int(n) if re.fullmatch("[0-9]{1,9}", n) else 0 for n in re.split("[x×X]", text)]
    if len(sizes) != 3 or 0 in sizes:
        raise ValueError(f"the grid must be 'auto' or three counts such as 2x2x2, not {grid!r}")
    if math.prod(sizes) != ranks:
        raise ValueError(f"the grid {text} needs {math.prod(sizes)} ranks, but the job has {ranks}")
    return Grid(*sizes)


def shares(size: int, parts: int) -> list[int]:
    """The lengths into which DTensor cuts a dimension. The last ones may be 0."""
    most = -(-size // parts)
    return [max(min(most, size - i * most), 0) for i in range(parts)]


def share(size: int, parts: int, index: int) -> slice:
    lengths = shares(size, parts)
    return slice(sum(lengths[:index]), sum(lengths[: index + 1]))

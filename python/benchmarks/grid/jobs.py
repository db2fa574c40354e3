"""What the benchmark's ranks run."""

import statistics
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch.distributed as dist

from benchmarks.grid.counting import PeakTensorBytes, sent_during
from benchmarks.grid.training import Training, reduce_whole_matrices

_ROUNDS, _STEPS = 4, 3


class Counts(NamedTuple):
    grid: str
    incidences: int
    sent: int
    peak: int
    loss: float


def losses(source: Path, widths: list[int], grid: str | None) -> list[float]:
    training = Training(source, widths, grid, dropout=0)
    return [training.step() for _ in range(10)]


def counts(source: Path, widths: list[int], grid: str | None, whole: bool = False) -> Counts:
    """Of the second and third steps, by when the plans and Adam's state exist."""
    training = Training(source, widths, grid)
    if whole:
        reduce_whole_matrices(training.net)
    training.step()
    sent = sent_during(training.step)
    with PeakTensorBytes() as memory:
        loss = training.step()
    if grid is None:
        return Counts("", 0, sent, memory.peak, loss)
    return Counts(str(training.net.grid), training.net._shard.incidences, sent, memory.peak, loss)


def seconds(source: Path, widths: list[int], settings: list[dict[str, Any]]) -> list[float]:
    """The median step for each setting. They take turns, so that noise falls on all alike."""
    trainings = [Training(source, widths, **setting) for setting in settings]
    times: list[list[float]] = [[] for _ in trainings]
    for _ in range(_ROUNDS + 1):
        for training, taken in zip(trainings, times, strict=True):
            training.step()
            for _ in range(_STEPS):
                dist.barrier()
                start = time.perf_counter()
                training.step()
                dist.barrier()
                taken.append(time.perf_counter() - start)
    return [statistics.median(taken[_STEPS:]) for taken in times]

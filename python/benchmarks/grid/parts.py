"""The benchmark's tables. Each part yields its header, and then its rows."""

import functools
import os
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.grid import jobs, modules, ranks, training
from rhgnn.distributed import _calibration, _costs, _folder

Rows = Iterator[list[str]]
_MIB = 1 << 20


class Subject:
    """A data set, sharded on demand."""

    def __init__(self, path: Path, scratch: Path) -> None:
        self.path, self.name = path, path.stem
        self.folder, self._shuffled = scratch / path.stem, scratch / f"{path.stem}-random"

    @functools.cached_property
    def widths(self) -> list[int]:
        return training.shard(self.path, self.folder, "partition")

    @functools.cached_property
    def shuffled(self) -> Path:
        training.shard(self.path, self._shuffled, "random")
        return self._shuffled

    def predict(self, folder: Path, size: int, machine: _costs.Costs) -> list[_costs.Prediction]:
        widths, arranged = self.widths, _folder.open_shards(folder)
        non_zeros = 0 if arranged.features is None else arranged.features.non_zeros
        return _costs.rank_grids(_costs.Sizes.of(arranged), widths, non_zeros, size, size, machine)


def exactness(subjects: list[Subject]) -> Rows:
    """The largest difference from one process's loss, over 10 epochs without dropout."""
    grids = {"2x1x1": 2, "1x2x1": 2, "1x1x2": 2, "3x1x1": 3, "2x2x1": 4, "2x2x2": 8}
    yield ["Set", *grids]
    for s in subjects:
        expected = torch.tensor(ranks.run(1, jobs.losses, s.path, s.widths, None)[0])
        found = (ranks.run(n, jobs.losses, s.folder, s.widths, grid) for grid, n in grids.items())
        yield [s.name, *(f"{(torch.tensor(each) - expected).abs().max():.0e}" for each in found)]


def traffic(subjects: list[Subject]) -> Rows:
    """One training step on 8 ranks. Memory is the fullest rank's, against one process's."""
    yield [
        *("Set", "Sharding", "Fullest shard / mean", "Sent per rank, MiB", "Predicted"),
        *("Less than baseline", "Peak tensors, MiB", "Predicted", "Of one process"),
    ]
    for s in subjects:
        single = ranks.run(1, jobs.counts, s.path, s.widths, None)[0]
        settings = [
            ("baseline", s.shuffled, "8x1x1"),
            ("random, auto", s.shuffled, "auto"),
            ("partition, auto", s.folder, "auto"),
            ("partition", s.folder, "2x2x2"),
        ]
        baseline = 0.0
        for label, folder, grid in settings:
            counts = ranks.run(8, jobs.counts, folder, s.widths, grid, label == "baseline")
            grids, incidences, sent, peaks, losses = zip(*counts, strict=True)
            if abs(losses[0] - single.loss) > 1e-3 * single.loss:
                raise AssertionError(f"{label}: the loss is {losses[0]}, not {single.loss}")
            predictions = s.predict(folder, 8, _costs.default_costs("cpu"))
            model = next(entry for entry in predictions if str(entry.grid) == grids[0])
            modelled = [f"{n / _MIB:.2f}" if baseline else "" for n in model[2:4]]
            mean = statistics.mean(sent)
            baseline = baseline or mean
            yield [
                *(s.name, f"{label}: {grids[0]}"),
                f"{max(incidences) / statistics.mean(incidences):.3f}",
                *(f"{mean / _MIB:.2f}", modelled[0], f"{baseline / mean:.1f}×"),
                *(f"{max(peaks) / _MIB:.2f}", modelled[1], f"{max(peaks) / single.peak:.2f}"),
            ]


def models(subjects: list[Subject]) -> Rows:
    """The bytes that a rank of 4 sends in a step, for models that are not Steps."""
    yield ["Set", "Model", "Sent per rank, MiB", "All-gathering, MiB", "Ratio"]
    for s in subjects:
        for name in modules.MODELS:
            sent = statistics.mean(ranks.run(4, modules.sent, name, s.folder, s.widths))
            gathered = modules.all_gathered(name, s.folder, 4)
            yield [
                s.name,
                name,
                f"{sent / _MIB:.1f}",
                f"{gathered / _MIB:.1f}",
                f"{sent / gathered:.2f}",
            ]


def memory(subjects: list[Subject], incidences: int = 10**7) -> Rows:
    """Peak resident memory above an idle process's, with 10 million incidences on 4 ranks."""
    yield ["Model", "One process, MiB", "Fullest rank, MiB", "Ratio"]
    with tempfile.TemporaryDirectory() as scratch:
        ranks.run(1, modules.write, Path(scratch), incidences)
        for name in modules.MODELS:
            single, shared = (ranks.run(n, modules.peak, name, Path(scratch)) for n in (1, 4))
            ((whole, expected),), (most, loss) = single, max(shared)
            if abs(loss - expected) > 1e-3 * expected:
                raise AssertionError(f"{name}: the loss is {loss}, not {expected}")
            yield [name, f"{whole / _MIB:.0f}", f"{most / _MIB:.0f}", f"{most / whole:.2f}"]


def choice(subjects: list[Subject]) -> Rows:
    """Measured (and predicted) ms for a step, with one core to a rank, after a calibration."""
    size = min(len(os.sched_getaffinity(0)), 8)
    fitted = ranks.run(size, _calibration.calibrate, torch.device("cpu"))[0]
    print("Calibrated:", ", ".join(f"{name} {value:.2g}" for name, value in fitted.items()), "\n")
    for i, s in enumerate(subjects):
        predictions = s.predict(s.folder, size, fitted)
        grids = sorted((entry.grid for entry in predictions), reverse=True)
        if i == 0:
            yield ["Set", "1 rank", *map(str, grids), "Calibrated choice", "Built-in choice"]
        single = ranks.run(1, jobs.seconds, s.path, s.widths, [{"grid": None}])[0][0]
        times = ranks.run(size, jobs.seconds, s.folder, s.widths, [{"grid": g} for g in grids])[0]
        measured = dict(zip(grids, times, strict=True))
        predicted = {entry.grid: entry.seconds for entry in predictions}
        chosen = predictions[0].grid, s.predict(s.folder, size, _costs.default_costs("cpu"))[0].grid
        yield [
            *(s.name, f"{1000 * single:.0f}"),
            *(f"{1000 * measured[g]:.0f} ({1000 * predicted[g]:.0f})" for g in grids),
            *(f"{g}, +{measured[g] / min(times) - 1:.0%}" for g in chosen),
        ]


def projection(subjects: list[Subject]) -> Rows:
    """Modelled, not measured: a billion incidences on nominal GPUs, 8 to a host."""
    yield ["Ranks", "Best grid", "Step, ms", "Sent per rank, MiB", "Memory, MiB", "n×1×1 step, ms"]
    sizes = _costs.Sizes(100_000_000, 50_000_000, 1_000_000_000)
    for size in (8, 32, 128, 512, 2048):
        grids = _costs.rank_grids(
            sizes, [100, 128, 128, 10], 0, size, 8, _costs.default_costs("cuda")
        )
        best, rows = grids[0], next(entry for entry in grids if entry.grid.r == size)
        numbers = 1000 * best.seconds, best.traffic / _MIB, best.memory / _MIB, 1000 * rows.seconds
        yield [f"{size:,}", str(best.grid), *(f"{number:,.0f}" for number in numbers)]

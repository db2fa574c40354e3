"""The anonymous memory of training on a feature file four times the budget. Linux only.

Each model trains in a process of its own, which this one watches.
"""

import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import torch

import rhgnn
from benchmarks import memory
from benchmarks.generated import generate
from benchmarks.stream.traffic import WIDTH
from benchmarks.tables import _number, _table
from rhgnn._hypergraph.hypergraph import structure_of
from rhgnn._offload.store import default_folder

_COLUMNS, _CLASSES, _EPOCHS = 1024, 8, 4
_INCIDENCES_PER_VERTEX = 20


def _anonymous(process: int | str) -> int:
    """Mapped files are left out, as the system takes their pages back whenever it needs them."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return sum(1024 * int(line.split()[1]) for line in lines if line.startswith("RssAnon:"))


def _train(path: Path, budget: int | None, parent: Connection) -> None:
    rows = len(np.load(path, mmap_mode="r"))
    edges = generate(rows * _INCIDENCES_PER_VERTEX)
    hg = rhgnn.Hypergraph.from_csr(rows, edges.indptr, edges.indices)
    torch.manual_seed(0)
    model: torch.nn.Module = rhgnn.models.HGNN(_COLUMNS, WIDTH, _CLASSES, num_layers=3)
    optimizer, labels = torch.optim.Adam(model.parameters()), torch.randint(_CLASSES, (rows,))
    del edges
    structure_of(hg).graph()  # the hypergraph's own arrays are not what the budget is for
    memory.reset_peak()
    parent.send(_anonymous("self"))
    if budget is not None:
        model = rhgnn.offload(model, "cpu", budget)
    x = torch.from_numpy(np.load(path)) if budget is None else path
    for _ in range(_EPOCHS):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x, hg)[::10], labels[::10])
        loss.backward()
        optimizer.step()
        parent.send((time.perf_counter() - start, loss.item()))


def _watch(path: Path, budget: int | None) -> list[str]:
    context = multiprocessing.get_context("spawn")
    here, there = context.Pipe(duplex=False)
    child = context.Process(target=_train, args=(path, budget, there))
    child.start()
    there.close()
    assert child.pid is not None
    before, peaks, seconds = here.recv(), [], []
    for _ in range(_EPOCHS):
        peak = 0
        while not here.poll(0.002):
            peak = max(peak, _anonymous(child.pid))
        elapsed, loss = here.recv()
        peaks.append(peak - before)
        seconds.append(elapsed)
    child.join()
    return [
        *(_number(size / 2**20) for size in (before, peaks[0], max(peaks[1:]))),
        *map(_number, (seconds[0], statistics.median(seconds[1:]))),
        f"{loss:.6f}",
    ]


def _rows(budget: int) -> list[list[str]]:
    rows, rng = budget // _COLUMNS, np.random.default_rng(0)
    with tempfile.TemporaryDirectory(dir=default_folder()) as folder:
        path = Path(folder) / "features.npy"
        x = np.lib.format.open_memmap(path, "w+", np.float32, (rows, _COLUMNS))
        for begin in range(0, rows, 4096):
            rng.random(dtype=np.float32, out=x[begin : begin + 4096])
        x.flush()
        features = f"{x.nbytes >> 20:,}"
        del x
        return [
            [features, name, *_watch(path, size)]
            for name, size in ((f"{budget >> 20:,}", budget), ("in memory", None))
        ]


def table(budgets: Sequence[int]) -> str:
    header = ["Features, MiB", "Budget, MiB", "Before, MiB", "Growth, first epoch", "Growth, later"]
    header += ["First epoch, s", "Later, s", "Last loss"]
    return _table("", header, [row for budget in budgets for row in _rows(budget)])

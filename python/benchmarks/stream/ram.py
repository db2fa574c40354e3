"""The anonymous memory of training on a feature file four times the budget. Linux only.

Each model trains in a process of its own, which this one watches.
"""

import multiprocessing
import statistics
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import torch

import rhgnn
from benchmarks import memory
from benchmarks.generated import generate
from benchmarks.stream.traffic import WIDTH
from benchmarks.tables import _number, _table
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
    hg.num_e  # noqa: B018 (builds the hypergraph, which is not what the budget is for)
    memory.reset_peak()
    parent.send(_anonymous("self"))
    if budget is not None:
        model = rhgnn.offload(model, "cpu", budget)
    x = torch.from_numpy(np.load(path)) if budget is None else path
    seconds = []
    for _ in range(_EPOCHS):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x, hg)[::10], labels[::10])
        loss.backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    parent.send((seconds, loss.item()))


def _watch(path: Path, budget: int | None) -> list[str]:
    context = multiprocessing.get_context("spawn")
    here, there = context.Pipe(duplex=False)
    child = context.Process(target=_train, args=(path, budget, there))
    child.start()
    there.close()
    assert child.pid is not None
    before = peak = here.recv()
    while not here.poll(0.002):
        peak = max(peak, _anonymous(child.pid))
    seconds, loss = here.recv()
    child.join()
    return [
        *(_number(size / 2**20) for size in (before, peak - before)),
        *map(_number, (seconds[0], statistics.median(seconds[1:]))),
        f"{loss:.6f}",
    ]


def table(budget: int) -> str:
    rows, rng = budget // _COLUMNS, np.random.default_rng(0)
    with tempfile.TemporaryDirectory(dir=default_folder()) as folder:
        path = Path(folder) / "features.npy"
        x = np.lib.format.open_memmap(path, "w+", np.float32, (rows, _COLUMNS))
        for begin in range(0, rows, 4096):
            rng.random(dtype=np.float32, out=x[begin : begin + 4096])
        x.flush()
        del x
        found = [
            [name, *_watch(path, size)]
            for name, size in ((f"{budget >> 20} MiB", budget), ("In memory", None))
        ]
    header = ["Budget", "Before, MiB", "Growth, MiB", "First epoch, s", "Epoch, s", "Last loss"]
    return _table(f"{rows:,} vertices and {4 * budget >> 20:,} MiB of features:", header, found)

"""One way to run the programs that `capture` races. Each way has a process of its own.

This module imports rhgnn only where a way needs it, so torch alone runs with nothing patched.
"""

import importlib
import importlib.util
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks import memory, tensors
from benchmarks.datasets import RANDOM_FEATURES, Dataset
from benchmarks.generated import find
from benchmarks.pyg_import import import_pyg

# How many steps each way takes to reach a steady speed.
WARM_UP = {"rhgnn": 12, "uninstalled": 12, "release": 12, "compiled": 5, "torch": 2}
PEERS = "torch", "compiled"
_WIDTH, _LAYERS = 128, 3


class Case(NamedTuple):
    """A program of the file or, with no file, one of rhgnn's models. A plain step has no set."""

    file: Path | None
    program: str
    data: Path | None = None


def load_programs(path: Path) -> ModuleType:
    if "torch_geometric" in path.read_text("utf-8") and importlib.util.find_spec("torch_geometric"):
        import_pyg()
    sys.path.append(str(path.parent))
    return importlib.import_module(path.stem)


def _idiom(source: Any, name: str, dataset: Dataset, device: torch.device) -> tuple[Any, Any]:
    """The features are dense, and the incidences are in no order."""
    h, random = dataset.raw, torch.Generator().manual_seed(0)
    if "x_data" in dataset.arrays:
        x = tensors.features(dataset, sparse=False)
    else:
        x = torch.randn(h.num_v, RANDOM_FEATURES, generator=random)
    order = torch.randperm(len(h.indices), generator=random)
    vertex, edge = (ids[order] for ids in tensors.hyperedge_index(h))
    model = source.IDIOMS[name](source.Problem(x, vertex, edge, dataset.num_classes))
    return model.to(device), [item.to(device) for item in model.inputs]


def _model(name: str, dataset: Dataset, device: torch.device, is_ours: bool) -> tuple[Any, Any]:
    """One of rhgnn's, or the same network on torch's CSR products."""
    from benchmarks.gpu_contenders import available

    x = tensors.features(dataset, sparse=False).to(device)
    weights = tensors.initial_weights([x.shape[1], *[_WIDTH] * (_LAYERS - 1), dataset.num_classes])
    contender = available()["rhgnn" if is_ours else "cusparse"]
    bound: Any = contender.network(dataset.merged, x, name, weights).to(device)
    return bound.model, bound.inputs


class Runner:
    def __init__(
        self, way: str, device: torch.device, script: bool, cpu_time: bool, release: Path | None
    ) -> None:
        self._way, self._device, self._script = way, device, script
        self._clock = time.process_time if cpu_time else time.perf_counter
        self._step: Callable[[], object] | None = None
        if way == "release":
            sys.path.insert(0, str(release))
        if way in ("rhgnn", "release"):
            importlib.import_module("rhgnn").install()

    def prepare(self, case: Case) -> np.ndarray | None:
        """Builds the step and warms it up. A model gives a digest of its untrained logits."""
        self._step, logits = None, None
        if self._way == "compiled":
            torch.compiler.reset()
        torch.manual_seed(0)
        if case.data is None:
            assert case.file is not None
            self._step = self._compiled(load_programs(case.file).PROGRAMS[case.program]())
        else:
            logits, self._step = self._epoch(case, find(case.data))
        for _ in range(WARM_UP[self._way]):
            self._step()
        self._finish()
        return None if logits is None else tensors.fingerprint(logits)

    def _compiled(self, function: Any) -> Any:
        is_compiled = self._way == "compiled"
        return torch.compile(function, mode="reduce-overhead") if is_compiled else function

    def _epoch(self, case: Case, dataset: Dataset) -> tuple[Tensor, Callable[[], object]]:
        device = self._device
        if case.file is None:
            model, inputs = _model(case.program, dataset, device, self._way not in PEERS)
        else:
            model, inputs = _idiom(load_programs(case.file), case.program, dataset, device)
        model, labels = self._compiled(model), torch.tensor(dataset.labels).long().to(device)
        train, test = (
            torch.tensor(np.flatnonzero(mask), device=device)
            for mask in (dataset.script_mask, ~dataset.script_mask)
        )
        optimizer = torch.optim.Adam(model.parameters())

        def step() -> None:
            model.train()
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(*inputs)[train], labels[train]).backward()
            optimizer.step()

        @torch.no_grad()
        def evaluate() -> Tensor:
            return model.eval()(*inputs)

        def epoch() -> float:
            step()
            return (evaluate()[test].argmax(1) == labels[test]).float().mean().item()

        # The last evaluation is the one compared, so that it is a steady one that has to agree.
        for _ in range(WARM_UP[self._way]):
            logits = evaluate().cpu()
        return logits, epoch if self._script else step

    def _finish(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)

    def turn(self, seconds: float) -> list[float]:
        """The time of each step that is made in about so long, of which there is at least one."""
        assert self._step is not None
        times: list[float] = []
        while not times or sum(times) < seconds:
            start = self._clock()
            self._step()
            self._finish()
            times.append(self._clock() - start)
        # The first finds the caches and the threads as another process has left them.
        return times[1:] or times

    def peak_bytes(self) -> int:
        """How far a step raises the resident memory, from a state with nothing kept for reuse."""
        if self._way not in PEERS:
            importlib.import_module("rhgnn").empty_cache()
        before = memory.reset_peak()
        for _ in range(2):
            self.turn(0)
        return memory.peak() - before


_runner: Runner | None = None


def start(*arguments: Any) -> None:
    global _runner
    _runner = Runner(*arguments)


def ask(method: str, *arguments: Any) -> Any:
    return getattr(_runner, method)(*arguments)

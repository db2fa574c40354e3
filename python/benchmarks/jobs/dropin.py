"""A script's own layers and models, run on their library or on rhgnn."""

import importlib
import math
from functools import partial
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from benchmarks import memory, tensors
from benchmarks.contenders.interface import Bound
from benchmarks.datasets import Dataset
from benchmarks.jobs.timed import HIDDEN, LAYERS, Trainer, _Timed, rehearse

HEADS = 4


def _package(module: ModuleType) -> Any:
    """The library that a contender's module measures."""
    return next(getattr(module, name) for name in ("rhgnn", "dhg", "pyg") if hasattr(module, name))


def _e_list(dataset: Dataset) -> list[list[int]]:
    members = dataset.raw.indices.tolist()
    return [members[start:end] for start, end in pairwise(dataset.raw.indptr.tolist())]


class Layer(_Timed):
    """A forward and backward pass of one hidden layer, in training mode."""

    def __init__(self, module: ModuleType, path: Path, name: str) -> None:
        self.module, self.dataset, self.name = module, Dataset.load(path), name

    def _build(self) -> tuple[nn.Module, tuple[object, ...]]:
        package, num_v = _package(self.module), self.dataset.raw.num_v
        if not self.name.startswith("HypergraphConv"):
            hg = package.Hypergraph(num_v, _e_list(self.dataset))
            return getattr(package.nn, self.name)(HIDDEN, HIDDEN), (hg,)
        index = tensors.hyperedge_index(self.dataset.raw)
        if self.name == "HypergraphConv":
            return package.nn.HypergraphConv(HIDDEN, HIDDEN), (index,)
        layer = package.nn.HypergraphConv(HIDDEN, HIDDEN // HEADS, True, heads=HEADS)
        return layer, (index, None, torch.randn(self.dataset.raw.num_e, HIDDEN))

    def prepare(self) -> np.ndarray:
        """Return the fingerprint of the output. The same seed gives the same weights everywhere."""
        torch.manual_seed(0)
        layer, graph = self._build()
        x, grad = torch.randn(2, self.dataset.raw.num_v, HIDDEN)
        with torch.no_grad():
            fingerprint = tensors.fingerprint(layer.eval()(x, *graph))
        inputs = [x.requires_grad_(), *layer.train().parameters()]
        self.call = lambda: torch.autograd.grad(layer(x, *graph), inputs, grad)
        if hasattr(self.module, "rhgnn"):
            self._warm_up(2)  # the second training step searches for a plan
        return fingerprint


class Accelerated(_Timed):
    """An epoch of dhg's HGNN layers on a dhg.Hypergraph and dense features."""

    def __init__(self, module: ModuleType, path: Path) -> None:
        self.module, dataset = module, Dataset.load(path)
        self.trainer = Trainer(dataset, sparse=False)
        self.script = importlib.import_module("benchmarks.contenders.with_dhg").Implementation(
            dataset
        )

    def prepare(self) -> np.ndarray:
        network = self.script.network("hgnn", self.trainer.x, self.trainer.weights).eval()
        if hasattr(self.module, "rhgnn"):
            self.module.rhgnn.accelerate(network)
        with torch.no_grad():
            for _ in range(math.ceil(self.module.Implementation.warm_up_uses / LAYERS)):
                fingerprint = tensors.fingerprint(network())
        self.call = self.trainer.epoch(network)
        return fingerprint


class Attention(_Timed):
    """An epoch of the UniGAT model."""

    def __init__(self, module: ModuleType, path: Path) -> None:
        rehearse(module, "hgnn")
        self.package, self.dataset = _package(module), Dataset.load(path)
        self.trainer = Trainer(self.dataset, sparse=False)

    def prepare(self) -> np.ndarray:
        torch.manual_seed(0)
        x, classes = self.trainer.x, self.dataset.num_classes
        model = self.package.models.UniGAT(x.shape[1], HIDDEN // HEADS, classes, HEADS)
        network = Bound(model, x, self.package.Hypergraph(len(x), _e_list(self.dataset))).eval()
        with torch.no_grad():
            fingerprint = tensors.fingerprint(network())
        self.call = self.trainer.epoch(network)
        self._warm_up(2)
        return fingerprint

    def peak_bytes(self) -> int:
        """Of the whole process, with its libraries and data."""
        return memory.peak()


class Construction(_Timed):
    """``Hypergraph(num_v, e_list)`` from a list of lists."""

    def __init__(self, module: ModuleType, path: Path) -> None:
        dataset = Dataset.load(path)
        self.call = partial(_package(module).Hypergraph, dataset.raw.num_v, _e_list(dataset))

    def prepare(self) -> np.ndarray:
        hg: Any = self.call()
        return np.array([hg.num_e])

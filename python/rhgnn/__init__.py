"""Fast hypergraph neural networks for PyTorch, a drop-in for dhg and PyG."""

import importlib
from typing import TYPE_CHECKING, Any

from . import _dhg, models, nn, pickles
from ._analysis.analyze import Analysis, analyze
from ._analysis.partition import Partition, partition
from ._capture.accelerate import accelerate, install, uninstall
from ._capture.profile import Profile, profile
from ._core.config import config
from ._core.scatter import aggregate, softmax
from ._hypergraph.batch import Batch, batch
from ._hypergraph.directed import DirectedHypergraph
from ._hypergraph.hypergraph import Hypergraph
from ._hypergraph.loading import load_structure
from ._hypergraph.sampling import NeighborLoader, Sample
from ._sparse import empty_cache

if TYPE_CHECKING:
    from . import datasets, distributed, tasks, training
    from ._data import Dataset, read, write
    from ._offload import offload
    from ._offload.traffic import traffic
    from .training import compare, load, train

# Imported on first use, which keeps `import rhgnn` quick.
_LAZY = {
    "Dataset": "._data",
    "read": "._data",
    "write": "._data",
    "offload": "._offload",
    "traffic": "._offload",
    "train": ".training",
    "compare": ".training",
    "load": ".training",
}

from_dhg = Hypergraph.from_dhg
from_hyperedge_index = Hypergraph.from_hyperedge_index
from_incidence = Hypergraph.from_incidence

__version__ = "0.2.0"

__all__ = [
    "Analysis",
    "Batch",
    "Dataset",
    "DirectedHypergraph",
    "Hypergraph",
    "NeighborLoader",
    "Partition",
    "Profile",
    "Sample",
    "accelerate",
    "aggregate",
    "analyze",
    "batch",
    "compare",
    "config",
    "datasets",
    "distributed",
    "empty_cache",
    "from_dhg",
    "from_hyperedge_index",
    "from_incidence",
    "install",
    "load",
    "load_structure",
    "models",
    "nn",
    "offload",
    "partition",
    "profile",
    "read",
    "softmax",
    "tasks",
    "traffic",
    "train",
    "training",
    "uninstall",
    "write",
]
pickles.publish(__name__)


def load_ipython_extension(ipython: object) -> None:
    """``%load_ext rhgnn``."""
    install()


def unload_ipython_extension(ipython: object) -> None:
    uninstall()


def __getattr__(name: str) -> Any:
    if name in ("datasets", "distributed", "tasks", "training"):
        return importlib.import_module(f".{name}", __name__)
    if name in _LAZY:
        return getattr(importlib.import_module(_LAZY[name], __name__), name)
    return _dhg.forward(__name__, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

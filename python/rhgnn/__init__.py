"""Fast hypergraph neural networks for PyTorch, a drop-in for dhg and PyG."""

from typing import Any

from . import _dhg, models, nn
from ._accelerate import accelerate
from ._analyze import Analysis, analyze
from ._batch import Batch, batch
from ._config import config
from ._hypergraph.hypergraph import Hypergraph, load_structure
from ._partition import Partition, partition
from ._sampling import NeighborLoader, Sample
from ._structure import empty_cache

from_dhg = Hypergraph.from_dhg
from_hyperedge_index = Hypergraph.from_hyperedge_index
from_incidence = Hypergraph.from_incidence

__version__ = "0.1.0"

__all__ = [
    "Analysis",
    "Batch",
    "Hypergraph",
    "NeighborLoader",
    "Partition",
    "Sample",
    "accelerate",
    "analyze",
    "batch",
    "config",
    "empty_cache",
    "from_dhg",
    "from_hyperedge_index",
    "from_incidence",
    "load_structure",
    "models",
    "nn",
    "partition",
]


def __getattr__(name: str) -> Any:
    return _dhg.forward(__name__, name)

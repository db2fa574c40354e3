"""Fast hypergraph neural networks for PyTorch, a drop-in for dhg and PyG."""

from . import models, nn
from ._analyze import Analysis, analyze
from ._config import config
from ._hypergraph.hypergraph import Hypergraph
from ._native.buffers import empty_cache
from ._partition import Partition, partition

__version__ = "0.1.0"

__all__ = [
    "Analysis",
    "Hypergraph",
    "Partition",
    "analyze",
    "config",
    "empty_cache",
    "models",
    "nn",
    "partition",
]

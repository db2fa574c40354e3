"""Decides when a hypergraph is worth a search for a better plan."""

import torch

from .._native import tracing
from .._native.graph import Graph
from .._native.torch_internals import may_be_repeated
from .._sparse import Incidences, maps
from .config import settings

_PLAIN, _SEARCHED = maps.STRATEGIES["plain"], maps.STRATEGIES["auto"]


def _plain_costs_more(graph: Graph) -> bool:
    """With many small hyperedges on few vertices, collapsing beats writing their rows even once."""
    return graph.num_e > max(32 * graph.num_active, 4096) and graph.incidences < 16 * graph.num_e


def strategy_bits(structure: Incidences, code: int, on_cpu: bool = True, patience: int = 0) -> int:
    """Counts one use of a hypergraph, and returns the strategy to add to its map's code.

    The code is saved for the backward pass, which therefore runs the same plan. The first
    ``patience`` uses run the plain one in any case.
    """
    if settings.strategy != "auto":
        return maps.STRATEGIES[settings.strategy]
    if torch.compiler.is_compiling() or structure.forms is None:
        return _SEARCHED
    graph = structure.graph()
    is_reused = graph.is_reused()
    if graph.uses <= patience:
        tracing.refuse("the search for its plan waits until it has been used for longer")
        return _PLAIN
    if is_reused or may_be_repeated():
        return _SEARCHED
    # A GPU runs the plain plan in far less time than the host takes to collapse it.
    plain_is_slow = on_cpu and code & maps.HOPS == maps.BOTH and _plain_costs_more(graph)
    return _SEARCHED if plain_is_slow else _PLAIN

"""Decides when a hypergraph has earned a search for a better plan."""

import torch

from ._config import STRATEGIES, settings
from ._native.graph import Graph
from ._ops import maps
from ._structure import Structure

_PLAIN, _SEARCHED = (STRATEGIES.index(name) << maps.STRATEGY_SHIFT for name in ("plain", "auto"))
_PLAIN_USES = 9


def may_be_repeated() -> bool:
    """Whether this call could be a checkpointed forward pass, or its recomputation.

    Those two must make the same choices, though they differ in grad mode and in time.
    """
    return (
        torch._C._current_graph_task_id() != -1
        or torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
        # Forward-mode AD is off inside an autograd.Function, such as a reentrant checkpoint.
        or not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
    )


def _plain_costs_more(graph: Graph) -> bool:
    """With many small hyperedges on few vertices, collapsing beats writing their rows even once."""
    return graph.num_e > max(32 * graph.num_active, 4096) and graph.incidences < 16 * graph.num_e


def strategy_bits(structure: Structure, code: int) -> int:
    """Counts one use of a hypergraph, and returns the strategy to add to its map's code.

    The code is saved for the backward pass, which therefore runs the same plan.
    """
    if settings.strategy != "auto":
        return STRATEGIES.index(settings.strategy) << maps.STRATEGY_SHIFT
    if torch.compiler.is_compiling():
        return _SEARCHED
    graph = structure.graph()
    graph.uses += 1
    # A forward pass after a backward pass is a second training step.
    if graph.uses > _PLAIN_USES or graph.differentiated or may_be_repeated():
        return _SEARCHED
    return _SEARCHED if code & maps.HOPS == maps.BOTH and _plain_costs_more(graph) else _PLAIN

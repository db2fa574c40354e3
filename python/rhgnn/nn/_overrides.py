"""Tells when a hypergraph has behaviour of its own, which a layer must call rather than bypass."""

from typing import Any

from .._hypergraph.hypergraph import Hypergraph

# What dhg's layers call on a hypergraph, and what those methods read in turn.
_MATRICES = {"H", "H_T", "W_e", "D_v", "D_v_neg_1", "D_v_neg_1_2", "D_e", "D_e_neg_1"}
SMOOTHING = frozenset({"smoothing_with_HGNN", "L_HGNN", *_MATRICES})
HOPS = frozenset(
    {"v2v", "v2e", "v2e_aggregation", "v2e_update", "e2v", "e2v_aggregation", "e2v_update"}
    | {"v2e_src", "v2e_dst", "e2v_src", "e2v_dst", *_MATRICES}
)

_STOCK = ("rhgnn.", "dhg.structure.hypergraphs.", "dhg.structure.base.", "builtins.")


def is_overridden(hg: Any, names: frozenset[str]) -> bool:
    """Whether any of these members comes from neither our Hypergraph nor dhg's."""
    for name in getattr(hg, "__dict__", ()):
        if name in names:
            return True
    if type(hg) is Hypergraph:
        return False
    for kind in type(hg).__mro__:
        if not f"{kind.__module__}.".startswith(_STOCK):
            for name in kind.__dict__:
                if name in names:
                    return True
    return False

"""Hypergraph layers, with dhg's and PyG's signatures and ``state_dict`` keys."""

from ._hgnn_conv import HGNNConv
from ._hgnnp_conv import HGNNPConv
from ._hypergraph_conv import HypergraphConv
from ._multi_head_wrapper import MultiHeadWrapper
from ._unigat_conv import UniGATConv
from ._unigcn_conv import UniGCNConv
from ._unigin_conv import UniGINConv
from ._unisage_conv import UniSAGEConv

__all__ = [
    "HGNNConv",
    "HGNNPConv",
    "HypergraphConv",
    "MultiHeadWrapper",
    "UniGATConv",
    "UniGCNConv",
    "UniGINConv",
    "UniSAGEConv",
]

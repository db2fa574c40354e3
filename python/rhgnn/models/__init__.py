"""Hypergraph models, with dhg's signatures and ``state_dict`` keys."""

from ._hgcn import HGCN
from ._stacks import HGNN, HGNNP, UniGCN, UniGIN, UniSAGE
from ._unigat import UniGAT

__all__ = ["HGCN", "HGNN", "HGNNP", "UniGAT", "UniGCN", "UniGIN", "UniSAGE"]

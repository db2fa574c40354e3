"""Hypergraph models, with dhg's signatures and ``state_dict`` keys."""

import functools

from .. import _dhg
from .. import pickles as _pickles
from ._all_set import AllDeepSets, AllSetTransformer
from ._dhcf import DHCF
from ._edhnn import EDHNN
from ._hgcn import HGCN
from ._hypergcn import HyperGCN
from ._mlp import MLP
from ._stacks import HGNN, HGNNP, HNHN, UniGCN, UniGIN, UniSAGE
from ._unigat import UniGAT
from ._unigcnii import UniGCNII

__all__ = [
    "DHCF",
    "EDHNN",
    "HGCN",
    "HGNN",
    "HGNNP",
    "HNHN",
    "MLP",
    "AllDeepSets",
    "AllSetTransformer",
    "HyperGCN",
    "UniGAT",
    "UniGCN",
    "UniGCNII",
    "UniGIN",
    "UniSAGE",
]
_pickles.publish(__name__)
__getattr__ = functools.partial(_dhg.forward, __name__)

"""Published data sets by name. dhg downloads them, checks them and keeps them."""

import warnings

from .. import pickles as _pickles
from ._named import NAMES, load

__all__ = ["NAMES", "load"]
_pickles.publish(__name__)

# Torch's notices about the sparse features that we make, here and in training, are not the user's.
warnings.filterwarnings("ignore", "Sparse (CSR|invariant)", module=r"rhgnn\.(datasets|training)")

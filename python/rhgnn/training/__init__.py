"""Training from Python: what `rhgnn.train`, `rhgnn.compare` and `rhgnn.load` take and return."""

from .. import pickles as _pickles
from ._compare import compare
from ._comparison import Cell, Comparison
from ._predictor import Predictor, load
from ._reports import Score
from ._result import Result
from ._settings import Settings
from ._tables import Table
from ._train import train

__all__ = [
    "Cell",
    "Comparison",
    "Predictor",
    "Result",
    "Score",
    "Settings",
    "Table",
    "compare",
    "load",
    "train",
]
_pickles.publish(__name__)

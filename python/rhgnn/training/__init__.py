"""Training from Python: what `rhgnn.train`, `rhgnn.compare` and `rhgnn.load` take and return."""

from .. import pickles as _pickles
from ._predictor import Predictor, load
from ._result import Result, Score
from ._settings import Settings
from ._tables import Table
from ._train import train

__all__ = ["Predictor", "Result", "Score", "Settings", "Table", "load", "train"]
_pickles.publish(__name__)

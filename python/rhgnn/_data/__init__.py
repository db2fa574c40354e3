"""Reads and writes hypergraphs, features and labels in the formats that users have."""

from .dataset import Dataset
from .errors import FileError
from .export import write_table
from .reading import read, with_features, with_labels
from .writing import write

__all__ = [
    "Dataset",
    "FileError",
    "read",
    "with_features",
    "with_labels",
    "write",
    "write_table",
]

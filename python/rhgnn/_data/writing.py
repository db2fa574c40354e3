"""`rhgnn.write`."""

from .._hypergraph.hypergraph import Hypergraph
from . import formats
from .contents import Contents
from .dataset import Dataset
from .errors import FileError, FilePath, warn
from .options import Options


def write(path: FilePath, data: Dataset | Hypergraph, *, format: str | None = None) -> None:
    """Writes a data set or a hypergraph. A failure leaves an earlier file as it was.

    Only ``.npz`` holds everything. What another format cannot hold is named in a warning.

    Args:
        path: Its suffix chooses the format, and a further ``.gz`` compresses the file.
        data: What to write.
        format: One of `rhgnn.read`'s, whatever the suffix.
    """
    format = format_for(path, format)
    dataset = data if isinstance(data, Dataset) else Dataset(data)
    contents = Contents(path, dataset, keep_repeats=format == "npz")
    formats.WRITERS[format](contents)
    if contents.lost:
        warn(path, f"left out, as the {format} format cannot hold them: {', '.join(contents.lost)}")


def format_for(path: FilePath, format: str | None) -> str:
    format = Options(format=format).format or formats.of_name(path)
    if format is None:
        known = ", ".join(formats.SUFFIXES)
        raise FileError(path, f"its suffix is none of {known}. Name one with --to (format=)")
    return format

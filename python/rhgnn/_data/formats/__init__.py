"""One module a format, and the choice between them."""

import dataclasses
import re
from collections.abc import Callable
from pathlib import Path

from ..contents import Contents
from ..dataset import Dataset
from ..errors import FilePath, option
from ..options import Options
from ..parquet import ParquetTable, is_parquet
from ..source import Source, suffix_of
from . import delimited, hgr, hif, incidences, lines, mtx, npz, nverts

SUFFIXES = {
    ".npz": "npz",
    ".json": "hif",
    ".hif": "hif",
    ".hgr": "hgr",
    ".mtx": "mtx",
    ".txt": "lines",
    ".csv": "table",
    ".tsv": "table",
    ".parquet": "parquet",
}
WRITERS: dict[str, Callable[[Contents], None]] = {
    "npz": npz.write,
    "hif": hif.write,
    "hgr": hgr.write,
    "mtx": mtx.write,
    "lines": lines.write,
    "nverts": nverts.write,
    "table": incidences.write_text,
    "parquet": incidences.write_parquet,
}
_COLUMNS = ("edge_column", "vertex_column", "weight_column", "member_separator")
_TEXT = ("skip_rows", "id_base")
# Which of the options that describe a hypergraph's file each format can honour.
_TAKES = {
    "npz": (),
    "hif": ("id_base",),
    "hgr": _TEXT,
    "mtx": _TEXT,
    "nverts": ("id_base",),
    "parquet": (*_COLUMNS, "id_base"),
}


def of_name(path: FilePath) -> str | None:
    suffix = suffix_of(path)
    if suffix in (".txt", "") and nverts.PART.search(Path(path).name):
        return "nverts"
    return SUFFIXES.get(suffix)


def read(source: Source, options: Options) -> Dataset:
    format = options.format or _of_file(source)
    if format == "table" and is_parquet(source):
        format = "parquet"
    if format not in _TAKES:
        return delimited.read(source, options)
    for name in (*_COLUMNS, *_TEXT, "header"):
        if getattr(options, name) is not None and name not in _TAKES[format]:
            source.warn(f"{option(name)} has no effect on the {format} format")
            options = dataclasses.replace(options, **{name: None})  # type: ignore[arg-type]
    if format == "parquet":
        return incidences.read(ParquetTable(source), options)
    readers = {"npz": npz, "hif": hif, "hgr": hgr, "mtx": mtx, "nverts": nverts}
    return readers[format].read(source, options)  # type: ignore[no-any-return]


def _of_file(source: Source) -> str | None:
    """None is delimited text, whose layout is found later."""
    format = of_name(source.path)
    if format not in (None, "lines", "table"):
        return format
    if is_parquet(source):
        return "parquet"
    if source.head.startswith(b"PK") and re.search(rb"\w\.npy", source.head[:128]):
        return "npz"
    start = source.head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    if start.lower().startswith(b"%%matrixmarket"):
        return "mtx"
    return "hif" if re.match(rb'\{\s*"[\w-]+"\s*:', start) else None

"""A shard folder's .npy files. Each block has a checksum, so a rank checks only what it reads."""

import os
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _stored

_BLOCK_BYTES = 1 << 20
_BYTES_AT_ONCE = 1 << 26
_ADVICE = "Copy or write the folder again."
# For each array of a sparse matrix's entries, the array that says where each vertex's start.
_POINTERS = dict.fromkeys(("features", "features.columns"), "features.indptr")
_POINTERS["hyperedges"] = "indptr"


def write_array(path: Path, array: NDArray[Any], order: NDArray[Any] | None = None) -> None:
    """Writes ``array[order]``, without holding all of it."""
    with open(path, "wb") as file:
        header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
        np.lib.format.write_array_header_1_0(file, header)
        step = _BYTES_AT_ONCE // max(array[:1].nbytes, 1) + 1
        for start in range(0, len(array), step):
            rows = slice(start, start + step)
            file.write(array[rows if order is None else order[rows]].tobytes())
        file.flush()
        os.fsync(file.fileno())


def describe(folder: Path) -> dict[str, Any]:
    """The manifest's entries about the files that have been written."""
    sizes, checksums = {}, {}
    for path in sorted(folder.iterdir()):
        with open(path, "rb") as file:
            blocks = iter(lambda: file.read(_BLOCK_BYTES), b"")
            checksums[path.name], sizes[path.name] = list(map(zlib.crc32, blocks)), file.tell()
    return {"bytes": sizes, "block_bytes": _BLOCK_BYTES, "checksums": checksums}


class Arrays:
    """The files that a manifest lists."""

    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        self._folder, self._manifest = folder, manifest
        self._mapped: dict[str, NDArray[Any]] = {}

    def __contains__(self, name: str) -> bool:
        return f"{name}.npy" in self._manifest["bytes"]

    def open(self, name: str, rows: int | None = None, dtype: type | None = None) -> NDArray[Any]:
        """Maps an array. Only its size and the block with its header are checked."""
        path = self._folder / f"{name}.npy"
        _stored.check_size(path, self._manifest["bytes"][path.name], "shard")
        self._check_bytes(path, 0, 1)
        try:
            mapped = np.lib.format.open_memmap(path, "r")
        except Exception as error:  # NumPy's header parser raises errors of many kinds
            raise ValueError(f"the shard {path} is damaged: {error}") from error
        if rows not in (None, len(mapped)) or (dtype is not None and mapped.dtype != dtype):
            raise ValueError(f"the shard {path} does not belong with the others")
        return self._mapped.setdefault(name, np.asarray(mapped))

    def check(self, name: str, start: int, stop: int) -> None:
        """Checks some rows of an open array."""
        path, array = self._folder / f"{name}.npy", self._mapped[name]
        header, row = self._manifest["bytes"][path.name] - array.nbytes, array[:1].nbytes
        self._check_bytes(path, header + start * row, header + stop * row)

    def check_part(self, home: slice, whole: Collection[str]) -> None:
        """Checks what belongs to some vertices, and all of the arrays named in ``whole``.

        Runs of vertices that cover the hypergraph cover every byte of the folder.
        """
        if "checksums" not in self._manifest:  # Version 1 has one checksum for all files.
            paths = (self._folder / name for name in sorted(self._manifest["bytes"]))
            if home.start == 0 and _stored.checksum(*paths) != self._manifest.get("checksum"):
                raise ValueError(f"a shard in {self._folder} is damaged. {_ADVICE}")
            return
        num_v = len(self._mapped["vertices"])
        # Row pointers go first, since they say which entries are the vertices'.
        for name in sorted(self._mapped, key=lambda name: name in _POINTERS):
            rows, start, stop = len(self._mapped[name]), home.start, home.stop
            if name in whole:
                start, stop = 0, rows
            elif name.endswith("indptr"):
                stop += 1
            elif _POINTERS.get(name) in self._mapped:
                start, stop = self._mapped[_POINTERS[name]][[start, stop]].tolist()
            elif rows != num_v:
                start, stop = (v * rows // max(num_v, 1) for v in (start, stop))
            self.check(name, start, stop)

    def _check_bytes(self, path: Path, start: int, stop: int) -> None:
        if "checksums" not in self._manifest:
            return
        size, checksums = self._manifest["block_bytes"], self._manifest["checksums"][path.name]
        with open(path, "rb") as file:
            file.seek(start // size * size)
            for expected in checksums[start // size : -(-stop // size)]:
                if zlib.crc32(file.read(size)) != expected:
                    raise ValueError(f"the shard {path} is damaged. {_ADVICE}")

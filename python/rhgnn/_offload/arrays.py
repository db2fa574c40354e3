"""Features in an array or a file, which can change while they are in use without torch noticing."""

import mmap
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._native.library import library
from .rows import Rows


class ArrayRows(Rows):
    """An array of any layout, byte order and type of number, for one call of a model.

    Each span gets a checksum when it is first read, and must match it whenever it is read again.
    """

    def __init__(self, given: NDArray[Any] | Path, dtype: torch.dtype) -> None:
        self._path = given if isinstance(given, Path) else getattr(given, "filename", None)
        self._opened = self._status()  # before the header is read, which may change too
        self.array = _mapped(given) if isinstance(given, Path) else given
        self.dtype, self.shape, self.in_place = dtype, self.array.shape[1:], False
        self._checksums: dict[tuple[int, int], int] = {}
        owner: Any = self.array
        while isinstance(owner, np.ndarray):
            # A memory map knows where in its file it ends, but its views do not.
            self._end, owner = getattr(owner, "offset", 0) + owner.nbytes, owner.base
        self._file = owner if self._path and isinstance(owner, mmap.mmap) else None
        self.is_file = self._file is not None

    def __len__(self) -> int:
        return len(self.array)

    def ends_with(self, copy: Tensor) -> bool:
        rows, kept = self.array[len(self) - len(copy) :], copy.numpy()
        if rows.dtype != kept.dtype:
            return super().ends_with(copy)
        given = rows.ctypes.data, *rows.shape, *rows.strides, rows.itemsize
        return bool(library().ask("same_mapped", torch.get_num_threads(), *given, kept.ctypes.data))

    def read(self, begin: int, end: int, into: Tensor) -> Tensor:
        target = into.numpy()
        if target.dtype == self.array.dtype:
            self._copy(begin, end, target)
        else:
            np.copyto(target, self._copy(begin, end), casting="unsafe")
        return into

    def check_settled(self, will_be_read_again: bool) -> None:
        """Raises if the file was written while it was read, as the rows may be of two versions."""
        before, now = self._opened, self._status()
        is_same_file = before and now and os.path.samestat(before, now)
        if before and now and is_same_file and before.st_ctime_ns != now.st_ctime_ns:
            raise self._changed()
        # Rows that have a private copy are not read again in the backward pass.
        if self.is_file and self.rest is not None and not self.ends_with(self.rest.matrix):
            raise self._changed()
        if self.is_file and not will_be_read_again:
            # A write through another mapping need not change the file's times.
            for span in self._checksums:
                self._copy(*span)

    def _copy(self, begin: int, end: int, out: NDArray[Any] | None = None) -> NDArray[Any]:
        rows = self.array[begin:end]
        out = np.empty(rows.shape, rows.dtype) if out is None else out
        # The page in which a shortened file ends reads as zeros, with no fault.
        if self._file is not None and self._file.size() < self._end:
            raise self._changed()
        layout = *rows.shape, *rows.strides, rows.itemsize
        try:
            checksum = library().ask("copy_mapped", rows.ctypes.data, *layout, out.ctypes.data)
        except ValueError as error:
            raise self._changed() from error
        if self._checksums.setdefault((begin, end), checksum) != checksum:
            raise self._changed()
        return out

    def _status(self) -> os.stat_result | None:
        try:
            return os.stat(self._path) if self._path else None
        except OSError:  # a mapped file may lose its name
            return None

    def _changed(self) -> RuntimeError:
        return RuntimeError(
            f"the features{f' in {self._path}' if self._path else ''} changed while the model was "
            "using them. They are read again in the backward pass, so leave them as they are "
            "until it has run, and put new features in another file or array"
        )


def _mapped(path: Path) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path} is not a whole .npy file of numbers: {error}") from None

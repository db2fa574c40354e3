"""Checked access to the arrays of an .npz file. Nothing is ever unpickled."""

import zipfile
from pathlib import Path

import numpy as np

from rhgnn._cli.errors import UserError

_DTYPE_KINDS = {"integers": "iu", "numbers": "biuf", "booleans": "biu"}


class Archive:
    """An open .npz file, in which every fault raises a UserError naming the file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._zip = zipfile.ZipFile(path)
        except OSError as error:
            raise self.error(f"cannot be read: {error.strerror or error}") from error
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise self.error("is not an .npz file, or is damaged") from error

    def __enter__(self) -> "Archive":
        return self

    def __exit__(self, *exception: object) -> None:
        self._zip.close()

    def __contains__(self, key: str) -> bool:
        return f"{key}.npy" in self._zip.namelist()

    def error(self, cause: str) -> UserError:
        return UserError(f"{self._path}: {cause}")

    def integer(self, key: str) -> int:
        array = self._read(key, "integers")
        if array.size != 1:
            raise self.error(f"'{key}' must be one integer, but has shape {array.shape}")
        return int(array.item())

    def vector(self, key: str, kind: str, length: int | None = None) -> np.ndarray:
        """Return a 1-D array whose `kind` is "integers", "numbers" or "booleans"."""
        array = self._read(key, kind)
        if array.ndim != 1 or length not in (None, len(array)):
            wanted = "one dimension" if length is None else f"shape ({length},)"
            raise self.error(f"'{key}' must have {wanted}, but has shape {array.shape}")
        if kind == "integers":
            return array.astype(np.int64, copy=False)
        if kind == "booleans":
            if not np.isin(array, (0, 1)).all():
                raise self.error(f"'{key}' must hold booleans, but has values other than 0 and 1")
            return array.astype(bool)
        return array

    def _read(self, key: str, kind: str) -> np.ndarray:
        if key not in self:
            found = ", ".join(name.removesuffix(".npy") for name in self._zip.namelist())
            raise self.error(f"has no '{key}' array (it has: {found or 'nothing'})")
        try:
            with self._zip.open(f"{key}.npy") as member:
                array = np.lib.format.read_array(member, allow_pickle=False)
        except Exception as error:
            # zipfile, its decompressors and NumPy's header parser share no exception type.
            if "allow_pickle" in str(error):
                raise self.error(f"'{key}' holds pickled objects, which are not loaded") from error
            raise self.error(f"'{key}' is damaged or too large: {error}") from error
        # NumPy saves an empty list as float64, whatever it was meant to hold.
        if array.dtype.kind not in _DTYPE_KINDS[kind] and (array.size or array.dtype.kind != "f"):
            raise self.error(f"'{key}' must hold {kind}, but its dtype is {array.dtype}")
        return array

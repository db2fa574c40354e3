"""Replaces a file only once the new one is whole."""

import contextlib
import errno
import gzip
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

FilePath = str | os.PathLike[str]


@contextlib.contextmanager
def atomic(path: FilePath) -> Iterator[Path]:
    """Yields an empty file with the same suffix, which becomes `path` if the block succeeds."""
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, "Not a regular file", os.fspath(path))
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp{Path(path).suffix[:16]}")
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        yield draft
        with open(draft, "rb+") as file:
            os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def output(path: FilePath) -> Iterator[IO[bytes]]:
    """An atomic file, compressed if its name ends in .gz."""
    with atomic(path) as draft, open(draft, "wb") as file:
        if Path(path).suffix.lower() != ".gz":
            yield file
            return
        with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as packed:
            yield cast(IO[bytes], packed)

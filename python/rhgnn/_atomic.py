"""Replaces a file or a folder once the new one is whole, and removes what killed writers left."""

import contextlib
import errno
import fcntl
import gzip
import os
import re
import shutil
import time
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

FilePath = str | os.PathLike[str]

_DRAFT = re.compile(r"\.rhgnn-([0-9a-f]{8})-[0-9a-f]{32}\.tmp")
# A shared file system may not show one host's locks to another, so another's draft must be old too.
DAY = 24 * 3600
# A large folder is listed only now and then, or filling it would take quadratic time.
_NAMES_A_WRITE = 256
_skips: dict[Path, int] = {}


@contextlib.contextmanager
def atomic(path: FilePath) -> Iterator[Path]:
    """Yields an empty file with the same suffix, which becomes `path` if the block succeeds."""
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, "Not a regular file", os.fspath(path))
    with contextlib.ExitStack() as stack:
        try:
            draft = stack.enter_context(drafted(target.parent, Path(path).suffix[:16]))
            draft.touch()
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        yield draft
        with open(draft, "rb+") as file:
            os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        os.replace(draft, target)


@contextlib.contextmanager
def output(path: FilePath) -> Iterator[IO[bytes]]:
    """An atomic file, compressed if its name ends in .gz."""
    with atomic(path) as draft, open(draft, "wb") as file:
        if Path(path).suffix.lower() != ".gz":
            yield file
            return
        with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as packed:
            yield cast(IO[bytes], packed)


@contextlib.contextmanager
def drafted(parent: Path, suffix: str) -> Iterator[Path]:
    """Yields a hidden path for a new file or folder, and removes that unless it was renamed.

    An empty file beside it is locked meanwhile. The lock ends with the process, however that dies,
    which is how the next writer in ``parent`` knows the drafts that it may remove. The draft itself
    is not locked, since on an SMB share nothing else could then write to it.
    """
    _sweep(parent)
    while True:
        lock = parent / f".rhgnn-{_host()}-{uuid.uuid4().hex}.tmp"
        draft = parent / f"{lock.name}-new{suffix}"
        with contextlib.ExitStack() as stack:
            stack.callback(lock.unlink, missing_ok=True)
            descriptor = os.open(lock, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
            stack.callback(os.close, descriptor)
            # Where a file system has no locks, a sweep cannot take one either, and removes nothing.
            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            # Another writer's sweep may have come between making the file and locking it.
            if lock.exists():
                stack.callback(_remove, draft)
                yield draft
                return


def _remove(draft: Path) -> None:
    if draft.is_dir() and not draft.is_symlink():
        shutil.rmtree(draft, ignore_errors=True)
    else:
        draft.unlink(missing_ok=True)


def _host() -> str:
    return f"{zlib.crc32(os.fsencode(os.uname().nodename)):08x}"


def _sweep(parent: Path) -> None:
    """Removes the drafts of dead writers, as far as it is allowed to."""
    if skips := _skips.pop(parent, 0):
        _skips[parent] = skips - 1
        return
    try:
        names = os.listdir(parent)
    except OSError:
        return
    if skips := len(names) // _NAMES_A_WRITE:
        _skips[parent] = skips
    # In reverse order, a draft goes before its lock.
    for match in filter(None, map(_DRAFT.match, sorted(names, reverse=True))):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            descriptor = os.open(parent / match[0], os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            stack.callback(os.close, descriptor)
            if match[1] == _host() or time.time() - os.fstat(descriptor).st_mtime > DAY:
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                _remove(parent / match.string)

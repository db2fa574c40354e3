"""Keeps a command from writing over its inputs, or over another run's checkpoint."""

import contextlib
import itertools
import re
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from rhgnn._data import FileError
from rhgnn._data.formats import nverts
from rhgnn._data.labels import names_file
from rhgnn.training._errors import UsageError, option, warn

# The names that `rhgnn.distributed` gives to the parts of its folders.
_INDEX, MANIFEST, _STATE = "checkpoint.json", "shards.json", re.compile("state-[0-9a-f]{32}")


def check_output(flag: str, path: Path, inputs: Iterable[Path | None], saves: bool = False) -> None:
    """Refuses early what may not be written. Only a command that ``saves`` replaces checkpoints."""
    if not path.resolve().parent.is_dir():
        raise UsageError(f"{flag} {path}: the folder {path.parent} does not exist")
    if not path.exists():
        return
    for source in with_companions(inputs):
        if source.exists() and path.samefile(source):
            raise UsageError(f"{flag} {path} would overwrite an input")
    if path.is_file() and _is_part_of_folder(path.resolve()):
        raise UsageError(f"{flag} {path} would overwrite part of a checkpoint or of shards")
    if not saves and path.is_file() and zipfile.is_zipfile(path):
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            if any(name.endswith("/data.pkl") for name in archive.namelist()):
                raise UsageError(f"{flag} {path} would overwrite a checkpoint. Name another file.")


def with_companions(inputs: Iterable[Path | None]) -> Iterator[Path]:
    """Every file that reading these may open."""
    for given in filter(None, inputs):
        yield given
        if given.is_file():
            yield names_file(given)
            with contextlib.suppress(FileError, OSError):  # It is not one of a pair.
                yield from map(nverts.existing, nverts.pair(given))


def _is_part_of_folder(file: Path) -> bool:
    if file.name in (_INDEX, MANIFEST) or _STATE.fullmatch(file.parent.name):
        return True
    return file.suffix == ".npy" and file.with_name(MANIFEST).exists()


class Destination:
    """Where a run saves. It replaces only the checkpoint that it resumed from, or last wrote."""

    def __init__(self, path: Path, resumed: Path | None, overwrite: bool) -> None:
        self.path, self._overwrite = path, overwrite
        self._own = None if resumed is None else _identity(resumed)

    @contextlib.contextmanager
    def replacing(self) -> Iterator[None]:
        """Moves aside whatever else is there, and puts it back if the block saves nothing."""
        target = self.path.resolve()
        is_spared = not self._overwrite and _identity(target) not in (None, self._own)
        aside = _claim_beside(target) if is_spared else None
        try:
            if aside is not None:
                _move(target, aside)
            yield
            self._own = _identity(target)
        finally:
            if aside is not None:
                self._settle(target, aside)

    def _settle(self, target: Path, aside: Path) -> None:
        if _identity(aside) is None:  # the move failed
            with contextlib.suppress(OSError):
                aside.rmdir() if aside.is_dir() else aside.unlink()
        elif _identity(target) is None and target.is_dir() == aside.is_dir():
            _move(aside, target)
            if aside.is_dir():
                aside.rmdir()
        else:
            warn(
                f"{self.path} was not this run's, and is now {aside}. Pass {option('resume')} to "
                f"go on from a checkpoint, or {option('overwrite', True)} to replace it."
            )


def _identity(path: Path) -> tuple[int, ...] | None:
    """Changes with every save. None means that there is nothing to lose."""
    file = path / _INDEX if path.is_dir() else path
    if not file.is_file() or not (stat := file.stat()).st_size:
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


def _claim_beside(path: Path) -> Path:
    """Makes the first of run.1.pt, run.2.pt and so on that is free."""
    for number in itertools.count(1):
        aside = path.with_name(f"{path.stem}.{number}{path.suffix}")
        with contextlib.suppress(FileExistsError):
            aside.mkdir() if path.is_dir() else aside.touch(exist_ok=False)
            break
    return aside


def _move(source: Path, target: Path) -> None:
    """Of a folder only the checkpoint moves, since a user may keep other files there."""
    if not source.is_dir():
        source.replace(target)
        return
    states = [entry.name for entry in source.iterdir() if _STATE.fullmatch(entry.name)]
    for name in (*states, _INDEX):
        shutil.move(source / name, target / name)

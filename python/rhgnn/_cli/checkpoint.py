"""The file that `--save` writes. Reading it runs no code from it."""

import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rhgnn._atomic import atomic
from rhgnn._cli.errors import UserError
from rhgnn._cli.run import Run

_KEY, _VERSION = "rhgnn_checkpoint", 1


class Checkpoint(NamedTuple):
    """``weights`` and ``optimizer`` are state dicts of the last epoch, ``best`` of the best."""

    run: Run
    weights: dict[str, Tensor]
    best: dict[str, Tensor] | None  # None without validation vertices
    optimizer: dict[str, Any]
    rng: Tensor


def write(path: Path, checkpoint: Checkpoint) -> None:
    contents = {_KEY: _VERSION, **checkpoint._asdict(), "run": checkpoint.run.to_json()}
    try:
        with atomic(path) as temporary, open(temporary, "wb") as file:
            try:
                torch.save(contents, file)
            except RuntimeError as error:
                # Torch fails again while closing its archive, which hides the first cause.
                raise error.__context__ or error from None
    except OSError as error:
        raise UserError(f"{path}: cannot be written: {error.strerror or error}") from error


def read(path: Path) -> Checkpoint:
    if path.is_dir():
        from rhgnn._cli.sharded import read_checkpoint

        return read_checkpoint(path)
    foreign = UserError(f"{path}: is not a checkpoint from `rhgnn train --save`, or is damaged")
    try:
        with zipfile.ZipFile(path) as archive:
            # Torch does not compare the checksums, and would train on from damaged weights.
            if archive.testzip() is not None:
                raise foreign
        contents = torch.load(path, map_location="cpu", weights_only=True)
        version = contents[_KEY]
        if version <= _VERSION:
            parts = {name: contents[name] for name in Checkpoint._fields}
            return Checkpoint(**{**parts, "run": Run.from_json(parts["run"])})
    except (FileNotFoundError, PermissionError) as error:
        raise UserError(f"{path}: cannot be read: {error.strerror}") from error
    except MemoryError:
        raise
    except Exception as error:
        # zipfile, pickle and torch share no exception type.
        raise foreign from error
    raise UserError(f"{path}: has format version {version}, which needs a newer rhgnn")

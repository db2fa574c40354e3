"""The checkpoint that a run saves, and the model that it exports. Reading them runs no code."""

import contextlib
import json
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rhgnn._atomic import atomic
from rhgnn._data import FileError
from rhgnn.training._roster import Roster
from rhgnn.training._run import Run
from rhgnn.training._settings import CUSTOM, DEFAULTS, FIELDS, MODELS
from rhgnn.training._tasks import TASKS

_KEY, _VERSION = "rhgnn_checkpoint", 3
_MODEL_KEY, _MODEL_VERSION = "rhgnn_model", 1
# The fields of a Run that prediction needs. The others tell of the labels or the split.
_EXPORTED = (
    "settings", "in_channels", "class_names", "columns", "identity", "offset", "scale", "scaling",
    "reading",
)  # fmt: skip
_STATES = ("weights", "optimizer", "rng")


class Checkpoint(NamedTuple):
    """``weights`` and ``optimizer`` are state dicts of the last epoch, ``best`` of the best."""

    run: Run
    weights: dict[str, Tensor]
    best: dict[str, Tensor] | None  # None without validation vertices
    optimizer: dict[str, Any]
    rng: Tensor
    roster: Roster | None  # None in version 1, and in hyperedge prediction


def unrecorded_reading(class_names: list[str]) -> dict[str, Any]:
    """How the files were read for a checkpoint or for shards that do not say."""
    has_negative = any(re.fullmatch("-[0-9]+", name) for name in class_names)
    return {
        "merge": True, "by_position": True, "keep_leaks": True, "literal_labels": True,
        "negative_labels": "class" if has_negative else "unknown",
    }  # fmt: skip


def own_entries(run: Run, best: Any, roster: Roster | None) -> dict[str, Any]:
    """What a file and a grid's folder both hold, beside the model, optimiser and generator."""
    entries = {_KEY: _VERSION, "run": run.to_json(), "best": best}
    if roster is not None:
        entries["split"] = {name: torch.from_numpy(v) for name, v in roster._asdict().items()}
    return entries


def assemble(path: Path, entries: Any, states: Iterable[Any]) -> Checkpoint:
    """The reverse of ``own_entries``. A folder of version 1 has no version among its entries."""
    version = _check_version(path, entries.get(_KEY, 1), _VERSION)
    weights, optimizer, rng = states
    run, roster = _completed(path, Run.from_json(entries["run"])), None
    if version > 1 and not run.digest:
        roster = Roster(*(entries["split"][name].numpy() for name in Roster._fields))
    if version < 2:
        run.settings["self_loops"] = bool(run.settings["self_loops"])
    if version < 3:
        run.settings["standardize"], run.reading = False, unrecorded_reading(run.class_names)
        if roster is not None and run.settings["task"] != "classification":
            roster.labels[:] = -1  # they said only whether a target was known
    return Checkpoint(run, weights, entries["best"], optimizer, rng, roster)


def write(path: Path, checkpoint: Checkpoint) -> None:
    contents = own_entries(checkpoint.run, checkpoint.best, checkpoint.roster)
    contents |= {name: getattr(checkpoint, name) for name in _STATES}
    _write(path, contents)


def export(path: Path, run: Run, weights: dict[str, Tensor]) -> None:
    described = json.dumps({name: getattr(run, name) for name in _EXPORTED})
    # A copy, as torch would save all of the storage that a view is part of.
    copies = {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}
    _write(path, {_MODEL_KEY: _MODEL_VERSION, "run": described, "weights": copies})


def _write(path: Path, contents: dict[str, Any]) -> None:
    try:
        with atomic(path) as temporary, open(temporary, "wb") as file:
            try:
                torch.save(contents, file)
            except RuntimeError as error:
                # Torch fails again while closing its archive, which hides the first cause.
                raise error.__context__ or error from None
    except OSError as error:
        raise ValueError(f"{path}: cannot be written: {error.strerror or error}") from error


def read(path: Path, resumes: bool = True) -> Checkpoint:
    """Unless a run ``resumes``, an exported model will do, with only its run and its weights."""
    if path.is_dir():
        from rhgnn.distributed._tensors import read_tree

        tree = read_tree(path)  # as whole tensors
    with _blamed(path):
        if path.is_dir():
            return assemble(path, tree["extra"], (tree[k] for k in ("model", "optimizer", "rng")))
        if _MODEL_KEY not in (contents := _contents(path)):
            return assemble(path, contents, (contents[name] for name in _STATES))
        if resumes:
            raise FileError(path, "is an exported model, which has no optimiser or split to resume")
        _check_version(path, contents[_MODEL_KEY], _MODEL_VERSION)
        run = _completed(path, Run(**json.loads(contents["run"])))
        return Checkpoint(run, contents["weights"], None, {}, torch.empty(0), None)


def _completed(path: Path, run: Run) -> Run:
    run.settings = DEFAULTS | run.settings
    unknown = {run.settings["model"], run.settings["task"]} - {CUSTOM, *MODELS, *TASKS}
    for name in sorted(unknown | run.settings.keys() - FIELDS):
        raise FileError(path, f"was trained with {name!r}, which needs a newer rhgnn")
    return run


def is_exported(path: Path) -> bool:
    with contextlib.suppress(FileError), _blamed(path):
        return _MODEL_KEY in _contents(path)
    return False


def _check_version(path: Path, version: int, newest: int) -> int:
    if version > newest:
        raise FileError(path, f"has format version {version}, which needs a newer rhgnn")
    return version


def _contents(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        # Torch does not compare the checksums, and would train on from damaged weights.
        if archive.testzip() is not None:
            raise zipfile.BadZipFile
    return torch.load(path, map_location="cpu", weights_only=True)


@contextlib.contextmanager
def _blamed(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        raise FileError(path, f"cannot be read: {error.strerror}") from error
    except (MemoryError, FileError):
        raise
    except Exception as error:
        # zipfile, pickle and torch share no exception type.
        cause = "is not a checkpoint from `rhgnn train --save` nor an exported model, or is damaged"
        raise FileError(path, cause) from error

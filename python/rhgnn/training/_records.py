"""The finished runs of a comparison, each under a hash of everything that decided it."""

import contextlib
import hashlib
import json
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

import rhgnn
from rhgnn._atomic import output
from rhgnn._hypergraph.hypergraph import structure_of
from rhgnn.training._job import Job
from rhgnn.training._run import Run
from rhgnn.training._settings import settled
from rhgnn.training._source import Source

_VERSION = 1
_PROBED_EPOCHS = 3


class Record(NamedTuple):
    run: Run
    seconds: float


class Records(NamedTuple):
    """Trains a run unless the folder has it. Changed data or settings never meet an old score."""

    folder: Path | None

    def run(self, source: Source, given: Mapping[str, Any]) -> Record:
        if self.folder is None:
            return _trained(source, given)
        key = json.dumps([_VERSION, rhgnn.__version__, *_deciders(source, given)], default=str)
        path = self.folder / f"{hashlib.blake2b(key.encode(), digest_size=16).hexdigest()}.json"
        # A file that is missing or damaged costs only its run.
        with contextlib.suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            stored = json.loads(path.read_bytes())
            return Record(Run.from_json(stored["run"]), float(stored["seconds"]))
        run, seconds = record = _trained(source, given)
        stored = {
            "version": _VERSION,
            "data": source.name,
            "seconds": seconds,
            "run": run.to_json(),
        }
        with output(path) as file:
            file.write(json.dumps(stored).encode())
        return record


def _trained(source: Source, given: Mapping[str, Any]) -> Record:
    # Torch's first optimiser imports its compiler, which is no part of the first run's time.
    torch.optim.Adam([torch.zeros(1)])
    start = time.perf_counter()
    (outcome,) = Job(source, {**given, "progress": False}, copies=True).outcomes()
    run = replace(outcome.run, columns=None, scaling=None)
    return Record(run, time.perf_counter() - start)


def _deciders(source: Source, given: Mapping[str, Any]) -> list[Any]:
    settings, probe = settled(given), []
    if not isinstance(settings.model, str):
        # The user's code may have been edited since, which its first losses show.
        run = _trained(source, {**given, "epochs": _PROBED_EPOCHS}).run
        probe = [f"{value:.4e}" for value in run.losses]
    data = source.read(settings.task, mmap=settings.memory is not None)
    source.digest = source.digest or _digest(data)
    reading = [source.keywords.get(name) for name in ("decimal", "keep_leaks")]
    return [source.digest, reading, vars(settings) | settings.of_run(), probe]


def _digest(data: rhgnn.Dataset) -> str:
    hg, x = data.hypergraph, data.features
    parts: list[Any] = [*structure_of(hg).arrays(), structure_of(hg).values, hg.v_weight]
    parts += [data.labels, data.missing_features]
    parts += [
        hg.num_v,
        [*(data.class_names or ())],
        data.numeric_columns,
        [*data.masks],
        *data.masks.values(),
    ]
    if x is not None:
        is_dense = x.layout == torch.strided
        parts += [x.shape, *([x] if is_dense else [x.crow_indices(), x.col_indices(), x.values()])]
    digest = hashlib.blake2b()
    for part in parts:
        array: Any = part.contiguous().numpy() if isinstance(part, torch.Tensor) else part
        digest.update(array.tobytes() if hasattr(array, "tobytes") else repr(part).encode())
    return digest.hexdigest()

"""The finished runs of a comparison, each under a hash of everything that decided it."""

import contextlib
import hashlib
import inspect
import itertools
import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import rhgnn
from rhgnn._atomic import output
from rhgnn._hypergraph.hypergraph import structure_of
from rhgnn.training._job import Job
from rhgnn.training._learner import own_generator
from rhgnn.training._networks import build_network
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
        return self.runs(source, given, 1)[0]

    def runs(self, source: Source, given: Mapping[str, Any], count: int) -> list[Record]:
        """So many runs from the given seed on. They are one job, and so share a GPU."""
        plans = [{**given, "seed": given.get("seed", 0) + i} for i in range(count)]
        paths = [self._path(source, plan) for plan in plans]
        found = [*itertools.takewhile(bool, map(_stored, paths))]
        if (done := len(found)) == count:
            return found
        rest = plans[done] | ({"runs": count - done} if count - done > 1 else {})
        for path, record in zip(paths[done:], _trained(source, rest), strict=True):
            if path is not None:
                stored = {"version": _VERSION, "data": source.name, "seconds": record.seconds}
                with output(path) as file:
                    file.write(json.dumps(stored | {"run": record.run.to_json()}).encode())
            found.append(record)
        return found

    def _path(self, source: Source, given: Mapping[str, Any]) -> Path | None:
        if self.folder is None:
            return None
        key = json.dumps([_VERSION, rhgnn.__version__, *_deciders(source, given)], default=str)
        return self.folder / f"{hashlib.blake2b(key.encode(), digest_size=16).hexdigest()}.json"


def _stored(path: Path | None) -> Any:
    """The Record in a file, or None. A file that is missing or damaged is only trained again."""
    with contextlib.suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        if path is not None:
            stored = json.loads(path.read_bytes())
            return Record(Run.from_json(stored["run"]), float(stored["seconds"]))
    return None


def _trained(source: Source, given: Mapping[str, Any]) -> Iterator[Record]:
    """A run's time is that since the one before it ended, so those of runs side by side add up."""
    # Torch's first optimiser imports its compiler, which is no part of the first run's time.
    torch.optim.Adam([torch.zeros(1)])
    start = time.perf_counter()
    for outcome in Job(source, {**given, "progress": False}, copies=True).outcomes():
        yield Record(replace(outcome.run, columns=None, scaling=None), time.perf_counter() - start)
        start = time.perf_counter()


def _deciders(source: Source, given: Mapping[str, Any]) -> list[Any]:
    settings, probe = settled(given), []
    if not isinstance(settings.model, str):
        # The first epochs show an edit anywhere, and the modules show one that acts only later.
        ((run, _),) = _trained(source, {**given, "epochs": _PROBED_EPOCHS})
        probe = [f"{value:.4e}" for value in (*run.losses, *run.val_scores, run.test_score or 0)]
        with own_generator():
            probe += map(_described, build_network(run, settings.model, copies=True).modules())
    data = source.read_for(settings)
    source.digest = source.digest or _digest(data)
    reading = [source.keywords.get(name) for name in ("decimal", "keep_leaks")]
    return [source.digest, reading, vars(settings) | settings.of_run(), probe]


def _described(module: torch.nn.Module) -> str:
    """Its plain attributes and its own code, in a form that another process would repeat."""
    kinds = (k for k in type(module).__mro__ if not k.__module__.startswith(("torch", "rhgnn.")))
    parts: list[Any] = [type(module).__name__]
    for name, value in (item for owner in (module, *kinds) for item in vars(owner).items()):
        if inspect.isfunction(value) and (code := getattr(inspect.unwrap(value), "__code__", None)):
            constants = [c for c in code.co_consts if isinstance(c, int | float | str)]
            parts.append((name, code.co_code, code.co_names, constants))
        elif isinstance(value, int | float | str) and name != "training" and name[:2] != "__":
            parts.append((name, value))
    return repr(sorted(map(repr, parts)))


def _digest(data: rhgnn.Dataset) -> str:
    hg, x = data.hypergraph, data.features
    parts: list[Any] = [*structure_of(hg).arrays(), structure_of(hg).values, hg.v_weight]
    parts += [data.labels, data.missing_features, hg.num_v, [*(data.class_names or ())]]
    parts += [data.numeric_columns, data.feature_names, [*data.masks], *data.masks.values()]
    if x is not None:
        is_dense = x.layout == torch.strided
        parts += [x.shape, *([x] if is_dense else [x.crow_indices(), x.col_indices(), x.values()])]
    digest = hashlib.blake2b()
    for part in parts:
        is_array = isinstance(part, torch.Tensor | np.ndarray)
        # Features that stay on disk are hashed where they are.
        digest.update(np.ascontiguousarray(part).data if is_array else repr(part).encode())
    return digest.hexdigest()

"""Starts a job on a grid of ranks. Torch's distributed modules are imported only then."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from rhgnn._data.dataset import SPLITS
from rhgnn._hypergraph.hypergraph import Hypergraph, groups_of, valued_structure_of
from rhgnn.training import _checkpoint as checkpoint
from rhgnn.training._errors import TrainingWarning, UsageError, option
from rhgnn.training._fit import resume
from rhgnn.training._learner import Learner
from rhgnn.training._networks import ByIndex, build_network, index_of
from rhgnn.training._placement import device_of, for_own_module
from rhgnn.training._preparation import standardized, started
from rhgnn.training._problem import Problem
from rhgnn.training._roster import Roster, carried_over, keys_of
from rhgnn.training._run import Run
from rhgnn.training._settings import Settings
from rhgnn.training._source import Source
from rhgnn.training._split import TRAIN

# The fields of a Run that a folder of shards keeps as its notes, beside "self_loops" and "task".
NOTES = ("class_names", "columns", "identity", "scaling", "reading")
# Given as `rhgnn.distributed.parallelize` takes them, if at all.
_PASSED_ON = ("order", "machine", "timeout")


def is_asked_for(source: Source, settings: Settings) -> bool:
    """Whether this process is one rank of a job, or has a flag or a folder that needs a grid."""
    has_peers = "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"
    return (
        has_peers
        or "TORCHELASTIC_RUN_ID" in os.environ
        or any(getattr(settings, flag) is not None for flag in ("grid", *_PASSED_ON))
        or any(path is not None and path.is_dir() for path in (source.path, settings.save))
    )


@contextlib.contextmanager
def joined(settings: Settings, is_sharded: bool) -> Iterator[None]:
    """Surrounds the whole of a job, if that is on a grid."""
    if not is_sharded:
        yield
        return
    from rhgnn.distributed._world import leave, naming_lost_ranks

    is_ours = not torch.distributed.is_initialized()
    with naming_lost_ranks():
        try:
            yield
        except NotImplementedError as error:  # The model does what sharded rows cannot.
            raise UsageError(str(error)) from error
        if is_ours and local_device(settings.device).type == "cuda":
            leave()


def learner_of(
    source: Source, settings: Settings,
    settle: Callable[[], tuple[Settings, checkpoint.Checkpoint | None]],
) -> Learner:  # fmt: skip
    """``settle`` opens any checkpoint, and completes the settings. Its failure stops every rank."""
    from rhgnn.distributed import _grid, _world, parallelize
    from rhgnn.distributed._rows import Rows
    from rhgnn.training._sharded_learner import ShardedLearner

    if settings.memory is not None:
        raise UsageError(f"{option('memory')} streams through one device, not through a grid")
    if settings.runs is not None:
        raise UsageError(f"{option('runs')} does not work on a grid: start a job for each seed")
    in_folder = source.path is not None and source.path.is_dir()
    for name in ("features", "labels", "order", "self_loops", "standardize"):
        if in_folder and (source.keywords.get(name) or getattr(settings, name, None)):
            cause = f"belongs to `rhgnn shard`: {source.name} has its own"
            raise UsageError(f"{option(name)} {cause}")
    grid = settings.grid or "auto"
    _grid.parse(grid, _world.size())
    passed = {k: v for k in _PASSED_ON if (v := getattr(settings, k)) is not None}
    device = local_device(settings.device)
    _world.join(device, passed.get("timeout", _world.TIMEOUT))
    if torch.distributed.get_rank():  # The first rank gives the same warnings.
        warnings.filterwarnings("ignore", category=TrainingWarning)
    with _world.together():
        settings, saved = settle()
        for name, value in (("task", "hyperedge"), ("model", "hypergcn")):
            if getattr(settings, name) == value:
                raise UsageError(f"{option(name, value)} does not work on a grid")
        if settings.input_dropout:
            raise UsageError(f"{option('input_dropout')} does not work on a grid")
        if in_folder:
            hg, run = _open_folder(source, settings, saved.run if saved else None)
            parts, roster = _stored_split(hg, settings, saved)
            given: Any = source.path
            features = None
            labels: Any = "targets" if "targets" in hg.values else "labels"
        else:
            problem = Problem(source, settings, saved)
            parts, roster = problem.split(settings.seed, bool(saved or settings.save))
            problem.warn_about_data()
            given = hg = problem.hg
            run, features, labels = problem.run, problem.standardized, problem.targets
            del problem
        model = build_network(run, settings.model).to(device)
        if not in_folder:
            given = hg = _used_by(model, hg)
    loop = [settings.epochs, settings.patience, settings.save_every, settings.save is not None]
    _world.check_same(settings=run.settings, schedule=[*loop, len(run.losses)])
    try:
        network = parallelize(model, given, grid, features=features, **passed)
    except TypeError as error:
        raise UsageError(f"{option('model', run.settings['model'])}: {error}") from error
    if isinstance(model, ByIndex) and in_folder:
        has_repeats = valued_structure_of(network.hypergraph).counts is not None
        if has_repeats or (hg.weights != 1).any():
            raise UsageError(
                f"the shards in {source.name} have weights or repeated members, which the model's "
                "hyperedge_index would lack: train on their file"
            )
    rows, features = network.local_rows, network.local_features(features)
    if in_folder and run.scaling is not None:
        own_columns = _grid.share(run.in_channels, network.grid.c, network.mesh.get_local_rank(1))
        scaling = {k: v[own_columns] for k, v in run.scaling.items()}
        block = standardized(getattr(features, "local", features), scaling)
        features = features.like(block) if isinstance(features, Rows) else block
    if isinstance(features, Rows) and not isinstance(settings.model, str):
        features = for_own_module(features)
    own_parts = _parts_in(rows) if parts is None else rows(torch.from_numpy(parts))
    learner = ShardedLearner(network, hg, run, roster, features, rows(labels), own_parts)
    if saved is not None:
        resume(learner, saved, settings)
    return learner


def _used_by(model: torch.nn.Module, hg: Hypergraph) -> Hypergraph:
    """The hypergraph to shard. A module may hold the one that ``hg`` is a clone of."""
    if isinstance(model, ByIndex):  # An index has no weights and no repeats.
        return Hypergraph.from_hyperedge_index(index_of(hg), hg.num_v, hg.num_e)
    views = groups_of(hg).views()
    for held in (value for module in model.modules() for value in vars(module).values()):
        is_clone = isinstance(held, Hypergraph) and groups_of(held).views() == views
        if is_clone and held.v_weight == hg.v_weight:
            return held
    return hg


def local_device(name: str) -> torch.device:
    """A bare "cuda" means the GPU that torchrun numbered this rank for."""
    return device_of(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name)


def _open_folder(source: Source, settings: Settings, resumed: Run | None) -> tuple[Any, Run]:
    """The Arrangement and the run. Shards must have been prepared as the run asks."""
    from rhgnn.distributed._folder import open_shards

    for name in ("normalize", "split"):
        if getattr(settings, name):
            raise UsageError(
                f"{option(name)} cannot change the shards in {source.name}: train on their file"
            )
    arranged = open_shards(source.name)
    notes = arranged.notes if isinstance(arranged.notes, dict) else {}
    complete = notes.keys() >= {*NOTES[:3]} and arranged.values.keys() >= {"labels", *SPLITS}
    if arranged.features is None or not complete:
        raise ValueError(f"{source.name}: has no labels. Write it with `rhgnn shard --labels`.")
    if (task := notes.get("task", "classification")) != settings.task:
        raise UsageError(
            f"the shards in {source.name} are for {option('task', task)}: pass that, or write them "
            f"again with `rhgnn shard --task {settings.task}`"
        )
    run = Run({}, arranged.features.width, **{k: notes[k] for k in NOTES if k in notes})
    if not run.reading:
        run.reading = source.recorded if resumed else checkpoint.unrecorded_reading(run.class_names)
    loops = notes.get("self_loops", False)
    written = {"self_loops": loops, "standardize": run.scaling, "merge": run.reading["merge"]}
    for name, value in written.items():
        wanted = getattr(settings, name, source.keywords.get(name))
        if (wanted is not None or resumed is not None) and bool(wanted) != bool(value):
            flag = option(name, bool(wanted))
            raise UsageError(
                f"this run needs {flag}, which cannot change the shards in {source.name}: train "
                f"on their file, or write them again with `rhgnn shard {flag}`"
            )
    return arranged, started(run, loops, settings, resumed)


def _parts_in(column: Any) -> Any:
    """The split, from a function that reads a folder's masks by name."""
    return sum(part * column(name) for part, name in enumerate(SPLITS, TRAIN))


def _stored_split(
    arranged: Any, settings: Settings, saved: checkpoint.Checkpoint | None
) -> tuple[Any, Roster | None]:
    """``Problem.split`` for a folder. It reads every vertex, so it is only for a checkpoint."""
    if not (saved or settings.save):
        return None, None
    for name in ("vertices", *(f"values.{i}" for i in range(len(arranged.values)))):
        arranged.files.check(name, 0, arranged.num_v)

    def column(name: str) -> Any:
        values = np.empty(arranged.num_v, arranged.values[name].dtype)
        values[arranged.vertices] = arranged.values[name]
        return values

    if "keys" in arranged.values:
        keys, marks = column("keys"), column("marks")
    else:
        # The first release kept names only where they stood in for features.
        keys = keys_of(arranged.notes["columns"] if arranged.notes["identity"] else [])
        marks = np.zeros(len(keys), np.int32)
    labels = column("labels").astype(np.int32)
    roster = Roster(keys, marks, labels, _parts_in(column).astype(np.int8))
    if saved and saved.roster:
        roster = carried_over(saved.roster, roster, True, settings.same_vertices)
    return roster.split(labels), roster

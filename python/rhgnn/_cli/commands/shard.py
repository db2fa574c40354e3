"""`rhgnn shard`."""

import argparse
import os
from pathlib import Path
from typing import Any

from rhgnn._cli import reading
from rhgnn._cli.errors import UsageError
from rhgnn._cli.flags import add_settings, inputs_of, settings_in
from rhgnn._data.dataset import SPLITS
from rhgnn.training._outputs import with_companions
from rhgnn.training._preparation import filled, with_self_loops
from rhgnn.training._problem import Problem
from rhgnn.training._settings import checked, settled
from rhgnn.training._sharded import NOTES
from rhgnn.training._split import TRAIN

HELP = "partition a file once, for training on any grid of ranks"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Write a hypergraph, its features, its labels and its split to a folder, of which each "
        "rank of `torchrun -m rhgnn train FOLDER` reads only its part."
    )
    add = parser.add_argument
    add("file", type=Path, help="a hypergraph in any format")
    add("folder", type=Path, help="new, empty, or holding shards to replace")
    add_settings(parser, ["task", "label_separator", "seed", "self_loops", "standardize", "order"])
    reading.add_options(parser)


def run(options: argparse.Namespace) -> None:
    from rhgnn.distributed._folder import check_replaceable, write_shards

    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise UsageError("run `rhgnn shard` once, not under torchrun")
    check_replaceable(options.folder)
    for path in with_companions(inputs_of(options)):
        if path.resolve().is_relative_to(options.folder.resolve()):
            raise UsageError(f"new shards in {options.folder} would overwrite the input {path}")
    if options.task == "hyperedge":
        raise UsageError("--task hyperedge does not work on a grid")
    source = reading.source_of(options)
    data, order = source.read(options.task or "classification"), options.order or "partition"
    hg, num_e = data.hypergraph, data.hypergraph.num_e
    if data.labels is None:
        if options.standardize:
            raise UsageError("--standardize is for `rhgnn train`, which needs shards with --labels")
        hg = with_self_loops(hg, bool(options.self_loops))
        write_shards(options.folder, hg, data.features, order=order)
    else:
        settings = settled(checked(settings_in(options)))
        problem = Problem(source, settings)
        hg = problem.hg
        run, (parts, roster) = problem.run, problem.split(settings.seed, is_stored=True)
        assert roster is not None
        # The ranks scale their own columns, since a resumed run keeps its first scales.
        features = filled(problem.features, run.scaling, problem.data.missing_features)
        values: dict[str, Any] = {name: parts == part for part, name in enumerate(SPLITS, TRAIN)}
        labels = roster.labels.astype("int64")  # In a task without classes, the targets' hashes.
        values = {"labels": labels, **values, "keys": roster.keys, "marks": roster.marks}
        notes = {name: getattr(run, name) for name in NOTES}
        notes.update(self_loops=run.settings["self_loops"], task=settings.task)
        if settings.task != "classification":
            values["targets"] = problem.targets
        write_shards(options.folder, hg, features, values, order=order, notes=notes)
    added = " (with self-loops)" if hg.num_e > num_e else ""
    size = sum(path.stat().st_size for path in options.folder.iterdir())
    print(
        f"{options.folder}: {hg.num_v:,} vertices and {hg.num_e:,} hyperedges{added} "
        f"in {size / 2**20:,.1f} MiB"
    )

"""`rhgnn train`."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from rhgnn._cli import reading
from rhgnn._cli.flags import add_settings, settings_in
from rhgnn.training import _reports as reports
from rhgnn.training._job import Job
from rhgnn.training._learner import Learner
from rhgnn.training._run import Run
from rhgnn.training._tasks import task_of

HELP = "train a model of a file's vertices or hyperedges"


def add_options(parser: ArgumentParser) -> None:
    parser.description = (
        "Train a model with Adam and report its test score at the best validation epoch, or at "
        "the last one if nothing validates. Vertices without masks are split 50/25/25 at random; "
        "without features they get a sparse identity."
    )
    add = parser.add_argument
    add("file", type=Path, help="a hypergraph in any format, or a folder from `rhgnn shard`")
    add_settings(parser)
    add("--json", action="store_true", help="print the result as one JSON object")
    reading.add_options(parser)


def run(options: Namespace) -> None:
    runs, results, several = list[Run](), [], (options.runs or 1) > 1

    def introduce(learner: Learner) -> None:
        if learner.speaks and not options.json and not runs:
            print(_introduction(learner, options.file), flush=True)

    for learner in Job(reading.source_of(options), settings_in(options)).finished(introduce):
        if not learner.speaks:
            continue
        run, network = learner.run, learner.network
        streamed = () if options.memory is None else ("bytes_moved", "peak_bytes")
        counts = {name: getattr(network.counters, name) for name in streamed}
        runs.append(run)
        place = {"grid": str(network.grid)} if hasattr(network, "grid") else counts
        results.append({**reports.result(run), "split": learner.sizes, **place})
        if not options.json:
            text = reports.summary(run)
            if several:
                text = f"seed {run.settings['seed']}: {reports.headline(run)}"
            moved = (f"{name.replace('_', ' ')}: {n:,}" for name, n in counts.items())
            print(text, *moved, sep="\n", flush=True)
        del learner, network  # before the next run's are made
    if not runs:
        return
    if options.json:
        repeated = {} if options.runs is None else {**reports.averages(runs), "runs": results}
        print(json.dumps({**results[0], **repeated}))
    elif several:
        print(reports.summary_of_all(runs))
    reports.warn_unless_learned(runs)


def _introduction(learner: Learner, source: Path) -> str:
    run, (num_v, num_e), sizes = learner.run, learner.shape, learner.sizes
    model, task = "{model}, {layers} layers of {hidden}".format(**run.settings), task_of(run)
    if added := [text for name, text in reports.PREPARATIONS.items() if run.settings[name]]:
        model += f", with {' and '.join(added)}"
    place = f", on a {learner.network.grid} grid" if hasattr(learner.network, "grid") else ""
    return (
        f"{source}: {num_v:,} vertices, {num_e:,} hyperedges, "
        f"{run.in_channels:,} features, {task.outputs.format(len(run.class_names))}\n"
        f"{model}{place}; {sizes['train']:,} training, {sizes['val']:,} validation and "
        f"{sizes['test']:,} test {task.items}"
    )

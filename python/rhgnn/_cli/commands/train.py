"""`rhgnn train`."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from rhgnn._cli import reading
from rhgnn._cli.flags import add_settings, settings_in
from rhgnn.training import _reports as reports
from rhgnn.training._job import Job, Outcome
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
    add(
        "file",
        type=Path,
        help="a hypergraph in any format, a data set's name, or a folder from `rhgnn shard`",
    )
    add_settings(parser)
    add("--json", action="store_true", help="print the result as one JSON object")
    reading.add_options(parser)


def run(options: Namespace) -> None:
    runs, results, several = list[Run](), [], (options.runs or 1) > 1

    def introduce(outcome: Outcome) -> None:
        if outcome.speaks and not options.json and not runs:
            print(_introduction(outcome, options.file), flush=True)

    job = Job(reading.source_of(options), settings_in(options))
    for run, _, speaks, place, _ in job.outcomes(introduce):
        if not speaks:
            continue
        runs.append(run)
        results.append(reports.result(run) | place)
        if not options.json:
            text = reports.summary(run)
            if several:
                text = f"seed {run.settings['seed']}: {reports.headline(run)}"
            moved = (f"{k.replace('_', ' ')}: {n:,}" for k, n in place.items() if k != "grid")
            print(text, *moved, sep="\n", flush=True)
    if not runs:
        return
    if options.json:
        repeated = {} if options.runs is None else {**reports.averages(runs), "runs": results}
        print(json.dumps({**results[0], **repeated}))
    elif several:
        print(reports.summary_of_all(runs))
    reports.warn_unless_learned(runs)


def _introduction(outcome: Outcome, source: Path) -> str:
    run, (num_v, num_e), sizes = outcome.run, outcome.shape, outcome.run.sizes
    model, task = "{model}, {layers} layers of {hidden}".format(**run.settings), task_of(run)
    if added := [text for name, text in reports.PREPARATIONS.items() if run.settings[name]]:
        model += f", with {' and '.join(added)}"
    place = f", on a {outcome.place['grid']} grid" if "grid" in outcome.place else ""
    return (
        f"{source}: {num_v:,} vertices, {num_e:,} hyperedges, "
        f"{run.in_channels:,} features, {task.outputs.format(len(run.class_names))}\n"
        f"{model}{place}; {sizes['train']:,} training, {sizes['val']:,} validation and "
        f"{sizes['test']:,} test {task.items}"
    )

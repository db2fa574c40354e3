"""`rhgnn plan`."""

import argparse
import json
import os
import re
from pathlib import Path
from typing import Any

from rhgnn._cli import reading
from rhgnn._cli.errors import UsageError
from rhgnn._cli.flags import COUNT, add_settings, inputs_of
from rhgnn.training._features import features_of
from rhgnn.training._outputs import check_output
from rhgnn.training._settings import DEFAULTS
from rhgnn.training._sharded import local_device

HELP = "rank the grids for training on many devices"
_SIZES = ("vertices", "hyperedges", "incidences")
_MOST_RANKS = 1 << 20
_IN_CHANNELS, _CLASSES = 100, 10


def _size(text: str) -> int:
    if re.fullmatch(r"\d[\d_]*(\.\d+)?(e\d\d?)?", text.replace(",", "")):
        number = float(text.replace(",", "").replace("_", ""))
        if 1 <= number <= 1e18 and number.is_integer():
            return int(number)
    raise argparse.ArgumentTypeError(f"expected a whole number such as 5000 or 1e9, got {text!r}")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Predict the time, traffic and memory of a training step on every grid of a world size, "
        "from a hypergraph or from its sizes alone. Nothing is trained."
    )
    add = parser.add_argument
    add("file", type=Path, nargs="?", help="a hypergraph, or a folder from `rhgnn shard`")
    for name in _SIZES:
        add(f"--{name}", type=_size, help=f"the number of {name}, in place of a file")
    add("--ranks", type=COUNT, help="the world size")
    add("--per-host", type=COUNT, default=8, help="ranks on each host (default: %(default)s)")
    add("--layers", type=COUNT, default=DEFAULTS["layers"], help="default: %(default)s")
    add("--hidden", type=COUNT, default=DEFAULTS["hidden"], help="default: %(default)s")
    add("--in-channels", type=COUNT, help=f"dense features (default: the data's or {_IN_CHANNELS})")
    add("--classes", type=COUNT, help=f"default: the data's or {_CLASSES}")
    add("--device", choices=("cpu", "cuda"), default="cpu", help="default: %(default)s")
    add("--machine", type=Path, help="constants from --calibrate, in place of the built-in ones")
    add("--calibrate", type=Path, help="write this machine's constants here; torchrun times links")
    add("--top", type=COUNT, default=5, help="grids to show (default: %(default)s)")
    add("--json", action="store_true", help="print the grids as one JSON object")
    add_settings(parser, ["order"])
    reading.add_options(parser)


def run(options: argparse.Namespace) -> None:
    from rhgnn.distributed import _calibration, _costs

    given = [getattr(options, name) is not None for name in _SIZES]
    plans = options.calibrate is None or options.file or options.ranks or any(given)
    if plans and (any(given) if options.file else not all(given)):
        raise UsageError("give either a file, or all of --vertices, --hyperedges and --incidences")
    if plans and not 0 < (options.ranks or 0) <= _MOST_RANKS:
        raise UsageError(f"--ranks must give the world size, up to {_MOST_RANKS:,}")
    if options.calibrate and options.machine:
        raise UsageError("give --calibrate or --machine, not both")
    machine = _costs.default_costs(options.device)
    if options.machine is not None:
        machine = _costs.read_machine(options.machine)
    if options.calibrate is not None:
        check_output("--calibrate", options.calibrate, inputs_of(options))
        machine = _calibration.calibrate(local_device(options.device))
    if os.environ.get("RANK", "0") != "0":
        return
    if options.calibrate is not None:
        _costs.write_machine(options.calibrate, machine)
    if not plans:
        print(json.dumps(machine) if options.json else f"wrote {options.calibrate}")
        return

    sizes, width, non_zeros, classes = _describe(options)
    if options.in_channels is not None:
        width, non_zeros = options.in_channels, 0
    widths = [width, *[options.hidden] * (options.layers - 1), options.classes or classes]
    grids = _costs.rank_grids(sizes, widths, non_zeros, options.ranks, options.per_host, machine)
    if options.json:
        best = [{**entry._asdict(), "grid": str(entry.grid)} for entry in grids[: options.top]]
        print(json.dumps({"ranks": options.ranks, "widths": widths, "grids": best}))
    else:
        print(_table(options, sizes, widths, grids))


def _describe(options: argparse.Namespace) -> tuple[Any, int, int, int]:
    """The Sizes, the features' width and entries (0 if they are dense), and the classes."""
    from rhgnn.distributed import _costs, _features, _folder, _parallelize

    if options.file is None:
        return _costs.Sizes(*(getattr(options, name) for name in _SIZES)), _IN_CHANNELS, 0, _CLASSES
    if options.file.is_dir():
        arranged = _folder.open_shards(options.file)
        notes = arranged.notes if isinstance(arranged.notes, dict) else {}
        features, classes = arranged.features, len(notes.get("class_names", ()))
    else:
        data = reading.source_of(options).read()
        hg, order = data.hypergraph, options.order or "partition"
        arranged = _parallelize.arrangement_of(hg, order, options.ranks, set(), count=True)
        x, classes = data.features, 0
        if data.labels is not None:
            classes = len(data.labels[data.labels >= 0].unique())
            x = features_of(data, normalize=False)
        features = None if x is None else _features.Features.of(x, hg.num_v)
    shape = (_IN_CHANNELS, 0) if features is None else (features.width, features.non_zeros)
    return _costs.Sizes.of(arranged), *shape, classes or _CLASSES


def _table(options: argparse.Namespace, sizes: Any, widths: list[int], grids: list[Any]) -> str:
    fitted = options.calibrate or options.machine
    constants = f"the constants in {fitted}" if fitted else f"built-in {options.device} constants"
    lines = [
        f"{sizes.vertices:,} vertices, {sizes.hyperedges:,} hyperedges, "
        f"{sizes.incidences:,} incidences; widths {', '.join(map(str, widths))}",
        f"One training step on {options.ranks:,} ranks, {min(options.per_host, options.ranks)} "
        f"to a host, modelled with {constants}:",
        f"{'grid':<14}{'time':>14}{'sent per rank':>18}{'memory per rank':>18}  shards",
    ]
    for grid, seconds, traffic, memory, counted in grids[: options.top]:
        basis = "counted" if counted else "estimated" if options.file else "as if split at random"
        lines.append(
            f"{grid!s:<14}{1000 * seconds:>11,.1f} ms{traffic / 2**20:>14,.1f} MiB"
            f"{memory / 2**20:>14,.1f} MiB  {basis}"
        )
    return "\n".join(lines)

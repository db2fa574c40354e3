"""Prints the sharding tables of docs/internals/benchmarks.md."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.datasets import SETS
from benchmarks.grid import parts

_DATA = Path(__file__).resolve().parents[4] / "shared" / "data"
_PARTS = {
    "exactness": (parts.exactness, ("dblp", "walmart")),
    "traffic": (parts.traffic, ("walmart", "dblp", "gowalla")),
    "models": (parts.models, ("dblp",)),
    "memory": (parts.memory, ()),
    "choice": (parts.choice, SETS),
    "projection": (parts.projection, ()),
}


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks grid", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(_PARTS)} (default: all)")
    parser.add_argument("--data", type=Path, default=_DATA, help="the .npz files")
    parser.add_argument("--sets", nargs="+", help="in place of each part's own")
    options = parser.parse_args(argv)
    for name in set(options.parts) - set(_PARTS):
        parser.error(f"there is no part {name!r}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.parts or _PARTS:
            part, sets = _PARTS[name]
            print(f"\n## {name}\n\n{part.__doc__}\n")
            paths = [options.data / f"{stem}.npz" for stem in (sets and options.sets) or sets]
            for path in paths:
                if not path.exists():
                    print(f"Not run: {path} is missing.")
            subjects = [parts.Subject(path, Path(scratch)) for path in paths if path.exists()]
            for i, row in enumerate(part(subjects)):
                print("|", " | ".join(row), "|", flush=True)
                if i == 0:
                    print("|---" * len(row) + "|")

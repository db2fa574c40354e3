"""The subcommands and their flags."""

import argparse
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from rhgnn._cli import analyze, train
from rhgnn._cli.errors import UsageError
from rhgnn._cli.networks import MODELS


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def _number(kind: type, low: float, high: float, wanted: str) -> Callable[[str], float]:
    """Return a parser for numbers in [low, high)."""

    def convert(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not low <= value < high:
            raise argparse.ArgumentTypeError(f"expected {wanted}, got {text!r}")
        return value

    return convert


_COUNT = _number(int, 1, 2**31, "a whole number from 1 to 2^31 - 1")
_SEED = _number(int, 0, 2**63, "a whole number from 0 to 2^63 - 1")
_RATE = _number(float, 0, 1, "a number from 0 up to, but not including, 1")
_STEP = _number(float, 0, 1e30, "a number from 0 to 1e30")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Return the options; their `run` is the function that carries the subcommand out."""
    parser = _Parser(prog="rhgnn", description="Train and analyse hypergraph neural networks.")
    commands = parser.add_subparsers(dest="command", required=True)
    _add_train(commands.add_parser("train", help="train a vertex classifier on a file"))
    _add_analyze(commands.add_parser("analyze", help="show a hypergraph's overlap and its plan"))
    return parser.parse_args(argv)


def _add_train(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Train a vertex classifier with Adam and report its test accuracy at the best validation "
        "epoch, or at the last one if there are no validation vertices. A file without masks is "
        "split 50/25/25 at random; one without features gets a sparse identity."
    )
    parser.set_defaults(run=train.run)
    add = parser.add_argument
    add(
        "file",
        type=Path,
        help=".npz with num_v, indptr, indices and labels; optionally CSR features (x_shape, "
        "x_indptr, x_indices, x_data) and train_mask, val_mask, test_mask",
    )
    add("--model", type=str.lower, choices=MODELS, default="hgnn", help="default: %(default)s")
    add("--layers", type=_COUNT, default=3, help="number of layers (default: %(default)s)")
    add("--hidden", type=_COUNT, default=128, help="hidden width (default: %(default)s)")
    add("--heads", type=_COUNT, default=1, help="unigat's attention heads (default: %(default)s)")
    add("--epochs", type=_COUNT, default=200, help="default: %(default)s")
    add("--dropout", type=_RATE, default=0.5, help="default: %(default)s")
    add("--batch-norm", action="store_true", help="normalise after each hidden layer")
    add("--lr", type=_STEP, default=0.01, help="learning rate (default: %(default)s)")
    add("--weight-decay", type=_STEP, default=5e-4, help="default: %(default)s")
    add("--seed", type=_SEED, default=0, help="for weights, dropout, split (default: %(default)s)")
    add("--json", action="store_true", help="print the result as one JSON object")


def _add_analyze(parser: argparse.ArgumentParser) -> None:
    parser.description = "Show degrees, blocks, the plan chosen, and row loads before and after."
    parser.set_defaults(run=analyze.run)
    add = parser.add_argument
    add("file", type=Path, help=".npz with num_v, indptr and indices")
    add("--width", type=_COUNT, default=128, help="feature width (default: %(default)s)")
    add(
        "--strategy",
        choices=("auto", "plain", "paper", "shared"),
        default="auto",
        help="force one kind of plan (default: %(default)s)",
    )
    add("--json", action="store_true", help="print the report as one JSON object")

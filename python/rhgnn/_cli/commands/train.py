"""`rhgnn train`."""

import argparse
import json
import statistics
from pathlib import Path

import torch

from rhgnn._cli.archive import Archive
from rhgnn._cli.dataset import read_features, read_hypergraph, read_labels
from rhgnn._cli.fit import History, fit
from rhgnn._cli.networks import MODELS, build_network
from rhgnn._cli.split import read_split
from rhgnn._cli.values import COUNT, RATE, SEED, STEP

HELP = "train a vertex classifier on a file"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Train a vertex classifier with Adam and report its test accuracy at the best validation "
        "epoch, or at the last one if there are no validation vertices. A file without masks is "
        "split 50/25/25 at random; one without features gets a sparse identity."
    )
    add = parser.add_argument
    add(
        "file",
        type=Path,
        help=".npz with num_v, indptr, indices and labels; optionally CSR features (x_shape, "
        "x_indptr, x_indices, x_data) and train_mask, val_mask, test_mask",
    )
    add("--model", type=str.lower, choices=MODELS, default="hgnn", help="default: %(default)s")
    add("--layers", type=COUNT, default=3, help="number of layers (default: %(default)s)")
    add("--hidden", type=COUNT, default=128, help="hidden width (default: %(default)s)")
    add("--heads", type=COUNT, default=1, help="unigat's attention heads (default: %(default)s)")
    add("--epochs", type=COUNT, default=200, help="default: %(default)s")
    add("--dropout", type=RATE, default=0.5, help="default: %(default)s")
    add("--batch-norm", action="store_true", help="normalise after each hidden layer")
    add("--lr", type=STEP, default=0.01, help="learning rate (default: %(default)s)")
    add("--weight-decay", type=STEP, default=5e-4, help="default: %(default)s")
    add("--seed", type=SEED, default=0, help="for weights, dropout, split (default: %(default)s)")
    add("--json", action="store_true", help="print the result as one JSON object")


def run(options: argparse.Namespace) -> None:
    with Archive(options.file) as archive:
        hg = read_hypergraph(archive)
        labels = read_labels(archive, hg.num_v)
        split = read_split(archive, labels, options.seed)
        features = read_features(archive, hg.num_v)
    num_classes = int(labels.max()) + 1

    torch.manual_seed(options.seed)
    network = build_network(options, features.shape[1], num_classes)
    optimizer = torch.optim.Adam(
        network.parameters(), lr=options.lr, weight_decay=options.weight_decay
    )
    if not options.json:
        print(
            f"{options.file}: {hg.num_v:,} vertices, {hg.num_e:,} hyperedges, "
            f"{features.shape[1]:,} features, {num_classes} classes\n"
            f"{options.model}, {options.layers} layers of {options.hidden}; {len(split.train):,} "
            f"training, {len(split.val):,} validation and {len(split.test):,} test vertices",
            flush=True,
        )
    history = fit(network, optimizer, features, hg, torch.from_numpy(labels), split, options.epochs)

    if options.json:
        result = {
            "model": options.model,
            "seed": options.seed,
            "split": {name: len(part) for name, part in split._asdict().items()},
            "test_accuracy": history.test_accuracy,
            "val_accuracy": history.val_accuracy,
            "best_epoch": history.best_epoch,
            "epoch_ms": _epoch_ms(history),
            "losses": history.losses,
            "val_accuracies": history.val_accuracies,
        }
        print(json.dumps(result))
    else:
        print(_summary(history))


def _epoch_ms(history: History) -> float:
    """Return the median time of a training step, without evaluation."""
    return 1000 * statistics.median(history.step_seconds)


def _summary(history: History) -> str:
    if history.val_accuracy is None:
        chosen = "the last"
    else:
        chosen = f"best validation accuracy, {history.val_accuracy:.2%}"
    return (
        f"test accuracy {history.test_accuracy:.2%} at epoch {history.best_epoch} ({chosen}); "
        f"{_epoch_ms(history):.1f} ms an epoch"
    )

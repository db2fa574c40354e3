"""Three models and ten seeds, by rhgnn and by a plain script.

Both train two layers of 128 with self-loops on a 50/25/25 split, and validate after every epoch.
By default the script is dhg's, and each side is a new process that reads the file, so imports and
planning count. With --device it is PyG's, and the two sides' epochs are timed in this process.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

MODELS, PYG_MODELS, HIDDEN = ("HGNN", "HGNNP", "UniGCN"), ("hgnn", "hgcn", "unigcn"), 128
_SETTINGS: dict[str, Any] = {
    "layers": 2, "hidden": HIDDEN, "self_loops": True, "split": "50/25/25", "progress": False,
}  # fmt: skip


def with_rhgnn(path: Path, runs: int, epochs: int) -> list[float]:
    import rhgnn

    found = rhgnn.compare(path, MODELS, runs=runs, epochs=epochs, merge=True, **_SETTINGS)
    return [cell.scores["test_accuracy"] for cell in found.cells.values()]


def plain_run(make: Callable[[], Any], y: Any, epochs: int, seed: int) -> tuple[float, float]:
    """The test accuracy of a network that holds its inputs, and the seconds of its epochs."""
    import torch

    torch.manual_seed(seed)
    order = torch.randperm(len(y)).to(y.device)
    train, val, test = order.tensor_split([len(y) // 2, 3 * len(y) // 4])
    net, scores = make(), []
    optimizer = torch.optim.Adam(net.parameters(), lr=0.01, weight_decay=5e-4)
    start = time.perf_counter()
    for _ in range(epochs):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(net.train()()[train], y[train]).backward()
        optimizer.step()
        with torch.no_grad():
            hits = (net.eval()().argmax(1) == y).double()
        scores.append((hits[val].mean().item(), hits[test].mean().item()))
    return max(reversed(scores), key=lambda score: score[0])[1], time.perf_counter() - start


def with_dhg(path: Path, runs: int, epochs: int) -> list[float]:
    import dhg
    import numpy as np
    import scipy.sparse
    import torch

    from benchmarks.contenders.interface import Bound

    file = np.load(path)
    num_v, y = int(file["num_v"]), torch.from_numpy(file["labels"]).long()
    edges = [edge.tolist() for edge in np.split(file["indices"], file["indptr"][1:-1])]
    hg = dhg.Hypergraph(num_v, edges + [[v] for v in range(num_v)])
    arrays = file["x_data"], file["x_indices"], file["x_indptr"]
    x = torch.from_numpy(scipy.sparse.csr_matrix(arrays, file["x_shape"]).toarray()).float()

    def make(name: str) -> Bound:
        return Bound(getattr(dhg.models, name)(x.shape[1], HIDDEN, int(y.max()) + 1), x, hg)

    return [
        statistics.fmean(plain_run(partial(make, name), y, epochs, seed)[0] for seed in range(runs))
        for name in MODELS
    ]


class _NoBar:
    """A machine that runs the GPU kit need not have tqdm."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __enter__(self) -> "_NoBar":
        return self

    __exit__ = update = set_postfix_str = __init__


@mock.patch("rhgnn.training._fit.progress_bar", _NoBar)
def on_device(path: Path, runs: int, epochs: int, device: str) -> None:
    """Our epochs take the time by which a call with twice as many is longer."""
    import numpy as np
    import torch

    import rhgnn
    from benchmarks import datasets, generated, gpu_contenders, tensors

    found = generated.find(path)
    h, y = found.merged, torch.from_numpy(found.labels).long()
    hg = rhgnn.Hypergraph.from_csr(h.num_v, h.indptr, h.indices)
    data = rhgnn.Dataset(hg, features=tensors.features(found, sparse=True), labels=y)
    loops, x = np.arange(h.num_v), tensors.features(found, sparse=False).to(device)
    arrays = np.append(h.indptr, h.indptr[-1] + 1 + loops), np.append(h.indices, loops)
    looped = datasets.Incidence(h.num_v, *arrays).merged()
    weights = tensors.initial_weights([x.shape[1], HIDDEN, found.num_classes])
    peer, contender = gpu_contenders.available().popitem()

    def ours(model: str, runs: int, epochs: int) -> tuple[float, float]:
        seconds = []
        for _ in range(3):  # A difference needs steadier times than a sum of ten runs does.
            start = time.perf_counter()
            result = rhgnn.train(data, model, runs=runs, epochs=epochs, device=device, **_SETTINGS)
            seconds.append(time.perf_counter() - start)
        return result.test or 0.0, statistics.median(seconds)

    def make(model: str) -> Any:
        return contender.network(looped, x, model, weights).to(device)

    totals = np.zeros((3, 2))
    for model in PYG_MODELS:
        theirs = partial(plain_run, partial(make, model), y.to(device))
        theirs(5, 0)  # A median leaves our own warm-up out.
        times = []
        for count in (1, runs):
            (score, short), (_, long) = (ours(model, count, n) for n in (epochs, 2 * epochs))
            times.append((long - short, short))
        start = time.perf_counter()
        scores, seconds = zip(*(theirs(epochs, seed) for seed in range(runs)), strict=True)
        times.append((sum(seconds), time.perf_counter() - start))
        print(f"{model}: accuracy {score:.1%}, and {statistics.fmean(scores):.1%} with {peer}")
        for label, pair in zip(("1 run", f"{runs} runs", f"{runs} of {peer}"), times, strict=True):
            print("  {}: {:.3f} s of epochs, {:.3f} s in all".format(label, *pair))
        totals += times
    for what, (one, many, plain) in zip(("epochs", "in all"), totals.T, strict=True):
        ratios = f"{many / one:.2f} times as long as one, and {peer} {plain / many:.1f} times"
        print(f"{what}: {runs} runs take {ratios} as long as they")


def main(argv: list[str]) -> None:
    sides = {"rhgnn": with_rhgnn, "dhg": with_dhg}
    parser = argparse.ArgumentParser(prog="python -m benchmarks experiment", description=__doc__)
    parser.add_argument("file", type=Path, help="an .npz with sparse features, as cora-cocitation")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--side", choices=sides, help="run only this one, in this process")
    parser.add_argument("--device", help="such as cuda: time the epochs there, against PyG")
    options = parser.parse_args(argv)
    if options.device:
        return on_device(options.file, options.runs, options.epochs, options.device)
    if options.side:
        scores = sides[options.side](options.file, options.runs, options.epochs)
        print(options.side, *(f"{m} {s:.1%}" for m, s in zip(MODELS, scores, strict=True)))
        return
    seconds = []
    for side in sides:
        start, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [sys.executable, "-m", "benchmarks", "experiment", *argv, "--side", side]
        subprocess.run(command, check=True)
        used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
        seconds.append((time.perf_counter() - start, used))
        print("  {:.1f} s, and {:.1f} s of CPU time".format(*seconds[-1]), flush=True)
    shares = (ours / theirs for ours, theirs in zip(*seconds, strict=True))
    print("rhgnn takes {:.3f} of dhg's time, and {:.3f} of its CPU time".format(*shares))

"""A table of three models and ten seeds, by `rhgnn.compare` and by a plain dhg script.

Each side is a new process that reads the file, so imports and planning count. Both train two layers
of 128 with self-loops on a 50/25/25 split, and validate after every epoch.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

MODELS, HIDDEN = ("HGNN", "HGNNP", "UniGCN"), 128


def with_rhgnn(path: Path, runs: int, epochs: int) -> list[float]:
    import rhgnn

    found = rhgnn.compare(
        path, MODELS, runs=runs, epochs=epochs, layers=2, hidden=HIDDEN, self_loops=True,
        split="50/25/25", merge=True, progress=False,
    )  # fmt: skip
    return [cell.scores["test_accuracy"] for cell in found.cells.values()]


def with_dhg(path: Path, runs: int, epochs: int) -> list[float]:
    import dhg
    import numpy as np
    import scipy.sparse
    import torch

    file = np.load(path)
    num_v, y = int(file["num_v"]), torch.from_numpy(file["labels"]).long()
    edges = [edge.tolist() for edge in np.split(file["indices"], file["indptr"][1:-1])]
    hg = dhg.Hypergraph(num_v, edges + [[v] for v in range(num_v)])
    arrays = file["x_data"], file["x_indices"], file["x_indptr"]
    x = torch.from_numpy(scipy.sparse.csr_matrix(arrays, file["x_shape"]).toarray()).float()

    def run(name: str, seed: int) -> float:
        torch.manual_seed(seed)
        train, val, test = torch.randperm(num_v).tensor_split([num_v // 2, 3 * num_v // 4])
        net, scores = getattr(dhg.models, name)(x.shape[1], HIDDEN, int(y.max()) + 1), []
        optimizer = torch.optim.Adam(net.parameters(), lr=0.01, weight_decay=5e-4)
        for _ in range(epochs):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(net.train()(x, hg)[train], y[train]).backward()
            optimizer.step()
            with torch.no_grad():
                hits = (net.eval()(x, hg).argmax(1) == y).double()
            scores.append((hits[val].mean().item(), hits[test].mean().item()))
        return max(reversed(scores), key=lambda score: score[0])[1]

    return [statistics.fmean(run(name, seed) for seed in range(runs)) for name in MODELS]


def main(argv: list[str]) -> None:
    sides = {"rhgnn": with_rhgnn, "dhg": with_dhg}
    parser = argparse.ArgumentParser(prog="python -m benchmarks experiment", description=__doc__)
    parser.add_argument("file", type=Path, help="an .npz with sparse features, as cora-cocitation")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--side", choices=sides, help="run only this one, in this process")
    options = parser.parse_args(argv)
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
